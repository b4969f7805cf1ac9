"""`igsm check`: one JSON verdict per output on stdout, and a summary on stderr."""

import collections
import hashlib
import json
import math
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from igsm.checking import Mistake, Verdict, check, parse_problem, read_names
from igsm.checking.problem import DEFAULT_MODULUS
from igsm.checking.readings import Names
from igsm.checking.summary import Summary
from igsm.cli.main import Parser
from igsm.cli.record_files import Record, read_records
from igsm.errors import UserError

_TEXTS = ("problem", "question", "solution", "output", "prompt")
_SHORT = 200  # characters


def main(argv: Sequence[str]) -> int:
    parser = Parser("check")
    add = parser.add_argument
    add("file", metavar="FILE", help="JSON lines (.gz too), a JSON array, Parquet, or - for stdin")
    add("--key", default="output", help="the key of the text to grade (default: %(default)s)")
    add("--by", action="append", default=[], metavar="KEY", help="also sum up for each value")
    add("--names", metavar="FILE", help="categories, for records with no `layers`")
    args = parser.parse_args(argv)

    grader = _Grader(args.key, args.by, read_names(args.names) if args.names else None)
    lines = broken = 0
    with nullcontext(sys.stdin.buffer) if args.file == "-" else open(args.file, "rb") as stream:
        for number, record in read_records(stream, args.file):  # type: ignore[arg-type]
            lines += 1
            try:
                if isinstance(record, UserError):
                    raise record
                for verdict in grader.verdicts(record, number):
                    print(json.dumps(verdict))
            except UserError as error:
                print(f"igsm: line {number}: {error}", file=sys.stderr)
                broken += 1

    if grader.whole.graded:
        print(*grader.summary(), sep="\n", file=sys.stderr)
    if broken:
        raise UserError(f"{broken} of {lines} lines could not be graded")
    if not lines:
        raise UserError("no records to grade; give one JSON object per line")
    if unmet := [key for key in args.by if key not in grader.keys_met]:
        raise UserError(f"no record has the key {unmet[0]!r} of --by")
    return 0


class _Grader:
    def __init__(self, key: str, by: Sequence[str], names: Names | None) -> None:
        self._key, self._by, self._names = key, by, names
        self.whole, self.keys_met = Summary(), set[str]()
        self._groups: dict[str, Summary] = collections.defaultdict(Summary)
        self._doubtful = 0  # records that seem to have lost their modulus

    def verdicts(self, record: Record, line: int) -> list[dict[str, Any]]:
        given = record.get(self._key)
        outputs: list = given if isinstance(given, list) else [given]
        if not outputs or not all(isinstance(each, str) for each in outputs):
            raise UserError(
                f"the record needs the text to grade in `{self._key}`; --key names another key"
            )
        verdicts = [check(record, output, self._names) for output in outputs]
        self._doubtful += record.get("modulus") is None and self._contradicts_itself(record)
        problem = json.dumps([record["problem"], record["question"], record.get("modulus")])
        digest, shown = hashlib.sha256(problem.encode()).digest(), []
        carried = {
            k: v for k, v in record.items() if k not in (*_TEXTS, self._key) and _is_short(v)
        }
        for sample, verdict in enumerate(verdicts):
            own = {"line": line} | ({"sample": sample} if isinstance(given, list) else {})
            own |= verdict.to_json()
            shown.append(own | {key: value for key, value in carried.items() if key not in own})
            self._add(verdict, digest, own | record)
        return shown

    def _add(self, verdict: Verdict, problem: bytes, values: Record) -> None:
        self.whole.add(verdict, problem)
        if self._by:
            self.keys_met.update(values.keys() & self._by)
            group = ", ".join(
                f"{key}={json.dumps(values.get(key), default=str)}" for key in self._by
            )
            self._groups[group].add(verdict, problem)

    def _contradicts_itself(self, record: Record) -> bool:
        record, answer = record | {"cut_off": False}, record.get("answer")
        with suppress(UserError):
            if isinstance(solution := record.get("solution"), str):
                verdict = check(record, solution, self._names)
                is_wrong = verdict.final_answer is not None and not verdict.answer_correct
                if is_wrong or verdict.mistake == Mistake.ARITHMETIC:
                    return True
            return type(answer) is int and answer != parse_problem(record, self._names).answer
        return False

    def summary(self) -> list[str]:
        lines = self.whole.lines()
        for group in sorted(self._groups, key=_in_natural_order):
            lines += ["", group, *(f"  {line}" for line in self._groups[group].lines())]
        if self._doubtful:
            lines.append(
                f"igsm: warning: {self._doubtful} record(s) have no `modulus`, and their own "
                f"`answer` or `solution` disagrees with their problem mod {DEFAULT_MODULUS}, by "
                "which they were graded; if they have another, give it as `modulus`"
            )
        return lines


def _is_short(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return (
        value is None or isinstance(value, int) or (isinstance(value, str) and len(value) <= _SHORT)
    )


def _in_natural_order(text: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
