"""Compares shapes at equal training tokens and at equal FLOPs, from runs of several lengths."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from igsm.figures.axes import as_accuracy, as_log_across, grid_of_plots
from igsm.figures.tables import Table
from igsm.report import answers
from igsm.report.drawing import (
    accuracy_label,
    means_and_seeds,
    shape_style,
    shared_legend,
    size_text,
)
from igsm.report.elements import Element, Parts, Section, Text
from igsm.report.figures import mean_and_spread
from igsm.report.groups import Group, Score, SplitScores, comparable, split_scores
from igsm.report.models import Model, Shape
from igsm.report.paired import Comparison, Difference, Pairing, difference_of, pairs
from igsm.report.sections import differences_table
from igsm.report.tidy import Row, difference_values

UNITS = ("tokens", "FLOPs")
_SAME = 1.005  # budgets this close count as equal, since steps are whole
_CAPTION = "Points are means over seeds, and bars run from the worst seed to the best."
_METHOD = (
    "Only finished runs count, since a checkpoint before the decay is worse than a run of that "
    "length. Between two lengths, each seed's verdict on each problem is interpolated in the "
    "logarithm of the budget. The intervals leave out the error of that interpolation."
)


class Rung(NamedTuple):
    """A shape's finished runs of one length, on one set."""

    budgets: dict[str, int]  # by unit
    scores: list[Score]  # one a seed


class AtBudget(NamedTuple):
    set: str
    budget: int
    difference: Difference


Ladders = dict[Shape, list[Rung]]  # the shortest first


def sections(groups: Sequence[Group], parts: Parts) -> Iterator[Section]:
    """One for each family of runs that differ only in shape, seed and length."""
    finished = [
        model
        for group in groups
        for model in group.compared
        if group.step == group.config.train.steps and all(_budgets(model).values())
    ]
    for number, models in enumerate(comparable(finished, ignoring=["train.steps"]), 1):
        if len({(model.shape, model.run.config.train.steps) for model in models}) < 2:
            continue
        own = [group for group in groups if set(group.models) & set(models)]
        family = Group(own[0].number, models, {}, 0, [], [])
        settings = f"setting{'s' * (len(own) > 1)} {', '.join(str(x.number) for x in own)}"
        pairing, elements = Pairing(), list[Element | None]()
        for rank, on_split in enumerate(split_scores(own[0])):
            names = [x for x in on_split.focus if on_split.scores(set=x, decoder=on_split.decoder)]
            ladders = {x: _ladders(family, own, on_split, x, pairing.notes) for x in names}
            ladders = {name: of_set for name, of_set in ladders.items() if of_set}
            found = {unit: list(_differences(family, ladders, unit, pairing)) for unit in UNITS}
            parts.rows.extend(_rows(family, on_split, found))
            elements += _tables(family, on_split, ladders, found)
            stem = f"setting budgets {number} {on_split.split}"
            picture = parts.gallery.add(_figure(family, on_split, ladders), stem, _CAPTION)
            if rank or family.config.data.answer_only:
                elements.append(picture)
            elif found["FLOPs"] or picture:
                sentences = _answers(family, on_split, found["FLOPs"])
                heading = f"At equal {'FLOPs' if found['FLOPs'] else 'tokens'}: {settings}"
                parts.answers.extend([Text(heading, "title"), *sentences, picture])
        notes = [Text(note, "warning") for note in dict.fromkeys(pairing.notes)]
        yield Section(
            f"At equal tokens and equal FLOPs: {settings}", [Text(_METHOD), *notes, *elements]
        )


def _budgets(model: Model) -> dict[str, int]:
    steps = model.run.config.train.steps
    return {"tokens": model.run.tokens(steps), "FLOPs": model.flops(steps)}


def _ladders(
    family: Group, groups: Sequence[Group], first: SplitScores, name: str, notes: list[str]
) -> Ladders:
    """Of the runs that were evaluated on that set as the `first` were."""
    wanted: dict[str, Any] = {"set": name, "decoder": first.decoder}
    settings, ladders = {line["settings"] for _, line in first.scores(**wanted)}, Ladders()
    for group in sorted(groups, key=lambda group: group.step):
        for shape in sorted({model.shape for model in group.models if model in family.models}):
            found = SplitScores(group, first.split).scores(shape, **wanted)
            if scores := [score for score in found if score.line["settings"] in settings]:
                ladders.setdefault(shape, []).append(Rung(_budgets(scores[0].model), scores))
            else:
                notes.append(
                    f"{shape.name} of setting {group.number} is left out on {name}, since it was "
                    f"not evaluated as setting {first.group.number} was."
                )
    return dict(sorted(ladders.items()))


def _compared(family: Group, ladders: dict[str, Ladders]) -> Iterator[tuple[Comparison, str]]:
    """Each pair of shapes, with each set that both were evaluated on."""
    for pair, name in itertools.product(pairs(family), ladders):
        if {pair.shape, pair.against} <= ladders[name].keys():
            yield pair, name


def _differences(
    family: Group, ladders: dict[str, Ladders], unit: str, pairing: Pairing
) -> Iterator[AtBudget]:
    for pair, name in _compared(family, ladders):
        for budget in _shared_budgets(ladders[name][pair.shape], ladders[name][pair.against], unit):
            if difference := _difference(pair, name, ladders[name], unit, budget, pairing):
                yield AtBudget(name, budget, difference)


def _rows(family: Group, on_split: SplitScores, found: dict[str, list[AtBudget]]) -> Iterator[Row]:
    about = {"task": "comparison", "setting": family.number}
    about |= {"split": on_split.split, "decoder": on_split.decoder}
    for unit in UNITS:
        for name, budget, difference in found[unit]:
            at = {"metric": f"paired difference at equal {unit}", unit.lower(): budget, "set": name}
            yield difference_values(difference) | about | at


def _tables(
    family: Group,
    on_split: SplitScores,
    ladders: dict[str, Ladders],
    found: dict[str, list[AtBudget]],
) -> Iterator[Element]:
    for unit in UNITS:
        if differences := [each.difference for each in found[unit]]:
            heading = f"At equal {unit}, {on_split.split} buckets"
            yield differences_table(heading, differences, on_split.decoder)
        gaps = (
            _no_overlap(pair, ladders[name], unit)
            for pair, name in _compared(family, ladders)
            if not _shared_budgets(ladders[name][pair.shape], ladders[name][pair.against], unit)
        )
        yield from (Text(gap, "label") for gap in dict.fromkeys(gaps))
    yield Section("The runs' budgets", [_budgets_table(on_split, ladders)], folded=True)


def _answers(family: Group, on_split: SplitScores, found: Sequence[AtBudget]) -> Iterator[Text]:
    """At the largest budget that both sides reach."""
    largest = {(each.difference.pair, each.set): each.difference for each in found}
    label = functools.partial(answers.in_words, family)
    return answers.of_comparisons(list(largest.values()), label, on_split.split)


def _shared_budgets(first: Sequence[Rung], second: Sequence[Rung], unit: str) -> list[int]:
    return shared_budgets(*([rung.budgets[unit] for rung in side] for side in (first, second)))


def shared_budgets(*sides: Sequence[int]) -> list[int]:
    """Those of either side's runs that lie within the range of both. Each side's ascend."""
    low, high = max(side[0] for side in sides), min(side[-1] for side in sides)
    inside = sorted(x for side in sides for x in side if low / _SAME <= x <= high * _SAME)
    return [x for at, x in enumerate(inside) if not at or x > inside[at - 1] * _SAME]


def _no_overlap(pair: Comparison, ladders: Ladders, unit: str) -> str:
    less, more = sorted((pair.shape, pair.against), key=lambda x: ladders[x][0].budgets[unit])
    share = ladders[less][-1].budgets[unit] / ladders[more][0].budgets[unit]
    return (
        f"No overlap in {unit}: the longest run of {less.name} has {share:.0%} of the {unit} of "
        f"the shortest of {more.name}. Train it longer to compare them."
    )


def _weighted_rungs(rungs: Sequence[Rung], unit: str, budget: int) -> list[tuple[float, Rung]]:
    weights = weights_at(budget, [rung.budgets[unit] for rung in rungs])
    return [(weight, rungs[at]) for at, weight in weights.items()]


def weights_at(budget: int, budgets: Sequence[int]) -> dict[int, float]:
    """By index: the run that has this budget, or else the two around it."""
    for at, own in enumerate(budgets):
        if 1 / _SAME <= own / budget <= _SAME:
            return {at: 1.0}
    above = bisect.bisect(budgets, budget)
    low, high = budgets[above - 1 : above + 1]
    share = math.log(budget / low) / math.log(high / low)
    return {above - 1: 1 - share, above: share}


def _difference(
    pair: Comparison, name: str, ladders: Ladders, unit: str, budget: int, pairing: Pairing
) -> Difference | None:
    parts = {x: _weighted_rungs(ladders[x], unit, budget) for x in (pair.shape, pair.against)}
    verdicts = []
    for shape, weighted in parts.items():
        each = [{x.model.run.config.seed: x for x in rung.scores} for _, rung in weighted]
        seeds = [
            seed
            for seed in each[0]
            if all(seed in scores and pairing.read(scores[seed]) for scores in each)
        ]
        if not seeds:
            pairing.notes.append(
                f"{shape.name} has no seed at both lengths round {budget:.3g} {unit}."
            )
            return None
        verdicts.append([[scores[seed] for seed in seeds] for scores in each])
    every = {x: [y for rung in side for y in rung] for x, side in zip(parts, verdicts, strict=True)}
    if not (outcomes := pairing.outcomes(name, every)):
        return None
    sides = []
    for shape, weighted in parts.items():
        right = np.array([x["correct"] for x in outcomes[shape]])
        weights = [weight for weight, _ in weighted]
        sides.append(np.tensordot(weights, right.reshape(len(weights), -1, right.shape[1]), 1))
    label = f"{name}, {budget:.3g} {unit}" + " (interpolated)" * (max(map(len, parts.values())) > 1)
    return difference_of(pair, label, *sides)


def _budgets_table(on_split: SplitScores, ladders: dict[str, Ladders]) -> Table:
    rows = [
        [
            *(shape.name, name, rung.scores[0].line["step"], len(rung.scores)),
            *(f"{rung.budgets[unit]:.3g}" for unit in UNITS),
            mean_and_spread([line["value"] for _, line in rung.scores]),
        ]
        for name, of_set in ladders.items()
        for shape, rungs in of_set.items()
        for rung in rungs
    ]
    header = ["shape", "set", "steps", "seeds", *UNITS, "strictly correct, %"]
    return Table(f"{on_split.decoder}, {on_split.split} buckets", header, rows, labels=2)


def _figure(family: Group, on_split: SplitScores, ladders: dict[str, Ladders]) -> Figure | None:
    """With one length for each shape, the figure of accuracy by cost already shows them."""
    if not any(len(rungs) > 1 for of_set in ladders.values() for rungs in of_set.values()):
        return None
    figure, plots = grid_of_plots(len(UNITS) * len(ladders), len(ladders))
    places = ((unit, name) for unit in UNITS for name in ladders)
    for axes, (unit, name) in zip(plots, places, strict=True):
        for shape, rungs in ladders[name].items():
            points = [(float(x.budgets[unit]), [y["value"] for _, y in x.scores]) for x in rungs]
            means_and_seeds(axes, points, **shape_style(family, shape))
        budgets = [rung.budgets[unit] for rungs in ladders[name].values() for rung in rungs]
        as_log_across(axes, budgets, size_text if unit == "tokens" else "{:.2g}".format)
        axes.set(title=name, xlabel=f"training {unit}")
    as_accuracy(plots, accuracy_label(on_split.decoder, on_split.split))
    shared_legend(figure)
    return figure
