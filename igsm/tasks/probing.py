"""What the tasks with probes share: the `probe` keys that name probes and sets, and two tables."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.errors import UserError
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.evaluation.sets import table_of_sets
from igsm.figures.axes import as_percent, whole_numbers_across
from igsm.figures.tables import Columns, Table, grouped, interval_text, percent
from igsm.probing.definitions import Probe
from igsm.probing.probe_group import ProbeGroup, check_probe_keys, probes_named_in
from igsm.probing.queries import Among
from igsm.runs.config.settings import depth_of
from igsm.runs.results import Line, where
from igsm.tasks.over_training import curves_over_training, first_set
from igsm.tasks.task import Measurement


def named_probes(config: ConfigDict) -> list[Probe]:
    return probes_named_in(config, "probe.names")


def chosen_probes(evaluated: EvaluatedModel) -> Sequence[Probe]:
    return evaluated.user_probes or named_probes(evaluated.config)


def sharing_samples(probes: Sequence[Probe]) -> list[list[Probe]]:
    kinds = dict.fromkeys((probe.place, probe.pair) for probe in probes)
    return [[probe for probe in probes if (probe.place, probe.pair) == kind] for kind in kinds]


def probed_layers(config: ConfigDict) -> list[int]:
    every = range(1, depth_of(config) + 1)
    for layer in config.probe.layers:
        if not isinstance(layer, int) or layer not in every:
            raise UserError(f"no layer {layer!r} in probe.layers; the model has 1 to {len(every)}")
    return sorted(set(config.probe.layers or every))


def probe_sets(config: ConfigDict) -> list[ProblemSet]:
    return table_of_sets(config, config.probe.ops, config.probe.splits)


def check_named_probes(config: ConfigDict) -> None:
    check_probe_keys(config)
    if not named_probes(config):
        raise UserError("probe.names must name at least one")


def on_every_set(
    group: ProbeGroup, kind: str = "all", **more_settings: object
) -> Iterator[Measurement]:
    """The group's accuracy on the parameters of that kind."""
    config = group.evaluated.config
    count = config.probe.test_samples
    settings = group.settings | {"count": count, "among": kind} | more_settings
    for problems in probe_sets(config):
        test = functools.partial(group.test, problems, Among(kind), count)
        yield Measurement(f"{group.name}, {kind}", problems, settings, test)


def table_by_layer(title: str, lines: Sequence[Line], *keys: str) -> Table:
    rows, layers = [], sorted({line["layer"] for line in lines})
    rule, has_balanced = Columns.of(lines, "rule"), any("balanced" in line for line in lines)
    for names, group in grouped(lines, *keys).items():
        values = {line["layer"]: line["value"] for line in group}
        control = max(line["untrained"] for line in group)
        shares = (*map(values.get, layers), control, group[0]["majority"])
        rows.append([*names, group[0]["n"], *map(percent, shares), *rule.entries(group[0])])
        rows[-1] += [_best_balanced(group)] * has_balanced
    header = [*keys, "n", *(f"layer {layer}" for layer in layers), "best untrained", "majority"]
    header += rule.header + ["best balanced (untrained)"] * has_balanced
    return Table(title, header, rows, len(keys))


def _best_balanced(lines: Sequence[Line]) -> str:
    if "balanced" not in lines[0]:
        return "-"
    best, control = (percent(max(column(lines, x))) for x in ("balanced", "untrained_balanced"))
    return f"{best} ({control})"


def table_of_v_probes(lines: Sequence[Line]) -> Table:
    along_solutions = "solutions" in lines[0]
    keys = ["metric", "set", "split", "parameters"] + ["solutions"] * along_solutions
    controls = Columns.of(lines, "rule", "balanced", "untrained_balanced", "rule_balanced")
    others = ["untrained", "majority", *controls.keys, "positive", "negative"]
    others += ["paper", "paper untrained", "paper majority"] * any("paper" in x for x in lines)
    steps = Columns.of(lines, "steps", "untrained_steps")
    rows = [
        [line[key] for key in keys]
        + [line["n"], percent(line["value"]), interval_text(line)]
        + [percent(line.get(key)) for key in others]
        + [line.get(key, "-") for key in steps.keys]
        for line in lines
    ]
    title = "V-probes along the model's own solutions, %" if along_solutions else "V-probes, %"
    header = [*keys, "n", "accuracy", "95%", *Columns(others).header, *steps.header]
    return Table(title, header, rows, len(keys))


def plot_over_training(lines: Sequence[Line], _: ConfigDict) -> Figure | None:
    lines, name = first_set(where(lines, parameters="all"))
    return curves_over_training(
        lines, "metric", "layer", f"{lines[0]['method']} accuracy\n({name})"
    )


def column(lines: Sequence[Line], key: str) -> list:
    return [line[key] for line in lines]


def band(axes: Axes, lines: Sequence[Line], along: str, **style: Any) -> None:
    places = column(lines, along)
    (curve,) = axes.plot(places, column(lines, "value"), marker="o", markersize=4, **style)
    low, high = zip(*column(lines, "interval"), strict=True)
    axes.fill_between(places, low, high, color=curve.get_color(), alpha=0.15, linewidth=0)
    whole_numbers_across(axes)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    as_percent(axes)
