"""`igsm check`: one JSON verdict per record on stdout, and a summary on stderr."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from igsm.checking import Mistake, Verdict, check
from igsm.cli.main import Parser
from igsm.errors import UserError


def main(argv: Sequence[str]) -> int:
    parser = Parser("check")
    parser.add_argument("file", metavar="FILE", help="JSON lines, or - for standard input")
    parser.add_argument(
        "--key", default="output", help="the key of the text to grade (default: %(default)s)"
    )
    args = parser.parse_args(argv)

    tally = _Tally()
    broken = 0
    with nullcontext(sys.stdin.buffer) if args.file == "-" else open(args.file, "rb") as stream:
        for number, line in enumerate(_lines(stream), 1):
            try:
                verdict = _grade(line, args.key)
            except UserError as error:
                print(f"igsm: line {number}: {error}", file=sys.stderr)
                broken += 1
                continue
            if verdict is not None:
                print(json.dumps({"line": number} | verdict.to_json()))
                tally.add(verdict)

    if tally.graded:
        print(tally.summary(), file=sys.stderr)
    if broken:
        raise UserError(f"{broken} of {broken + tally.graded} lines could not be graded")
    if not tally.graded:
        raise UserError("no records to grade; give one JSON object per line")
    return 0


def _lines(stream: Iterable[bytes]) -> Iterator[bytes]:
    """Lines stay bytes until they are graded, so that a bad byte spoils only its own line."""
    for chunk in stream:
        yield from chunk.splitlines()


def _grade(line: bytes, key: str) -> Verdict | None:
    """None for a blank line."""
    try:
        text = line.decode("utf-8-sig")
        if not text.strip():
            return None
        record = json.loads(text)
    except UnicodeDecodeError:
        raise UserError("not UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise UserError(
            f"not JSON ({error.msg}: column {error.colno}); give one JSON object per line"
        ) from None
    except (ValueError, RecursionError):
        raise UserError("JSON with too long a number, or nested too deeply") from None
    if not isinstance(record, dict):
        raise UserError("not a JSON object; give one object per line")
    if not isinstance(record.get(key), str):
        raise UserError(f"the record needs the text to grade in `{key}`; --key names another key")
    return check(record, record[key])


class _Tally:
    def __init__(self) -> None:
        self.graded = self.correct = self.correct_by_paper = 0
        self.unnecessary_parameters = self.unnecessary_operations = 0
        self.mistakes: Counter[Mistake] = Counter()

    def add(self, verdict: Verdict) -> None:
        self.graded += 1
        self.correct += verdict.correct
        self.correct_by_paper += verdict.correct_by_paper
        self.unnecessary_parameters += verdict.unnecessary_parameters or 0
        self.unnecessary_operations += verdict.unnecessary_operations or 0
        if verdict.mistake:
            self.mistakes[verdict.mistake] += 1

    def summary(self) -> str:
        lines = [
            f"{label}: {count} of {self.graded} ({count / self.graded:.2%})"
            for label, count in (
                ("correct", self.correct),
                ("correct by paper", self.correct_by_paper),
            )
        ]
        if self.correct:
            lines.append(
                "unnecessary per correct solution: "
                f"{self.unnecessary_parameters / self.correct:.3f} parameters, "
                f"{self.unnecessary_operations / self.correct:.3f} operations"
            )
        if self.mistakes:
            counts = ", ".join(f"{kind} {count}" for kind, count in self.mistakes.most_common())
            lines.append(f"first mistakes: {counts}")
        return "\n".join(lines)
