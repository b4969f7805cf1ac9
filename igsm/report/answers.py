"""What a report opens with: for each comparison one sentence, and the figure that shows it."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from igsm.evaluation.intervals import mean_share
from igsm.figures.tables import percent
from igsm.report import by_distance
from igsm.report.drawing import shape_label
from igsm.report.elements import Element, Gallery, Text
from igsm.report.groups import Group, SplitScores
from igsm.report.models import Shape
from igsm.report.paired import DEEPER, HEAD_TO_HEAD, WIDER, Difference
from igsm.runs.results import where
from igsm.tasks import rewiring
from igsm.tasks.accuracy import ANSWERS

_READINGS = {
    "better": "so the first is better",
    "worse": "so the second is better",
    "unresolved": "which does not tell them apart",
    "needs 2 seeds": "but with one seed, training anew may change that",
}


def in_words(group: Group, shape: Shape) -> str:
    return shape_label(group, shape, " parameters")


def headline(found: Sequence[Difference], name: str) -> list[Difference]:
    """On one set: one against the other, and the largest step in depth and in width."""
    head_to_head, deeper, wider = (
        [each for each in found if (each.set, each.pair.question) == (name, question)]
        for question in (HEAD_TO_HEAD, DEEPER, WIDER)
    )
    deeper = [each for each in deeper if each.pair.against == deeper[0].pair.against]
    wider = [each for each in wider if each.pair.against == wider[0].pair.against]
    return [*head_to_head, *deeper[-1:], *wider[-1:]] or [x for x in found if x.set == name]


def of_comparisons(
    found: Sequence[Difference], label: Callable[[Any], str], split: str
) -> Iterator[Text]:
    """For each pair among them, in their order. `label` names a side."""
    for pair in dict.fromkeys(each.pair for each in found):
        on_sets = [each for each in found if each.pair == pair]
        yield from _of_comparison((label(pair.shape), label(pair.against)), on_sets, split)


def _of_comparison(labels: Sequence[str], on_sets: Sequence[Difference], split: str) -> list[Text]:
    """The first of `on_sets` is the answer, and the others follow it."""

    def interval(difference: Difference) -> str:
        low, high = difference.over_seeds or difference.over_problems
        return f"{100 * low:+.1f} to {100 * high:+.1f}"

    first, *others = on_sets
    means = " against ".join(map(percent, first.means))
    over = "{} and {} seeds".format(*first.seeds) if first.over_seeds else "problems"
    low, high = first.over_problems
    reading = "unresolved" if low <= 0 <= high else first.reading
    answer = (
        f"{labels[0]} against {labels[1]}: {100 * first.value:+.1f} points on {split} problems of "
        f"{first.set} ({means}%; 95% interval {interval(first)}, over {over}), "
        f"{_READINGS[reading]}."
    )
    rest = "; ".join(f"{100 * x.value:+.1f} ({interval(x)}) on {x.set}" for x in others)
    return [Text(answer, "answer"), *[Text(f"The difference is {rest}.", "note")] * bool(others)]


def of_shapes(on_split: SplitScores, found: Sequence[Difference]) -> Iterator[Text]:
    """Where no two shapes can be compared, each one's accuracy."""
    group = on_split.group
    if group.step < group.config.train.steps:
        yield Text(f"Unfinished: step {group.step:,} of {group.config.train.steps:,}.", "warning")
    chosen = [] if group.config.data.answer_only else headline(found, on_split.focus[0])
    in_focus = [each for each in found if each.set in on_split.focus]
    of_chosen = [each for first in chosen for each in in_focus if each.pair == first.pair]
    yield from of_comparisons(of_chosen, lambda shape: in_words(group, shape), on_split.split)
    for shape in () if chosen else group.shapes:
        yield from _of_one_shape(on_split, shape)


def _of_one_shape(on_split: SplitScores, shape: Shape) -> Iterator[Text]:
    shares, answer_only = [], on_split.group.config.data.answer_only
    metric, verb = (ANSWERS, "has the right answer to") if answer_only else ("accuracy", "solves")
    for name in on_split.focus:
        if scores := on_split.scores(shape, set=name, decoder=on_split.decoder, metric=metric):
            values, line = [line["value"] for _, line in scores], scores[0].line
            ends = " to ".join(map(percent, mean_share(values, line["n"]) or line["interval"]))
            over = f"{len(values)} seeds" if len(values) > 1 else "problems"
            share = f"{percent(statistics.fmean(values))}% of {on_split.split} problems of {name}"
            shares.append(f"{share} (95% interval {ends}, over {over})")
    if shares:
        yield Text(f"A model of {in_words(on_split.group, shape)} {verb} {shares[0]}.", "answer")
    if shares[1:]:
        yield Text(f"It {verb} {'; '.join(shares[1:])}.", "note")


def of_rewiring(group: Group, gallery: Gallery) -> Iterator[Element | None]:
    """Result 8, in each seed of the deepest shape that has been patched."""
    found = {x: rewiring.first_shares(x.latest("rewiring")) for x in group.models}
    deepest = max((model.shape for model, lines in found.items() if lines), default=None)
    by_seed = {
        x.run.config.seed: lines for x, lines in found.items() if lines and x.shape == deepest
    }
    if deepest is None:
        return
    label, every = shape_label(group, deepest), [x for lines in by_seed.values() for x in lines]
    nearest, farthest = (end(line["distance"] for line in every) for end in (min, max))

    def layers(distance: int) -> str:
        firsts = (rewiring.first_with_half(where(x, distance=distance)) for x in by_seed.values())
        known = sorted(filter(None, firsts))
        return " to ".join(map(str, dict.fromkeys([known[0], known[-1]])))

    yield Text(
        f"In {in_words(group, deepest)}, a first step at distance {nearest} from the question is "
        f"half chosen by layer {layers(nearest)}"
        + f", and one at distance {farthest} by layer {layers(farthest)}" * (farthest > nearest)
        + ".",
        "answer",
    )
    figure = by_distance.rewired({f"{label}, seed {seed}": own for seed, own in by_seed.items()})
    yield gallery.add(figure, f"setting {group.number} rewiring", rewiring.CAPTION)
