"""Ablates the heads, and compares them with induction heads and function-vector heads."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from igsm.studies.directory import Outcome, line
from igsm.studies.symbolic import behaviour
from igsm.studies.symbolic.mediation import ABSTRACTION, INDUCTION, positions_of
from igsm.studies.symbolic.pretrained import PretrainedModel, distinct
from igsm.studies.symbolic.representations import Kinds, pearson
from igsm.studies.symbolic.tasks import Identity
from igsm.studies.symbolic.text import Batch, Prompt
from models.patching import Activations, logits_of, patch, read


def _answer_chances(
    pretrained: PretrainedModel,
    donor: Activations | None,
    kind: str,
    heads: np.ndarray,
    batch: Batch,
) -> np.ndarray:
    """[rows, 1 + variants]: the answer's probability with nothing patched, then in each variant."""
    model, answers = pretrained.model, batch.answers[:, None]
    base = read(model, batch.tokens)
    before = logits_of(model, base, choices=answers, log_probabilities=True)
    positions = positions_of(kind, batch)
    after = patch(
        model, base, donor, positions, heads=heads, choices=answers, log_probabilities=True
    )
    return np.exp(np.c_[before, np.asarray(after)[..., 0].T])


def ablated_sets(
    scores: np.ndarray, count: int, draws: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The top heads; as many of each layer's lowest; and then random ones."""
    top = np.argsort(np.argsort(-scores, axis=None)).reshape(scores.shape) < count
    lowest = scores.argsort(1).argsort(1) < top.sum(1, keepdims=True)
    return [top, lowest, *(rng.permutation(top.ravel()).reshape(top.shape) for _ in range(draws))]


def ablation(pretrained: PretrainedModel, task: Identity, kinds: Kinds) -> Outcome:
    settings, lines = pretrained.config.ablation, []
    prompts = [
        prompt
        for rule in (0, 1)
        for prompt in behaviour.solved(pretrained, task, rule, settings.prompts, "ablation")
    ]
    if not prompts:
        return [line("answer probability", "ablation", None, 0)], {}
    for kind, heads in kinds.items():
        every, rng = range(1, heads.scores.size + 1), pretrained.rng("ablated", kind)
        counts = sorted({min(count, len(every)) for count in settings.counts or every})
        sets = np.concatenate([ablated_sets(heads.scores, n, settings.draws, rng) for n in counts])
        measure = functools.partial(_answer_chances, pretrained, None, kind, sets)
        whole, *chances = pretrained.over(measure, Batch.of(prompts)).mean(0)
        table = np.r_[[[whole] * (2 + settings.draws)], np.reshape(chances, (len(counts), -1))]
        for count, (top, lowest, *random) in zip([0, *counts], table, strict=True):
            for which, value in (("top", top), ("lowest", lowest), ("random", np.mean(random))):
                shown = {"kind": kind, "ablated": which, "count": count}
                lines.append(line("answer probability", "ablation", value, len(prompts), **shown))
    return lines, {}


def _correlations(name: str, scores: np.ndarray, count: int, kinds: Kinds, **more: str) -> list:
    return [
        line(
            "correlation",
            name,
            pearson(scores.ravel(), heads.scores.ravel()),
            count,
            kind=kind,
            **more,
        )
        for kind, heads in kinds.items()
    ]


def prefix_matching(pretrained: PretrainedModel, task: Identity, kinds: Kinds) -> Outcome:
    settings, lexicon = pretrained.config.prefix, pretrained.lexicon
    size, rng = min(settings.tokens, len(lexicon.pool)), pretrained.rng("prefix")
    drawn = [rng.choice(lexicon.pool_ids, size, replace=False) for _ in range(settings.sequences)]
    batch = Batch.of([Prompt((*lexicon.start, *each, *each), (), (0,), "") for each in drawn])
    repeats = len(lexicon.start) + size + np.arange(size)

    def to_successor(some: Batch) -> jax.Array:
        maps = read(pretrained.model, some.tokens).attention
        return maps[..., repeats, repeats - size + 1].mean(-1).swapaxes(0, 1)

    scores = np.asarray(pretrained.over(to_successor, batch)).mean(0)
    return _correlations("prefix", scores, len(drawn), kinds), {"prefix matching": scores}


def _mean_run(pretrained: PretrainedModel, prompts: Sequence[Prompt]) -> Activations:
    """A donor of one row, whose heads' outputs are the prompts' mean."""
    batch = Batch.of(prompts)
    each = pretrained.over(
        lambda some: read(pretrained.model, some.tokens).heads.swapaxes(0, 1), batch
    )
    return read(pretrained.model, batch.tokens[:1])._replace(
        heads=each.astype(np.float32).mean(0)[:, None]
    )


def function_vectors(pretrained: PretrainedModel, task: Identity, kinds: Kinds) -> Outcome:
    config, count = pretrained.model.config, pretrained.config.vectors.prompts
    each_head = np.eye(config.layers * config.heads, dtype=bool).reshape(
        -1, config.layers, config.heads
    )
    places = {"last position": INDUCTION, "third items": ABSTRACTION}
    gains: dict[str, list[np.ndarray]] = {place: [] for place in places}
    for rule in (0, 1):
        if correct := behaviour.solved(pretrained, task, rule, count, "vectors"):
            donor, rng = _mean_run(pretrained, correct), pretrained.rng("randomised", rule)
            drawn = distinct(lambda: [task.prompt(task.items(rng, 3), rule)], count)  # noqa: B023
            batch = Batch.of([group[0] for group in drawn])
            for place, kind in places.items():
                measure = functools.partial(_answer_chances, pretrained, donor, kind, each_head)
                chances = pretrained.over(measure, batch)
                gains[place] += list(chances[:, 1:] - chances[:, :1])
    if not gains["last position"]:
        return [line("correlation", "vectors", None, 0)], {}
    lines, maps = [], {}
    for place, each in gains.items():
        maps[f"function vector, {place}"] = mean = np.mean(each, 0).reshape(config.layers, -1)
        lines += _correlations("vectors", mean, len(each), kinds, place=place)
    return lines, maps
