"""The sets of problems that a run is evaluated on, and the `eval` keys that all tasks share."""

import dataclasses
from collections.abc import Iterable

from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.data.integers.concatenation import MAX_LENGTH
from igsm.data.settings import MAX_IP
from igsm.errors import UserError
from igsm.requirements import require_at_least, require_within
from igsm.runs.limits import require_limits
from igsm.runs.settings import problem_set, require_positions


def plain_set(config: ConfigDict, split: str = "train") -> ProblemSet:
    """The run's training distribution, with whole solutions, and without reask or retries."""
    plain = {"reask": False, "retry_rate": 0.0, "answer_only": False}
    return dataclasses.replace(problem_set(config), split=split, **plain)  # type: ignore[arg-type]


def exact_sets(
    config: ConfigDict, ops: Iterable[int], splits: Iterable[str], reask: bool = False
) -> list[ProblemSet]:
    def exact(op: int, split: str) -> ProblemSet:
        max_ip = (op > config.data.max_op and config.eval.max_ip) or config.data.max_ip
        unweighted = dataclasses.replace(plain_set(config, split), min_op=1, op_weights=())
        sized = dataclasses.replace(unweighted, max_op=op, max_ip=max_ip)
        return dataclasses.replace(sized, exact_op=True, uniform_op=False, reask=reask)

    return [exact(op, split) for split in splits for op in sorted(set(ops))]


def table_of_sets(
    config: ConfigDict, ops: Iterable[int], splits: Iterable[str]
) -> list[ProblemSet]:
    """For each split: the training distribution, its longest problems, and each of `ops`."""
    ops = (config.data.max_op, *ops)
    sets = ([plain_set(config, split), *exact_sets(config, ops, [split])] for split in splits)
    return list(dict.fromkeys(each for of_split in sets for each in of_split))


def usual_sets(config: ConfigDict) -> list[ProblemSet]:
    """Those that `eval.ops` and `eval.splits` name."""
    return table_of_sets(config, config.eval.ops, config.eval.splits)


def validate_eval(config: ConfigDict) -> None:
    """Raises UserError for a wrong `eval` key that all tasks share, without touching a device."""
    require_limits(config, ("eval", "probe", "mesh"))
    counts = {f"eval.{key}": 1 for key in ("problems", "monitor_problems")}
    zeros = dict.fromkeys(("eval.seed", "eval.rows_per_device", "mesh.memory_gib"), 0)
    require_at_least(config, zeros | counts)
    require_within("eval.context", config.eval.context, 2, MAX_LENGTH)
    if config.eval.max_ip:
        require_within("eval.max_ip", config.eval.max_ip, 2, MAX_IP)
    require_positions(config, config.eval.context, "eval.context")
    if not usual_sets(config):
        raise UserError("eval.splits must name at least one")
