"""Picks a few of a model's solutions for the report, and marks each one's first mistake."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from igsm.checking import parse_problem
from igsm.checking.output import read_output
from igsm.checking.text import tidy
from igsm.errors import UserError
from igsm.report.models import Model
from igsm.runs.results import Line

_SEARCHED = 256


class Sample(NamedTuple):
    line: Line  # the accuracy that it counts towards
    index: int  # type: ignore[assignment]
    problem: str
    reference: str
    mistake: str  # empty if it is correct
    before: str
    marked: str  # empty also where the mistake is a missing sentence
    after: str

    @property
    def output(self) -> str:
        return self.before + self.marked + self.after


def sample(line: Line, record: dict[str, Any]) -> Sample:
    text, sentence = tidy(record["output"]), record["sentence"]
    parts = [record["problem"], record["question"]]
    problem = " ".join(reversed(parts) if record.get("format") == "qp" else parts)
    shown = (line, record["index"], problem, record["solution"])
    if sentence is None:
        return Sample(*shown, "", text, "", "")
    # By its place, since the same sentence may also stand earlier, where it was right.
    parsed = parse_problem(record)
    written = read_output(text, parsed.parameters, parsed.is_plan)
    text = written.text  # without the thoughts and markers, which have no sentence numbers
    start = sum(len(sentence) + 2 for sentence in written.sentences[: sentence - 1])
    if sentence > len(written.sentences):
        start = len(text) - len(written.closing)
    end = start + len(record["sentence_text"] or "")
    mistake = f"{record['mistake']} at sentence {sentence}"
    return Sample(*shown, mistake, text[:start], text[start:end], text[end:])


def samples(model: Model) -> Iterator[Sample]:
    """The first right and the first wrong solution: at the longest `op` trained on, and tested."""
    lines = [line for line in model.latest("accuracy") if "op" in line]
    lines.sort(key=lambda line: (line["split"] != "test", line["decoder"] != "greedy"))
    longest = max((line["op"] for line in lines), default=0)
    for op in dict.fromkeys([model.run.config.data.max_op, longest]):
        if line := next((line for line in lines if line["op"] == op), None):
            yield from _right_and_wrong(model, line)


def _right_and_wrong(model: Model, line: Line) -> list[Sample]:
    found: dict[bool, Sample] = {}
    try:
        for record in itertools.islice(model.outputs(line), _SEARCHED):
            each = sample(line, record)
            found.setdefault(bool(each.mistake), each)
            if len(found) == 2:
                break
    except (UserError, ValueError, KeyError):  # the rest of the file is damaged
        pass
    return [found[is_wrong] for is_wrong in sorted(found)]
