"""Causal mediation: which heads carry the variable, and which the token."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from igsm.studies.directory import Arrays, Outcome, line
from igsm.studies.symbolic.pretrained import PretrainedModel
from igsm.studies.symbolic.tasks import Identity, PromptTask
from igsm.studies.symbolic.text import Batch, Prompt
from models.patching import logits_of, patch, read, scan_heads

ABSTRACTION, INDUCTION, RETRIEVAL = KINDS = ("abstraction", "induction", "retrieval")
# The authors' code patches one token late if the tokenizer adds no BOS, as GPT-2's does not.
SHIFTED = "abstraction, shifted"


def positions_of(kind: str, batch: Batch) -> np.ndarray:
    if kind in (INDUCTION, RETRIEVAL):
        return batch.ends
    return np.roll(batch.marks, int(kind == SHIFTED), axis=1)


@functools.cache
def _solved_pairs(
    pretrained: PretrainedModel, task: PromptTask, abstract: bool, wanted: int
) -> list[list[tuple[Prompt, ...]]]:
    """For each rule of the donor."""

    def of_rule(rule: int) -> list[tuple[Prompt, ...]]:
        rng = pretrained.rng("pairs", task.rules[rule], abstract, getattr(task, "shots", 2))

        def draw() -> Sequence[Prompt | None]:
            donor, receiver, swayed = pair = task.pair(rng, rule, abstract)
            if not (donor and receiver and swayed) or swayed.answer[0] == receiver.answer[0]:
                return [None]
            aligned = len(donor.tokens) == len(receiver.tokens) and donor.marks == receiver.marks
            return pair if aligned else [None]

        return pretrained.solved(draw, wanted, graded=2)

    return [of_rule(0), of_rule(1)]


def _batches(pairs: Sequence[Sequence[tuple[Prompt, ...]]]) -> list[Batch]:
    return [Batch.of(each) for each in zip(*pairs[0], *pairs[1], strict=True)]


def permutation_threshold(
    scores: np.ndarray, trials: int, level: float, rng: np.random.Generator
) -> float:
    """What the best head's mean of `scores[pairs, ...]` passes by chance, `level` of the time."""
    signs = rng.choice([-1.0, 1.0], (trials, len(scores)))
    best = (signs @ scores.reshape(len(scores), -1)).max(1) / len(scores)
    return float(np.quantile(best, 1 - level, method="higher"))


def score_heads(
    pretrained: PretrainedModel, task: PromptTask, name: str, kind: str, wanted: int
) -> Outcome:
    model, settings = pretrained.model, pretrained.config.mediation
    pairs = _solved_pairs(pretrained, task, kind != RETRIEVAL, wanted)
    count = sum(map(len, pairs))
    lines = [
        line("solved pairs", name, len(of_rule), wanted, kind=kind, rule=rule)
        for rule, of_rule in zip(task.rules, pairs, strict=True)
    ]
    if not count:
        return [*lines, line("significant heads", name, None, 0, kind=kind)], {}

    def scan(donor: Batch, receiver: Batch, swayed: Batch) -> jax.Array:
        runs = (read(model, receiver.tokens), read(model, donor.tokens))
        choices = np.c_[swayed.answers, receiver.answers]
        change = scan_heads(model, *runs, positions_of(kind, receiver), choices, last=receiver.last)
        return (change[..., 0] - change[..., 1]).transpose(2, 0, 1)

    scores = np.asarray(pretrained.over(scan, *_batches(pairs)), float)
    mean, rng = scores.mean(0), pretrained.rng("permutation", name, kind)
    threshold = permutation_threshold(scores, settings.trials, settings.level, rng)
    # A mean that only ties with the threshold may differ from it by rounding.
    significant = mean > max(threshold, 0) + 1e-6
    found = significant.sum()
    lines.append(line("significant heads", name, found, count, kind=kind, threshold=threshold))
    by_rule = dict(zip(task.rules, np.split(scores, [len(pairs[0])]), strict=True))
    for layer, head in np.argwhere(significant).tolist():
        shown = {rule: part[:, layer, head].mean() for rule, part in by_rule.items() if len(part)}
        shown |= {"kind": kind, "layer": layer, "head": head}
        lines.append(line("head score", name, mean[layer, head], count, **shown))
    return lines, {"scores": scores, "significant": significant}


class Heads(NamedTuple):
    """One kind's heads, as the analyses take them."""

    scores: np.ndarray  # [layers, heads]
    chosen: np.ndarray
    label: str  # "significant", or "substitutes" if none was

    @staticmethod
    def of(arrays: Arrays, substitutes: int) -> "Heads":
        scores = arrays["scores"].mean(0)
        if arrays["significant"].any():
            return Heads(scores, arrays["significant"], "significant")
        top = np.argsort(-scores, axis=None)[:substitutes]
        return Heads(
            scores, np.isin(np.arange(scores.size), top).reshape(scores.shape), "substitutes"
        )

    @property
    def weights(self) -> np.ndarray:
        """Of the chosen heads, by score; equal if none has a positive one."""
        positive = np.maximum(self.scores[self.chosen], 0)
        return (
            positive / positive.sum()
            if positive.any()
            else np.full(len(positive), 1 / len(positive))
        )


def layers_by_position(pretrained: PretrainedModel, task: Identity) -> Outcome:
    """Patches all that one layer adds at one position."""
    model, depth = pretrained.model, pretrained.model.config.layers

    def scan(donor: Batch, receiver: Batch, swayed: Batch) -> np.ndarray:
        rows, length = receiver.tokens.shape
        base, choices = read(model, receiver.tokens), np.c_[swayed.answers, receiver.answers]
        positions = np.repeat(np.eye(length, dtype=bool), depth, 0)[:, None].repeat(rows, 1)
        layers = np.tile(np.eye(depth, dtype=bool), (length, 1))
        after = patch(
            model, base, read(model, donor.tokens), positions, layers=layers, choices=choices
        )
        changes = np.asarray(after - logits_of(model, base, choices=choices))
        return (changes[..., 0] - changes[..., 1]).reshape(length, depth, rows).T

    lines, maps = [], {}
    for kind, abstract in (("abstract", True), ("token", False)):
        wanted = pretrained.config.layers.pairs
        found = _solved_pairs(
            pretrained, task, abstract, max(wanted, pretrained.config.mediation.pairs[0])
        )
        pairs = [of_rule[:wanted] for of_rule in found]
        if count := sum(map(len, pairs)):
            maps[kind] = mean = pretrained.over(scan, *_batches(pairs)).mean(0)
            layer, place = map(int, np.unravel_index(mean.argmax(), mean.shape))
            peak = {"pairs": kind, "layer": layer, "position": place}
            lines.append(line("best layer score", f"shots={task.shots}", mean.max(), count, **peak))
        else:
            lines.append(line("best layer score", f"shots={task.shots}", None, 0, pairs=kind))
    return lines, maps
