"""Runs E1 to E7, and turns what they measure into result lines."""

import functools
import math
import time
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from igsm.runs.results import Line
from igsm.studies.directory import Arrays, Outcome, Study, line
from igsm.studies.reversal import toys
from igsm.studies.reversal.keys import hashed_keys
from igsm.studies.reversal.sentences import Drawn, EntityFacts, Sentences, SentenceTask
from igsm.studies.reversal.training import METRICS, Recipe, as_rows, first_states, train_epochs
from igsm.studies.reversal.trials import DEFAULT, KINDS, Trial
from models import Transformer

SPLITS = Sentences._fields
_WEIGHTS, _TRAINING = 0, 1
_EPOCHS_PER_CALL = 20


def _keys(config: ConfigDict, seeds: range, purpose: int) -> jax.Array:
    words = [
        np.random.SeedSequence([config.seed, seed, purpose]).generate_state(2) for seed in seeds
    ]
    return hashed_keys(np.array(words))


def _draw(config: ConfigDict, task: SentenceTask, seeds: range) -> tuple[list[Drawn], Sentences]:
    """Each seed has its own facts."""
    drawn = [task.draw(np.random.default_rng([config.seed, seed, 2])) for seed in seeds]
    return drawn, Sentences(*map(np.stack, zip(*(each.sentences for each in drawn), strict=True)))


def _over_seeds(metric: str, name: str, split: str, values: Any, **more: Any) -> Line:
    values = np.asarray(values, float)
    spread = {"std": None, "least": None, "most": None}
    if len(values) > 1 and np.isfinite(values).all():
        spread = {"std": values.std(ddof=1), "least": values.min(), "most": values.max()}
    return line(metric, name, values.mean(), len(values), split=split, **spread, **more)


def _curve_lines(name: str, variant: str, history: np.ndarray, uniform: float) -> list[Line]:
    """Of `history[seeds, epochs, splits]`, the whole answer's loss."""
    shown = {"variant": variant, "epochs": history.shape[1] - 1, "uniform": uniform}
    return [
        _over_seeds(metric, name, split, values[:, index], **shown)
        for metric, values in (("nll", history[:, -1]), ("lowest nll", history.min(1)))
        for index, split in enumerate(SPLITS)
    ]


def bilinear(config: ConfigDict, width: int) -> Outcome:
    sizes, variant = config.bilinear, f"width={width}"
    shape = (sizes.tokens, sizes.pairs, width, sizes.init_std, sizes.steps, sizes.learning_rate)
    train = jax.jit(jax.vmap(lambda key: toys.train_bilinear(key, *shape)))
    history = np.asarray(train(_keys(config, range(config.toy_seeds), _WEIGHTS)))
    falls = np.log(history[:, -1] / history[:, 0])
    epsilon = _over_seeds("epsilon", "E1", SPLITS[1], falls[:, 1] / falls[:, 0], variant=variant)
    lines = _curve_lines("E1", variant, history, math.log(sizes.tokens))
    return [*lines, epsilon], {"history": history}


def one_layer(config: ConfigDict, kind: str) -> Outcome:
    sizes, seeds = config.one_layer, range(config.toy_seeds)
    task = SentenceTask.sized_by_vocabulary(kind, sizes.vocabulary)
    drawn, sentences = _draw(config, task, seeds)
    train = functools.partial(
        toys.train_one_layer, tokens=task.tokens, epochs=sizes.epochs, rate=sizes.learning_rate
    )
    model, history = jax.device_get(
        jax.jit(jax.vmap(train))(_keys(config, seeds, _TRAINING), sentences)
    )
    lines = _curve_lines("E2", kind, history, math.log(task.tokens))
    # A prompt of two tokens attends to its first alone, so the logits are that token's row.
    chances = np.asarray(jax.nn.softmax(model.decoder))
    for name, facts in drawn[0].facts.items():
        values = [chances[seed][drawn[seed].facts[name][:2]].mean() for seed in seeds]
        shown = {"variant": kind, "facts": name, "uniform": 1 / task.tokens}
        lines.append(_over_seeds("probability", "E2", facts.split, values, **shown))
    return lines, {"history": history}


@jax.jit
def _alone(model: Transformer) -> tuple[jax.Array, jax.Array]:
    """The logits after each token with nothing before it, and the input embeddings."""
    return model(jax.numpy.arange(model.config.vocab_size)[:, None])[:, 0], model.embedding[...]


def _pictures(model: Transformer, drawn: Drawn) -> Arrays:
    logits, embeddings = jax.device_get(_alone(model))
    units = embeddings[drawn.entities]
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    panels = {name: logits[np.ix_(*facts[:2])] for name, facts in drawn.facts.items()}
    return panels | {"cosines": units @ units.T}


def _train_together(study: Study, trial: Trial, seeds: range) -> list[Arrays]:
    config = study.config
    drawn, sentences = _draw(config, trial.task, seeds)
    snapshot = study.snapshot(trial.name, f"seeds-{seeds.start}-{seeds.stop}")
    done, states = snapshot.load(
        first_states(trial.model, trial.epochs, _keys(config, seeds, _WEIGHTS))
    )
    rates = (config.train.learning_rate, config.train.weight_decay)
    recipe = Recipe(*rates, trial.frozen, trial.task.tokens, *map(len, drawn[0].sentences))
    inputs = jax.device_put((as_rows(sentences), _keys(config, seeds, _TRAINING), recipe))
    sizes, end = (trial.task.length, config.train.batch_size), trial.epochs + 1
    saved_at, ever_saved = time.monotonic(), done > 0
    with tqdm(desc=trial.name, total=end, initial=done, leave=False, disable=None) as progress:
        for start in range(done, end, _EPOCHS_PER_CALL):
            stop = min(start + _EPOCHS_PER_CALL, end)
            states = jax.block_until_ready(train_epochs(states, *inputs, start, stop, *sizes))
            progress.update(stop - start)
            overdue = time.monotonic() - saved_at >= config.machine.save_seconds
            if overdue or (ever_saved and stop == end):
                snapshot.save(stop, states)
                saved_at, ever_saved = time.monotonic(), True
    states, kept = jax.device_get(states), []
    for place, of_seed in enumerate(drawn):
        model, _, history = jax.tree.map(lambda leaf: leaf[place], states)  # noqa: B023
        pictures = _pictures(model, of_seed) if trial.variant == DEFAULT else {}
        kept.append({"measured": history, "history": history[..., 0], **pictures})
    return kept


def transformer(study: Study, trial: Trial) -> Outcome:
    seeds, together = range(study.config.seeds), study.config.machine.seeds_at_once
    groups = [seeds[start : start + together] for start in seeds[::together]]
    each = [kept for group in groups for kept in _train_together(study, trial, group)]
    arrays = {name: np.stack([kept[name] for kept in each]) for name in each[0]}
    uniform = trial.task.length * math.log(trial.task.tokens)
    lines = _curve_lines(trial.experiment, trial.variant, arrays["history"], uniform)
    # Weights that have diverged still pick a token, but that is no accuracy.
    last = np.where(
        np.isfinite(arrays["history"][:, -1, :, None]), arrays["measured"][:, -1], np.nan
    )
    lines += [
        _over_seeds(metric, trial.experiment, split, values, variant=trial.variant)
        for metric, finals in zip(METRICS[1:], last.T[1:], strict=True)
        for split, values in zip(SPLITS, finals, strict=True)
    ]
    return lines, arrays


def weights(study: Study, experiment: str) -> Outcome:
    """E5, from the models of E3 or E4."""
    kind, arrays = KINDS[experiment], study.arrays(f"{experiment}, {DEFAULT}")
    task = SentenceTask.sized_by_vocabulary(kind, study.config.vocabulary)
    panels: dict[str, EntityFacts] = task.draw(np.random.default_rng(0)).facts
    lines = []
    for name, facts in panels.items():
        on = np.eye(len(facts.sources), dtype=bool)
        for metric, chosen in (("diagonal logit", on), ("off-diagonal logit", ~on)):
            if chosen.any():
                values = arrays[name][:, chosen].mean(1)
                lines.append(
                    _over_seeds(metric, "E5", facts.split, values, variant=kind, facts=name)
                )
    off = ~np.eye(arrays["cosines"].shape[1], dtype=bool)
    values = np.abs(arrays["cosines"][:, off]).mean(1)
    lines.append(_over_seeds("absolute cosine", "E5", "all", values, variant=kind))
    return lines, {name: arrays[name][0] for name in (*panels, "cosines")}
