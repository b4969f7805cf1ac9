"""Lists the transformers that a config trains: E3, E4 and their sweeps, E6 and E7."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.studies.reversal.sentences import SentenceTask
from models import ModelConfig

DEFAULT = "default"
KINDS = {"E3": "reversal", "E4": "chain"}


@dataclasses.dataclass(frozen=True)
class Trial:
    experiment: str
    variant: str
    task: SentenceTask
    model: ModelConfig
    epochs: int
    frozen: bool

    @property
    def name(self) -> str:
        return f"{self.experiment}, {self.variant}"


def _trial(
    config: ConfigDict, experiment: str, variant: str, key: str, task: SentenceTask, **changes: Any
) -> Trial:
    """`key` is the config key to blame for sizes that cannot work."""
    task.check(key)
    chosen = config.model.to_dict() | config.train.to_dict() | changes
    width, heads, rotary = chosen["width"], chosen["heads"], chosen["positions"] == "rotary"
    shape_key = key if "heads" in changes else "model.heads"
    if heads < 1 or width % heads:
        raise UserError(f"{shape_key}: {heads} heads do not divide a width of {width}")
    if rotary and width // heads % 4:
        raise UserError(
            f"{shape_key}: rotary positions turn pairs in half of each head, so a head's width "
            f"must be a multiple of 4, not {width // heads}"
        )
    try:
        model = ModelConfig(
            vocab_size=max(task.tokens, config.vocabulary + 3),  # see Recipe
            layers=chosen["layers"],
            heads=heads,
            head_dim=width // heads,
            positions=chosen["positions"],
            max_positions=task.sentence_length,
            rotary_dim=width // heads // 2 if rotary else 0,
            dropout=chosen["dropout"],
            attention_dropout=chosen["dropout"],
            tied=chosen["tied"],
            attention="plain",
        )
    except ValueError as error:
        raise UserError(f"{key if key.startswith('sweep') else 'model'}: {error}") from None
    return Trial(experiment, variant, task, model, chosen["epochs"], chosen["freeze_embeddings"])


def _triples(config: ConfigDict, key: str, form: str) -> Iterator[tuple[int, ...]]:
    for text in config[key]:
        parts = str(text).split("x")
        if len(parts) != 3 or not all(part.isdecimal() and len(part) < 7 for part in parts):
            raise UserError(
                f"each of {key} must be three numbers below a million, as {form}, not {text!r}"
            )
        yield tuple(map(int, parts))


def _with_sweeps(config: ConfigDict, experiment: str) -> Iterator[Trial]:
    kind, sweep = KINDS[experiment], config.sweep
    usual = SentenceTask.sized_by_vocabulary(kind, config.vocabulary)

    def trial(variant: str, key: str, task: SentenceTask = usual, **changes: Any) -> Trial:
        return _trial(config, experiment, variant, key, task, **changes)

    yield trial(DEFAULT, "vocabulary")
    if experiment not in config.experiments:
        return
    if sweep.frozen:
        yield trial("frozen embeddings", "sweep.frozen", freeze_embeddings=True)
    for size in sweep.vocabularies:
        yield trial(
            f"vocabulary={size}", "sweep.vocabularies", SentenceTask.sized_by_vocabulary(kind, size)
        )
    for layers in sweep.layers:
        yield trial(f"layers={layers}", "sweep.layers", layers=layers)
    for positions in sweep.positions:
        yield trial(f"positions={positions}", "sweep.positions", positions=positions)
    for length, full, held in _triples(config, "sweep.entities", "TOKENSxFULLxHELD"):
        task = SentenceTask(kind, config.vocabulary, full, held, length)
        yield trial(f"{length}-token entities, {full}+{held}", "sweep.entities", task)
    if kind == "reversal":
        for layers, width, heads in _triples(config, "sweep.shapes", "LAYERSxWIDTHxHEADS"):
            variant = f"layers={layers}, width={width}, heads={heads}"
            yield trial(variant, "sweep.shapes", layers=layers, width=width, heads=heads)


def trials(config: ConfigDict) -> list[Trial]:
    """Raises UserError for sizes that cannot work."""
    chosen, made = set(config.experiments), list[Trial]()
    for experiment in KINDS:
        if chosen & {experiment, "E5"}:
            made += _with_sweeps(config, experiment)
    if "E6" in chosen:
        key, epochs = "in_context.vocabularies", config.in_context.epochs
        for size in config[key]:
            task = SentenceTask("in context", size, size // 4, 0)
            made.append(_trial(config, "E6", f"vocabulary={size}", key, task, epochs=epochs))
    if "E7" in chosen:
        sizes = config.correlated
        for full in sizes.full:
            task = SentenceTask("correlated", sizes.vocabulary, full, sizes.held, length=2)
            variant = f"{full} full triples"
            made.append(_trial(config, "E7", variant, "correlated.full", task, epochs=sizes.epochs))
    return list({trial.name: trial for trial in made}.values())
