"""Rewards for reinforcement learning, as TRL and verl call them.

Each is from 0.0 to 1.0, or None for a row of another task.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from igsm.checking.fields import PROBLEM_KEYS, Record, assistant_texts, is_igsm
from igsm.checking.grade import is_padded
from igsm.checking.modulus import DefaultModulusTest
from igsm.checking.records import grade_record
from igsm.errors import UserError

__all__ = ["answer_reward", "compute_score", "progress_reward", "shortest_reward", "strict_reward"]

Completion = str | Sequence[Mapping[str, Any]]  # text, or a chat's messages

_KINDS = ("answer", "strict", "shortest", "progress")
_COLUMNS = (*PROBLEM_KEYS, "layers", "modulus", "solution", "answer", "cut_off")
_FALSE_ALARMS = 1e-12  # for each batch, and a run has very many


def answer_reward(
    prompts: Any = None, completions: Sequence[Completion] = (), **columns: Any
) -> list[float | None]:
    """For TRL: the final answer is right. The dataset's columns are those of `igsm generate`."""
    return _rewards("answer", completions, columns)


def strict_reward(
    prompts: Any = None, completions: Sequence[Completion] = (), **columns: Any
) -> list[float | None]:
    """For TRL: the strict verdict."""
    return _rewards("strict", completions, columns)


def shortest_reward(
    prompts: Any = None, completions: Sequence[Completion] = (), **columns: Any
) -> list[float | None]:
    """For TRL: the strict verdict, with no unnecessary operation, retry or other padding."""
    return _rewards("shortest", completions, columns)


def progress_reward(
    prompts: Any = None, completions: Sequence[Completion] = (), **columns: Any
) -> list[float | None]:
    """For TRL: the share of the needed steps that are right before the first mistake."""
    return _rewards("progress", completions, columns)


def compute_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    kind: str = "answer",
    **_: Any,
) -> float | None:
    """For verl. The record is `ground_truth`, as a dict or as JSON, with `extra_info` added."""
    if kind not in _KINDS:
        raise UserError(f"a reward's kind is one of {', '.join(_KINDS)}, not {kind!r}")
    if isinstance(ground_truth, str) and ground_truth.lstrip().startswith("{"):
        with suppress(ValueError):  # another task's answer may be a set
            ground_truth = json.loads(ground_truth)
    truth = ground_truth if isinstance(ground_truth, Mapping) else {"answer": ground_truth}
    extra = extra_info or {}
    record = {key: extra.get(key) if truth.get(key) is None else truth[key] for key in _COLUMNS}
    record["cut_off"] = extra.get("cut_off") or record["cut_off"]
    reward = _reward(kind, record, solution_str)
    if reward is None and (not data_source or "igsm" in str(data_source).lower()):
        raise UserError("give the problem's record as `ground_truth`, or in `extra_info`")
    return reward


def _rewards(
    kind: str, completions: Sequence[Completion], columns: Mapping[str, Any]
) -> list[float | None]:
    if not columns.keys() & PROBLEM_KEYS:
        raise UserError("the dataset needs the columns `problem` and `question` of `igsm generate`")
    keys = [key for key in _COLUMNS if key in columns]
    rows = zip(*(columns[key] for key in keys), strict=True)
    records = [dict(zip(keys, row, strict=True)) for row in rows]
    default_modulus = DefaultModulusTest(_FALSE_ALARMS)
    for record in filter(is_igsm, records):
        default_modulus.add(record)
    default_modulus.require_plausible()
    return [_reward(kind, *each) for each in zip(records, completions, strict=True)]


def _reward(kind: str, record: Record, completion: Completion) -> float | None:
    if not is_igsm(record):
        return None
    if isinstance(layers := record.get("layers"), Mapping):  # pandas makes arrays of lists
        record = {**record, "layers": {k: list(v) for k, v in layers.items() if v is not None}}
    *earlier, output = [completion] if isinstance(completion, str) else assistant_texts(completion)
    (verdict,), problem, _ = grade_record(record, [output])
    if kind == "answer":
        return float(verdict.answer_correct)
    if kind == "progress":
        return len(problem.needed.intersection(verdict.steps)) / len(problem.needed)
    if kind == "strict" or not verdict.correct:
        return float(verdict.correct)
    is_longer = verdict.unnecessary_operations or "".join(earlier).strip()
    return float(not (is_longer or is_padded(problem, output)))
