"""`igsm report --by KEY`: compares runs that differ only in one config key and the seed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from igsm.errors import UserError
from igsm.figures.axes import as_accuracy, grid_of_plots, whole_numbers_across
from igsm.figures.tables import Table
from igsm.report import answers, breakdowns, tidy
from igsm.report.drawing import MARKERS, accuracy_label, mean_title, means_and_seeds
from igsm.report.elements import Element, Parts, Section, Text
from igsm.report.figures import mean_and_spread
from igsm.report.groups import (
    DECODER_KEYS,
    FIRST_WEIGHTS,
    PROBLEM_KEYS,
    RATE_KEYS,
    Group,
    Score,
    SplitScores,
    setting_of,
    split_scores,
)
from igsm.report.models import SHAPE_KEYS, Model, Shape
from igsm.report.paired import Comparison, Difference, Pairing
from igsm.report.sections import (
    HOW_TO_READ,
    differences_table,
    key_and_value,
    mixed_code,
    rates_warning,
)
from igsm.runs.config import flatten, require_key
from igsm.runs.config.keys import default_config, defines_run

_BARS = "Bars run from the worst seed to the best."


class Variant(NamedTuple):
    """The runs that differ in nothing but the seed."""

    key: str
    group: Group
    shape: Shape

    @property
    def models(self) -> list[Model]:
        return [model for model in self.group.models if model.shape == self.shape]

    @property
    def value(self) -> Any:
        return self.models[0].run.config[self.key]

    @property
    def name(self) -> str:
        return key_and_value(self.key, self.value)

    def scores_on(self, split: str) -> SplitScores:
        return SplitScores(self.group, split)

    @property
    def setting(self) -> dict[str, Any]:
        model = self.models[0]
        return setting_of(model) | {key: model.run.config[key] for key in SHAPE_KEYS}

    def other_differences(self, other: "Variant", rates_may_differ: bool = False) -> list[str]:
        """The keys, besides `key` and the seed, that set the two apart."""
        setting, against = self.setting, other.setting
        allowed = {self.key, *(RATE_KEYS if rates_may_differ else ())}
        allowed |= {FIRST_WEIGHTS} if self.key == "train.init_from" else set()
        return sorted(key for key in setting.keys() - allowed if setting[key] != against[key])


def check_key(key: str) -> None:
    require_key(key, flatten(default_config()))
    if key == "seed":
        raise UserError("runs cannot be compared by seed, since every comparison is over seeds")
    if not defines_run(key):
        raise UserError(
            f"runs cannot be compared by {key}, since it changes nothing that is learnt"
        )


def section(key: str, groups: Sequence[Group], parts: Parts, breakdown: str) -> Section:
    variants = [Variant(key, group, shape) for group in groups for shape in group.shapes]
    families, pairing = _families(variants), Pairing()
    elements: list[Element | None] = []
    for number, family in enumerate(families, 1):
        runs = ", ".join(model.name for variant in family for model in variant.models)
        body: list[Element | None] = [Text(f"Of the runs {runs}.")]
        body.append(mixed_code([model for variant in family for model in variant.models]))
        for rate in RATE_KEYS:
            rates = {each.name: each.models[0].run.config[rate] for each in family}
            if rate != key and len(set(rates.values())) > 1:
                body.append(rates_warning(rate, rates))
        splits = dict.fromkeys(x.split for each in family for x in split_scores(each.group))
        for rank, split in enumerate(splits):
            stem = f"setting by {key} {number} {split}"
            opening, details = _on_split(family, split, stem, pairing, parts, breakdown)
            body += [*opening, *details] if rank else details
            if not rank:
                parts.answers.extend([Text(f"By {key}, of the runs {runs}", "title"), *opening])
        elements.append(Section(f"Comparison {number}: {', '.join(x.name for x in family)}", body))
    notes = [*_left_out(variants, families), *pairing.notes]
    if not families:
        parts.answers.append(
            Text(f"No two runs differ in {key} alone, so nothing is compared.", "warning")
        )
    warnings = [Text(note, "warning") for note in dict.fromkeys(notes)]
    return Section(f"Does {key} matter?", [Text(HOW_TO_READ), *warnings, *elements])


def _families(variants: Sequence[Variant]) -> list[list[Variant]]:
    """Those that can be compared. Each starts with the key's default, or else its least value."""
    families: list[list[Variant]] = []

    def join(variant: Variant, rates_may_differ: bool) -> None:
        for family in families:
            is_new = all(each.value != variant.value for each in family)
            if is_new and not variant.other_differences(family[0], rates_may_differ):
                family.append(variant)
                return
        families.append([variant])

    # Those with the very same rates find each other first, since that is the cleaner comparison.
    for variant in variants:
        join(variant, rates_may_differ=False)
    alone = [family[0] for family in families if len(family) == 1]
    families = [family for family in families if len(family) > 1]
    for variant in alone:
        join(variant, rates_may_differ=variant.key in SHAPE_KEYS)
    default = flatten(default_config())[variants[0].key] if variants else None
    return [
        sorted(family, key=lambda each: (each.value != default, each.value))
        for family in families
        if len(family) > 1
    ]


def _left_out(variants: Sequence[Variant], families: Sequence[list[Variant]]) -> Iterator[str]:
    compared = {model for family in families for each in family for model in each.models}
    for variant in variants:
        if variant.models[0] not in compared:
            names = ", ".join(model.name for model in variant.models)
            others = [variant.other_differences(x) for x in variants if x.value != variant.value]
            why = f"no run has another {variant.key}"
            if nearest := min(filter(None, others), key=len, default=None):
                why = f"the nearest with another {variant.key} also differs in {', '.join(nearest)}"
            yield f"Left out of the comparison: {names}, since {why}."
    for group in {id(x.group): x.group for family in families for x in family}.values():
        yield from (f"Left out of the comparison: {why}" for why in group.left_out)
        if waiting := [x.name for x in group.models if x in compared and x not in group.compared]:
            yield f"Left out, with no accuracy at the latest step: {', '.join(waiting)}."


def _on_split(
    family: list[Variant], split: str, stem: str, pairing: Pairing, parts: Parts, breakdown: str
) -> tuple[list[Element | None], list[Element | None]]:
    """The answers, and the details."""
    graded = [each for each in family if each.scores_on(split).scores(each.shape)]
    if len(graded) < 2:
        return [Text(f"Too few of them have an accuracy on the {split} buckets.", "warning")], []
    first, decoder = graded[0], graded[0].scores_on(split).decoder

    def scores(variant: Variant, name: str, metric: str = "accuracy") -> list[Score]:
        on_split = variant.scores_on(split)
        return on_split.scores(variant.shape, set=name, decoder=decoder, metric=metric)

    alike, found = [first], list[Difference]()
    for variant in graded[1:]:
        if why := _unlike(variant, first, split, decoder):
            pairing.notes.append(f"Left out of the comparison: {variant.name}, since {why}.")
            continue
        alike.append(variant)
        for name in first.scores_on(split).focus:
            sides = (scores(variant, name), scores(first, name))
            if difference := pairing.difference(
                Comparison(first.key, variant, first), name, *sides
            ):
                found.append(difference)
                row = tidy.difference_row(variant.scores_on(split), variant.shape, difference)
                parts.rows.append(row | {"decoder": decoder, first.key: variant.value})
    names = first.scores_on(split).sets
    means = [
        [each.name, len(scores(each, names[0])), each.group.step]
        + [mean_and_spread([line["value"] for _, line in scores(each, name)]) for name in names]
        for each in alike
    ]
    table = differences_table(f"Paired differences, {split} buckets", found, decoder, "variant")
    styles = {variant: _style(variant, rank) for rank, variant in enumerate(alike)}
    pairs = [Comparison(first.key, variant, first) for variant in alike[1:]]
    compared = breakdowns.Sides(styles, pairs, scores, first.scores_on(split).focus, split, decoder)
    opening: list[Element | None] = [*answers.of_comparisons(found, lambda side: side.name, split)]
    if any(each.group.config.data.answer_only for each in alike):  # which writes no valid solution
        opening = [breakdowns.answers_table(compared)]
    opening.append(parts.gallery.add(_by_op(alike, split, decoder), stem, _BARS))
    return opening, [
        table if found else None,
        Table(mean_title(decoder, split), ["variant", "seeds", "step", *names], means, labels=1),
        breakdowns.answers_table(compared),
        breakdowns.section(breakdown, compared, pairing, parts.gallery, stem, parts.rows),
    ]


def _unlike(variant: Variant, first: Variant, split: str, decoder: str) -> str:
    """Why their accuracies do not measure the same, if they do not."""
    step, first_step = variant.group.step, first.group.step
    both_finished = all(x.group.step == x.group.config.train.steps for x in (variant, first))
    if step != first_step and not both_finished:
        return f"its accuracy is of step {step:,}, and that of {first.name} of {first_step:,}"
    found = [each.scores_on(split).scores(each.shape, decoder=decoder) for each in (variant, first)]
    if not found[0]:
        return f"it has no accuracy with the {decoder} decoder"
    settings = [scores[0].line["made_with"] for scores in found]
    keys = (*PROBLEM_KEYS, *DECODER_KEYS)
    if other := [key for key in keys if settings[0].get(key) != settings[1].get(key)]:
        return f"it was evaluated with another {' and '.join(other)} than {first.name}"
    return ""


def _style(variant: Variant, rank: int) -> dict[str, Any]:
    label = variant.name.replace("$", r"\$")
    return {"color": f"C{rank % 10}", "marker": MARKERS[rank % len(MARKERS)], "label": label}


def _by_op(variants: Sequence[Variant], split: str, decoder: str) -> Figure:
    figure, (axes,) = grid_of_plots(1, inches=(4.5, 3.2))
    for rank, variant in enumerate(variants):
        on_split = variant.scores_on(split)
        points = [
            (op, on_split.values(variant.shape, name, decoder)) for name, op in on_split.ops.items()
        ]
        means_and_seeds(axes, points, **_style(variant, rank))
    axes.set_xlabel("op")
    whole_numbers_across(axes)
    axes.legend(fontsize="small")
    as_accuracy([axes], accuracy_label(decoder, split))
    return figure
