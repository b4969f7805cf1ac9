"""What the `probe` keys of a config mean."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.data.reach import CHUNK
from igsm.errors import UserError
from igsm.evaluation.settings import exact_sets, plain_set, table_of_sets
from igsm.probing.memory import problems_per_batch
from igsm.probing.panel import METHODS
from igsm.probing.tasks import Probe, paper_probes
from igsm.runs.config import require_at_least

_COUNTS = (
    *("test_samples", "samples_per_problem", "batch_size", "steps", "rank", "checkpoint_every"),
    *("linear_samples", "max_distance", "per_distance", "search_problems", "patch_pairs"),
)


def named_probes(config: ConfigDict) -> list[Probe]:
    known = paper_probes(config.data.modulus)
    for name in config.probe.names:
        if name not in known:
            raise UserError(f"no probe {name!r} in probe.names; choose from {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(config.probe.names)]


def sharing_samples(probes: Sequence[Probe]) -> list[list[Probe]]:
    kinds = dict.fromkeys((probe.place, probe.pair) for probe in probes)
    return [[probe for probe in probes if (probe.place, probe.pair) == kind] for kind in kinds]


def probed_layers(config: ConfigDict) -> list[int]:
    every = range(1, config.model.layers + 1)
    for layer in config.probe.layers:
        if not isinstance(layer, int) or layer not in every:
            raise UserError(f"no layer {layer!r} in probe.layers; the model has 1 to {len(every)}")
    return sorted(set(config.probe.layers or every))


def probe_sets(config: ConfigDict) -> list[ProblemSet]:
    return table_of_sets(config, config.probe.ops, config.probe.splits)


def layer_sets(config: ConfigDict) -> list[ProblemSet]:
    return exact_sets(config, (config.data.max_op, *config.probe.layer_ops), config.probe.splits)


def mistake_sets(config: ConfigDict) -> list[ProblemSet]:
    reasked = exact_sets(config, config.eval.reask_ops, config.probe.splits, reask=True)
    return [problems for problems in probe_sets(config) if problems.exact_op] + reasked


def patching_sets(config: ConfigDict) -> list[ProblemSet]:
    return [plain_set(config, split) for split in config.probe.splits]


def validate_probe(config: ConfigDict) -> None:
    """Raises UserError for a wrong `probe` key, without touching a device."""
    require_at_least(config, {f"probe.{key}": 1 for key in _COUNTS})
    require_at_least(
        config, {"probe.learning_rate": 0, "probe.weight_decay": 0, "probe.patience": 0}
    )
    if config.probe.layer_method not in METHODS:
        raise UserError(
            f"no probe.layer_method {config.probe.layer_method!r}; choose from {', '.join(METHODS)}"
        )
    if problems_per_batch(config) > CHUNK:
        raise UserError(f"probe.batch_size must be at most {CHUNK} times samples_per_problem")
    if not (named_probes(config) and probed_layers(config) and layer_sets(config)):
        raise UserError("probe.names and probe.splits must each name at least one")
    mistake_sets(config)
