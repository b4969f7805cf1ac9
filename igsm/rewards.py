"""Rewards for reinforcement learning, as TRL and verl call them. Each is 1.0 or 0.0."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from igsm.checking import Verdict, check
from igsm.errors import UserError

__all__ = ["answer_reward", "compute_score", "shortest_reward", "strict_reward"]

Completion = str | Sequence[Mapping[str, Any]]  # text, or a chat's messages

_KINDS: dict[str, Callable[[Verdict], bool]] = {
    "answer": lambda verdict: verdict.answer_correct,
    "strict": lambda verdict: verdict.correct,
    "shortest": lambda verdict: verdict.correct and not verdict.unnecessary_operations,
}
_COLUMNS = ("problem", "question", "layers", "modulus", "solution", "answer")


def answer_reward(
    prompts: Any = None, completions: Sequence[Completion] = (), **columns: Any
) -> list[float]:
    """For TRL: the final answer is right. The dataset's columns are those of `igsm generate`."""
    return _rewards("answer", completions, columns)


def strict_reward(
    prompts: Any = None, completions: Sequence[Completion] = (), **columns: Any
) -> list[float]:
    """For TRL: the strict verdict."""
    return _rewards("strict", completions, columns)


def shortest_reward(
    prompts: Any = None, completions: Sequence[Completion] = (), **columns: Any
) -> list[float]:
    """For TRL: strictly correct, with no unnecessary operation."""
    return _rewards("shortest", completions, columns)


def compute_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    kind: str = "answer",
    **_: Any,
) -> float:
    """For verl. The record is `ground_truth`, as a dict or as JSON, or else `extra_info`."""
    if isinstance(ground_truth, str) and ground_truth.lstrip().startswith("{"):
        ground_truth = json.loads(ground_truth)
    record = ground_truth if isinstance(ground_truth, Mapping) else extra_info
    if not record or "problem" not in record:
        raise UserError("give the problem's record as `ground_truth`, or in `extra_info`")
    return _reward(kind, record, solution_str)


def _rewards(
    kind: str, completions: Sequence[Completion], columns: Mapping[str, Any]
) -> list[float]:
    if "problem" not in columns or "question" not in columns:
        raise UserError("the dataset needs the columns `problem` and `question` of `igsm generate`")
    keys = [key for key in _COLUMNS if key in columns]
    rows = zip(completions, *(columns[key] for key in keys), strict=True)
    return [_reward(kind, dict(zip(keys, row, strict=True)), _text(each)) for each, *row in rows]


def _text(completion: Completion) -> str:
    if isinstance(completion, str):
        return completion
    content = (completion[-1].get("content") if completion else "") or ""
    return content if isinstance(content, str) else "".join(x.get("text", "") for x in content)


def _reward(kind: str, record: Mapping[str, Any], output: str) -> float:
    if kind not in _KINDS:
        raise UserError(f"a reward's kind is one of {', '.join(_KINDS)}, not {kind!r}")
    record = {key: record.get(key) for key in _COLUMNS}
    if isinstance(layers := record["layers"], Mapping):  # pandas makes arrays of lists
        record["layers"] = {name: list(own) for name, own in layers.items() if own is not None}
    return float(_KINDS[kind](check(record, output)))
