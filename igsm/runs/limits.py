"""The largest numbers that a config may hold. Past them, even a refusal could take all memory."""

from collections.abc import Collection

from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs.config import flatten

_ANY_COUNT, _FLOAT32 = 2**63 - 1, 3e38
_MOST = {
    **dict.fromkeys(
        ("model.layers", "sweep.layers", "eval.beams", "eval.samples", "probe.max_distance"), 2**12
    ),
    **dict.fromkeys(("model.heads", "model.kv_heads", "model.head_dim", "probe.rank"), 2**14),
    **dict.fromkeys(("data.context", "probe.samples_per_problem"), 2**15),
    **dict.fromkeys(("model.mlp_dim", "model.max_positions", "train.batch_size"), 2**22),
    **dict.fromkeys(("model.init_std", "model.embedding_std"), 1_000),
    **dict.fromkeys(("eval.problems", "eval.monitor_problems", "probe.test_samples"), 2**32),
    **dict.fromkeys(
        ("probe.linear_samples", "probe.head_problems", "probe.search_problems"), 2**32
    ),
    "probe.steps": 2**31 - 1,
    "mesh.memory_gib": 2**30,
}
_UNBOUNDED = ("seed", "eval.seed")  # which are hashed


def require_limits(
    config: ConfigDict, groups: Collection[str] | None = None, any_count: int = _ANY_COUNT
) -> None:
    """Raises UserError for a number, in these groups or in any, that is too large or not finite."""
    for key, values in flatten(config).items():
        if key in _UNBOUNDED or (groups and key.partition(".")[0] not in groups):
            continue
        for value in values if isinstance(values, tuple | list) else (values,):
            most = _MOST.get(key, any_count if isinstance(value, int) else _FLOAT32)
            if isinstance(value, int | float) and not abs(value) <= most:
                raise UserError(f"{key} must be finite and at most {most:,}, not {_short(value)}")


def _short(value: float) -> str:
    return (
        f"a number of {len(str(value))} digits"
        if value > 1e300 and isinstance(value, int)
        else f"{value:.12g}"
    )
