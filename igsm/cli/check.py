"""`igsm check`: one JSON verdict per output on stdout, and a summary on stderr."""

import collections
import hashlib
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from igsm.checking import Verdict, fields, read_names
from igsm.checking.layers import Names
from igsm.checking.modulus import DefaultModulusTest
from igsm.checking.records import grade_record
from igsm.checking.summary import Summary
from igsm.checking.text import excerpt
from igsm.cli.main import Parser
from igsm.cli.record_files import TOKEN_IDS, Record, is_token_ids, read_records
from igsm.errors import UserError

Line = tuple[int, Record | UserError]

_TEXTS = ("problem", "question", "solution", "output", "prompt", "text")
_SHORT = 200  # characters
_FALSE_ALARMS, _MOST_HELD_BACK = 1e-6, 1000


def main(argv: Sequence[str]) -> int:
    parser = Parser("check")
    add = parser.add_argument
    add("file", metavar="FILE", help="JSON lines (.gz too), JSON, Parquet, or - for stdin")
    add("--key", default="output", help="the key of the text to grade (default: %(default)s)")
    add("--by", action="append", default=[], metavar="KEY", help="also sum up for each value")
    add("--names", metavar="FILE", help="categories, for records with no `layers`")
    add("--modulus", type=int, help=f"for records with none (default: {fields.DEFAULT_MODULUS})")
    args = parser.parse_args(argv)

    modulus = fields.stated_modulus({"modulus": args.modulus})
    grader = _Grader(args.key, args.by, read_names(args.names) if args.names else None, modulus)
    lines = broken = 0
    # They wait for a line that is graded, so that a file of the wrong shape gets one message.
    errors: list[str] = []
    with nullcontext(sys.stdin.buffer) if args.file == "-" else open(args.file, "rb") as stream:
        records = read_records(stream, args.file)  # type: ignore[arg-type]
        records = ((number, _with_problem(record, args.key)) for number, record in records)
        for number, record in records if modulus else _with_default_modulus(records):
            lines += 1
            try:
                if isinstance(record, UserError):
                    raise record
                for verdict in grader.verdicts(record, number):
                    print(json.dumps(verdict))
            except UserError as error:
                errors.append(f"line {number}: {error}")
                broken += 1
            if errors and grader.whole.graded:
                print(*(f"igsm: {error}" for error in errors), sep="\n", file=sys.stderr)
                errors.clear()

    if not lines:
        raise UserError("no records to grade; give one JSON object per line")
    if errors:
        raise UserError(errors[0] + f" (none of the {lines} lines could be graded)" * (lines > 1))
    print(*grader.summary(), sep="\n", file=sys.stderr)
    if broken:
        raise UserError(f"{broken} of {lines} lines could not be graded")
    if unmet := [key for key in args.by if key not in grader.keys_met]:
        raise UserError(f"no record has the key {unmet[0]!r} of --by")
    return 0


def _with_problem(record: Record | UserError, key: str) -> Record | UserError:
    """A whole decoded sequence starts with its own problem."""
    if isinstance(record, UserError) or fields.problem_texts(record):
        return record
    posed = {"problem": record.get(key)}
    return record | posed if fields.is_igsm(posed) else record


def _with_default_modulus(lines: Iterable[Line]) -> Iterator[Line]:
    """Holds lines back while their numbers leave it in doubt, so that none is graded wrongly."""
    test, held = DefaultModulusTest(_FALSE_ALARMS), []
    for number, record in lines:
        held.append((number, record))
        if not isinstance(record, UserError):
            test.add(record)
        if not test.is_open or len(held) == _MOST_HELD_BACK:
            test.require_plausible()
            yield from held
            held.clear()
    test.require_plausible()
    yield from held


def _outputs(record: Record, key: str) -> tuple[list[str], bool]:
    """The texts to grade, and whether the record lists them."""
    given = record.get(key)
    is_list = isinstance(given, list) and bool(given) and not _is_chat(given)
    listed: Any = given if is_list else [given]
    outputs = [fields.assistant_texts(each)[-1] if _is_chat(each) else each for each in listed]
    if all(isinstance(each, str) for each in outputs):
        return outputs, is_list
    if is_token_ids(given) or is_token_ids(outputs[0]):
        raise UserError(f"`{key}` holds {TOKEN_IDS}")
    if not fields.is_igsm(record) and (ids := [x for x in record if is_token_ids(record[x])]):
        raise UserError(f"`{ids[0]}` holds {TOKEN_IDS}")
    raise UserError(
        f"the record needs the text to grade in `{key}`; --key names another of its keys, "
        f"{excerpt(list(record))}"
    )


def _is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(x, dict) and "role" in x for x in value)
    )


class _Grader:
    def __init__(
        self, key: str, by: Sequence[str], names: Names | None, modulus: int | None
    ) -> None:
        self._key, self._by, self._names, self._modulus = key, by, names, modulus
        self.whole, self.keys_met = Summary(), set[str]()
        self._groups: dict[str, Summary] = collections.defaultdict(Summary)

    def verdicts(self, record: Record, line: int) -> list[dict[str, Any]]:
        outputs, is_list = _outputs(record, self._key)
        if self._modulus:
            if (stated := fields.stated_modulus(record)) not in (None, self._modulus):
                raise UserError(
                    f"the record's `modulus` is {stated}, and --modulus is {self._modulus}; "
                    "leave out the one that is wrong"
                )
            record = record | {"modulus": self._modulus}
        verdicts, problem, answer = grade_record(record, outputs, self._names, self._key)
        posed = json.dumps([*fields.problem_and_question(record), problem.modulus, answer])
        digest, shown = hashlib.sha256(posed.encode()).digest(), []
        carried = {
            k: v for k, v in record.items() if k not in (*_TEXTS, self._key) and _is_short(v)
        }
        for sample, verdict in enumerate(verdicts):
            result = {"line": line} | ({"sample": sample} if is_list else {})
            result |= verdict.to_json()
            shown.append(
                result | {key: value for key, value in carried.items() if key not in result}
            )
            self._add(verdict, digest, answer, result | record)
        return shown

    def _add(self, verdict: Verdict, problem: bytes, answer: int | None, values: Record) -> None:
        self.whole.add(verdict, problem, answer)
        if self._by:
            self.keys_met.update(values.keys() & self._by)
            group = ", ".join(
                f"{key}={json.dumps(values.get(key), default=str)}" for key in self._by
            )
            self._groups[group].add(verdict, problem, answer)

    def summary(self) -> list[str]:
        lines = self.whole.lines()
        for group in sorted(self._groups, key=_in_natural_order):
            lines += ["", group, *(f"  {line}" for line in self._groups[group].lines())]
        return lines


def _is_short(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return (
        value is None or isinstance(value, int) or (isinstance(value, str) and len(value) <= _SHORT)
    )


def _in_natural_order(text: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
