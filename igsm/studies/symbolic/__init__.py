"""Emergent symbolic mechanisms (arXiv 2502.20332), on a pretrained model."""

import functools
import logging
from collections.abc import Callable

from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.requirements import require_among, require_at_least
from igsm.runs.config import flatten
from igsm.studies.directory import Outcome, Study, line
from igsm.studies.symbolic import behaviour, functions, representations
from igsm.studies.symbolic.mediation import KINDS, SHIFTED, Heads, layers_by_position, score_heads
from igsm.studies.symbolic.pretrained import PretrainedModel
from igsm.studies.symbolic.sections import report, summary
from igsm.studies.symbolic.tasks import Identity, LetterStrings, PromptTask, Words

__all__ = ["report", "run", "validate"]

logger = logging.getLogger(__name__)

# These study the heads that mediation finds.
_ANALYSES = {
    "attention": representations.attention,
    "similarity": representations.similarity,
    "ablation": functions.ablation,
    "prefix": functions.prefix_matching,
    "vectors": functions.function_vectors,
    "decoder": representations.decoder,
    "errors": representations.errors,
}
_ANALOGIES: dict[str, Callable[..., PromptTask]] = {"letters": LetterStrings, "words": Words}
_NO_COUNTS = ("experiments", "model", "dtype", "seed", "mediation.level")


def validate(config: ConfigDict) -> None:
    choices = ("accuracy", "mediation", "layers", *_ANALYSES, *_ANALOGIES)
    require_among(config, "experiments", choices)
    require_among(config, "dtype", ("float32", "bfloat16"))
    counts = {key: 1 for key in flatten(config) if key not in _NO_COUNTS}
    require_at_least(config, counts | {"seed": 0, "decoder.prompts": 5, "prefix.tokens": 2})
    if not 0 < config.mediation.level < 1:
        raise UserError(f"mediation.level must be between 0 and 1, not {config.mediation.level}")
    if not 0 < len(config.mediation.shots) == len(config.mediation.pairs):
        raise UserError("give at least one of mediation.shots, and as many mediation.pairs")


def _analyse(study: Study, pretrained: PretrainedModel, name: str) -> Outcome:
    settings = study.config.mediation
    found = {kind: study.arrays(f"shots={settings.shots[0]}, {kind}") for kind in KINDS}
    kinds = {kind: Heads.of(each, settings.substitutes) for kind, each in found.items() if each}
    if not kinds:
        return [line("not measured", name, None, 0)], {}
    return _ANALYSES[name](pretrained, Identity(pretrained.lexicon, settings.shots[0]), kinds)


def _measurements(study: Study, pretrained: PretrainedModel) -> dict[str, Callable[[], Outcome]]:
    config, partial, chosen = study.config, functools.partial, set(study.config.experiments)
    measurements: dict[str, Callable[[], Outcome]] = {}
    if "accuracy" in chosen:
        for shots in config.accuracy.shots:
            measurements[f"shots={shots}, accuracy"] = partial(
                behaviour.accuracy, pretrained, shots
            )
    sizes = list(zip(config.mediation.shots, config.mediation.pairs, strict=True))
    for shots, pairs in sizes if "mediation" in chosen else sizes[: bool(chosen & set(_ANALYSES))]:
        name, identity = f"shots={shots}", Identity(pretrained.lexicon, shots)
        for kind in (*KINDS, SHIFTED) if "mediation" in chosen else KINDS:
            measurements[f"{name}, {kind}"] = partial(
                score_heads, pretrained, identity, name, kind, pairs
            )
    if "layers" in chosen:
        identity = Identity(pretrained.lexicon, config.mediation.shots[0])
        measurements["layers"] = partial(layers_by_position, pretrained, identity)
    measurements |= {
        name: partial(_analyse, study, pretrained, name) for name in _ANALYSES if name in chosen
    }
    for name in (name for name in _ANALOGIES if name in chosen):
        task, pairs = _ANALOGIES[name](pretrained.lexicon), config.analogies.pairs
        measurements[f"{name}, accuracy"] = partial(
            behaviour.analogy_accuracy, pretrained, task, name
        )
        for kind in KINDS:
            measurements[f"{name}, {kind}"] = partial(
                score_heads, pretrained, task, name, kind, pairs
            )
    return measurements


def run(study: Study) -> None:
    # Before the directory is claimed, so that a mistyped name does not become its config.
    study.check_directory()
    pretrained = PretrainedModel.load(study.config)
    logger.info(
        "%s: %s parameters", study.config.model, f"{pretrained.model.config.parameters():,}"
    )
    study.run(_measurements(study, pretrained))
    logger.info("%s", "\n\n".join(table.text() for table in summary(study)))
