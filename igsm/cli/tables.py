"""A problem and its verdict, as plain text."""

import textwrap
from typing import Any

from igsm.checking import check, parse_problem


def worked_problem(record: dict[str, Any]) -> str:
    """A problem with a model's `output`, and the verdict on it."""
    verdict = check(record, record["output"])
    judged = f"correct, with {verdict.unnecessary_parameters} unnecessary parameter(s)"
    if not verdict.correct:
        judged = f"wrong: {verdict.mistake} at sentence {verdict.sentence}"
        judged += f" ({verdict.parameter})" if verdict.parameter else ""
    if not parse_problem(record).is_plan:
        judged += f"; arithmetic is mod {record['modulus']}"
    elif verdict.correct:
        judged = "correct"
    parts = {
        "Problem": f"{record['problem']} {record['question']}",
        "Model": record["output"],
        "Verdict": judged,
    }
    indent = " " * 9
    return "\n".join(
        textwrap.fill(f"{name + ':':<9}{text}", 100, subsequent_indent=indent)
        for name, text in parts.items()
    )
