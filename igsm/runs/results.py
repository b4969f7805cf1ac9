"""Result lines, and files of them."""

import json
from collections.abc import Iterable
from typing import Any

from etils import epath

from igsm.checking import Verdict, parse_problem
from igsm.errors import UserError
from igsm.runs.files import read_whole, write_atomically

Line = dict[str, Any]
# Of a stored output.
VERDICTS = ("correct", "correct_by_paper", "answer_correct")
SIZES = ("op", "height", "steps", "distractors")


def read_lines(path: epath.Path) -> list[Line]:
    """The file's JSON lines, or none if it does not exist."""
    return read_whole(path, lambda content: parse_lines(content, path)) if path.exists() else []


def parse_lines(content: bytes, path: epath.Path) -> list[Line]:
    try:
        return [json.loads(line) for line in content.splitlines() if line.strip()]
    except ValueError as error:
        raise UserError(f"{path} has a line that is not JSON; remove that line") from error


def where(lines: Iterable[Line], **wanted: object) -> list[Line]:
    return [line for line in lines if wanted.items() <= line.items()]


def with_verdict(record: Line, verdict: Verdict) -> Line:
    """A solved problem as it is stored in `outputs/`, so that a report grades nothing again."""
    where_wrong = {"sentence": verdict.sentence, "sentence_text": verdict.sentence_text}
    graded = {key: getattr(verdict, key) for key in VERDICTS}
    graded |= {"mistake": verdict.mistake and verdict.mistake.value, **where_wrong}
    problem = parse_problem(record)
    sizes = {"height": problem.height, "steps": len(problem.needed)}
    return (
        record
        | {"op": record.get("op", problem.op)}
        | graded
        | sizes
        | {"distractors": problem.distractors}
    )


def encode_lines(lines: Iterable[Line]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def write_lines(path: epath.Path, lines: list[Line]) -> None:
    write_atomically(path, encode_lines(lines))
