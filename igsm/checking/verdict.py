"""What the checker says about one solution."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Mistake(StrEnum):
    """Within one sentence, the first of these that applies is the one reported."""

    UNKNOWN_PARAMETER = "unknown parameter"
    NOT_READY = "not ready"  # one of the parameter's true inputs is not yet defined
    MALFORMED = "malformed"
    LETTER_REUSED = "letter reused"
    UNKNOWN_LETTER = "unknown letter"
    WRONG_INPUTS = "wrong inputs"
    WRONG_FORMULA = "wrong formula"
    MISQUOTED_VALUE = "misquoted value"
    ARITHMETIC = "arithmetic"
    # These concern the whole of a solution whose every sentence is right.
    CUT_OFF = "cut off"
    STOPS_EARLY = "stops early"
    RUNS_ON = "runs on"  # the question is defined, but not by the last step
    WRONG_ANSWER = "wrong answer"
    # Only in a plan, which must be the needed parameters and no more.
    NOT_NEEDED = "not needed"
    REPEATED = "repeated"


PLAN_ONLY = (Mistake.NOT_NEEDED, Mistake.REPEATED)
# A mistake and the index of its sentence. One past the end is the answer line, or nothing.
Fault = tuple[Mistake, int]


@dataclass(frozen=True)
class Verdict:
    correct: bool
    correct_by_paper: bool
    # Both None when wrong.
    unnecessary_parameters: int | None = None
    unnecessary_operations: int | None = None
    # The first mistake; all None when correct.
    mistake: Mistake | None = None
    sentence: int | None = None  # counted from 1, retry sentences included
    sentence_text: str | None = None  # empty where the sentence is missing
    parameter: str | None = None  # as written there, so not a real one if that is the mistake
    # The parameter of each right step before the first mistake; twice, if defined twice.
    steps: tuple[str, ...] = ()
    unnecessary: tuple[str, ...] = ()  # those that the question does not need, once each
    # Whatever the form of the working. A plan has no answer but itself.
    answer_correct: bool = False
    final_answer: int | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "mistake": self.mistake and self.mistake.value,
            "steps": list(self.steps),
            "unnecessary": list(self.unnecessary),
        }
