"""The two kinds of problem: the paper's, with whole solutions, and planning alone."""

from typing import NamedTuple

from igsm.language.phrases import Phrase


class ProblemKind(NamedTuple):
    has_numbers: bool  # a solution computes values, and ends in an answer
    has_markers: bool  # round the prompt. Without them, the question is its last token.
    question_form: str  # as a user would type it
    step_opening: str  # the text that starts a step, with {} for the parameter
    end_of_prompt: str  # how the text of the prompt's last token ends

    @property
    def is_plan(self) -> bool:
        """A sentence only lists parameters, and a step only names one."""
        return not self.has_numbers


WHOLE_SOLUTIONS = ProblemKind(
    has_numbers=True,
    has_markers=True,
    question_form="How many B does A have?",
    step_opening=f"{Phrase.DEFINE} {{}}{Phrase.AS} a",
    end_of_prompt=Phrase.SOLUTION,
)
PLANNING = ProblemKind(
    has_numbers=False,
    has_markers=False,
    question_form="What does A's B need?",
    step_opening=" {}.",
    end_of_prompt=" need?",
)
