"""Which layers and heads carry the choice of the first step: Result 8, by patching."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.errors import UserError
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.evaluation.intervals import Z, wilson
from igsm.evaluation.sets import plain_set
from igsm.figures.maps import score_maps
from igsm.figures.tables import Table, grouped, percent
from igsm.probing.question_pairs import QuestionPair, question_pairs
from igsm.probing.samples import padded_width
from igsm.requirements import require_at_least
from igsm.runs.mesh import replicated
from igsm.runs.results import Line, where
from igsm.tasks.task import Task, Workload
from models import Transformer
from models.patching import logits_of, patch, read, scan_heads

PLACES = ("question", "choice")
_TOKENS_PER_BATCH = 2048
_KEYS = ("patch_pairs", "max_distance", "search_problems")


class Effects(NamedTuple):
    """Of each pair, in the logit of the donor's step less that of the receiver's."""

    donor: np.ndarray  # [pairs], with nothing patched
    receiver: np.ndarray
    layers: np.ndarray  # [pairs, places, layers]: the change in the receiver's
    heads: np.ndarray  # [pairs, places, layers, heads]


def _batch_effects(model: Transformer, pairs: Sequence[QuestionPair], width: int) -> Effects:
    donors = np.array([np.resize(pair.donor, width) for pair in pairs])
    receivers = np.array([np.resize(pair.receiver, width) for pair in pairs])
    last = np.array([len(pair.donor) - 1 for pair in pairs])
    choices, places = np.array([pair.choices for pair in pairs]), np.arange(width)
    since_question = (donors != receivers).cumsum(1) > 0
    masks = (since_question & (places < last[:, None]), places == last[:, None])
    given, base, each = read(model, donors), read(model, receivers), np.eye(model.config.depth) > 0
    run = functools.partial(patch, model, last=last, choices=choices)

    def gap(logits: jax.Array) -> np.ndarray:
        return np.asarray(logits) @ np.array([1.0, -1.0])

    donor, receiver = (gap(logits_of(model, x, last=last, choices=choices)) for x in (given, base))
    layers = [gap(run(base, given, mask, layers=each)) - receiver for mask in masks]
    heads = [gap(scan_heads(model, base, given, mask, choices, last=last)) for mask in masks]
    return Effects(donor, receiver, *(np.moveaxis(np.stack(x), -1, 0) for x in (layers, heads)))


def effects_of(model: Transformer, pairs: Sequence[QuestionPair]) -> Effects:
    widths = np.array([padded_width(len(pair.donor)) for pair in pairs])
    order, parts = [], []
    for width in np.unique(widths).tolist():
        own, size = np.flatnonzero(widths == width), max(1, _TOKENS_PER_BATCH // width)
        for rows in np.split(own, range(size, len(own), size)):
            filled = _batch_effects(model, [pairs[row] for row in np.resize(rows, size)], width)
            parts.append([field[: len(rows)] for field in filled])
            order += list(rows)
    return Effects(*(np.concatenate(each)[np.argsort(order)] for each in zip(*parts, strict=True)))


def _mean(metric: str, values: np.ndarray, **more: object) -> Line:
    mean, count = float(values.mean()), len(values)
    line = {"metric": metric, "value": mean, "n": count, **more}
    if count > 1:
        half = Z * float(values.std(ddof=1)) / count**0.5
        line["interval"] = [mean - half, mean + half]
    return line


def _measure(evaluated: EvaluatedModel, problems: ProblemSet) -> list[Line]:
    pairs = question_pairs(evaluated.config, problems)
    if not pairs:
        return [{"metric": "question effect", "value": None, "n": 0}]
    # Each process works on one device of its own.
    whole = jax.device_put(evaluated.checkpoint.model, replicated(evaluated.mesh))
    model = jax.tree.map(lambda weights: weights.addressable_data(0), whole)
    effects, distances = effects_of(model, pairs), np.array([pair.distance for pair in pairs])
    lines = []
    for distance in np.unique(distances).tolist():
        own = Effects(*(field[distances == distance] for field in effects))
        right = _mean("first step accuracy", (own.donor > 0) & (own.receiver < 0))
        right["interval"] = wilson(right["value"], right["n"])
        found = [right, _mean("question effect", own.donor - own.receiver)]
        for place, layer in np.ndindex(own.layers.shape[1:]):
            at = {"positions": PLACES[place], "layer": layer + 1}
            found.append(_mean("layer effect", own.layers[:, place, layer], **at))
            for head, values in enumerate(own.heads[:, place, layer].T, 1):
                found.append(_mean("head effect", values, **at, head=head))
        lines += [line | {"distance": distance} for line in found]
    return lines


def _table(lines: Sequence[Line]) -> Table:
    rows, layers = [], sorted({line["layer"] for line in lines if "layer" in line})
    patched = [line for line in lines if "positions" in line]
    for names, group in grouped(patched, "set", "split", "positions", "distance").items():
        whole = where(lines, cell=group[0]["cell"], distance=names[-1])
        right, effect = (
            where(whole, metric=x)[0] for x in ("first step accuracy", "question effect")
        )
        best = max(where(group, metric="head effect"), key=lambda line: line["value"])
        logits = [f"{line['value']:.2f}" for line in (effect, *where(group, metric="layer effect"))]
        head = f"{best['layer']}.{best['head']} ({best['value']:.2f})"
        rows.append([*names, right["n"], percent(right["value"]), *logits, head])
    header = ["set", "split", "positions", "distance", "n", "right, %", "whole effect"]
    header += [*(f"layer {layer}" for layer in layers), "best head"]
    note = "" if rows else "No problem had a second question with another first step."
    return Table("Patching the choice of the first step, in logits", header, rows, 4, note)


def _plot(lines: Sequence[Line], _: ConfigDict) -> Figure | None:
    """On the first set: a row for each of the patched positions, and a column for each distance."""
    lines = where(lines, set=lines[0]["set"], split=lines[0]["split"])
    panels, distances = {}, sorted({line["distance"] for line in lines if line["n"]})
    for positions in dict.fromkeys(line["positions"] for line in lines if "positions" in line):
        for distance in distances:
            own = where(lines, positions=positions, distance=distance)
            # Each layer's line comes before those of its heads.
            values = np.reshape([line["value"] for line in own], (own[-1]["layer"], -1))
            panels[f"{positions}, distance {distance}"] = values
    if not panels:
        return None
    figure = score_maps(panels, "head", first=(1, 0), columns=len(distances))
    for axes in figure.axes[: len(panels)]:
        axes.axvline(0.5, color="k", linewidth=1)
        axes.xaxis.set_major_formatter(lambda head, _: f"{head:.0f}" if head else "all")
    figure.suptitle(
        f"Logits moved toward the other question's first step ({lines[0]['set']}, "
        f"{lines[0]['split']} buckets); all: the whole layer, with its MLP"
    )
    return figure


def _check(config: ConfigDict) -> None:
    require_at_least(config, {f"probe.{key}": 1 for key in _KEYS})
    if not config.probe.splits:
        raise UserError("probe.splits must name at least one")


TASK = Task.per_set(
    "patching",
    _measure,
    sets=lambda config: [plain_set(config, split) for split in config.probe.splits],
    settings=lambda config: {key: config.probe[key] for key in _KEYS},
    label="first step",
    check=_check,
    table=_table,
    plot=_plot,
    caption="A step at distance 0 is the asked parameter itself.",
    workload=lambda config: Workload(reads_whole_problems=True),
)
