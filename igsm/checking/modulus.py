"""Detects records with no `modulus` whose numbers point to a smaller one than the default."""

import re
from contextlib import suppress

from igsm.checking import fields
from igsm.checking.fields import DEFAULT_MODULUS, Record
from igsm.checking.text import MAX_DIGITS
from igsm.errors import UserError

_CONSTANT = re.compile(rf" equals ([0-9]{{1,{MAX_DIGITS}}})")


class DefaultModulusTest:
    """The generator draws a problem's numbers evenly, so many of them come near the modulus.

    `false_alarms` is the chance of refusing problems that are mod 23.
    """

    def __init__(self, false_alarms: float) -> None:
        self._false_alarms = false_alarms
        self._problems: set[str] = set()
        self._count = self._largest = 0

    @property
    def is_open(self) -> bool:
        """Whether some records need the default, and do not yet bear it out."""
        return self._count > 0 and self._largest < DEFAULT_MODULUS - 1

    def add(self, record: Record) -> None:
        if self._count and not self.is_open:
            return
        with suppress(UserError):  # grading reports it
            if fields.stated_modulus(record) is not None:
                return
            problem, _ = fields.problem_and_question(record)
            numbers = [int(number) for number in _CONSTANT.findall(problem)]
            self._count += len(numbers) * (problem not in self._problems)
            self._problems.add(problem)
            answer = fields.as_integer(record.get("answer")) or 0
            self._largest = max(self._largest, answer, *numbers)

    def require_plausible(self) -> None:
        least = max(2, self._largest + 1)
        if self.is_open and (least / DEFAULT_MODULUS) ** self._count < self._false_alarms:
            raise UserError(
                f"the records have no `modulus`, and none of their {self._count} numbers is above "
                f"{self._largest}, so it may be {least} and not the default {DEFAULT_MODULUS}; "
                "give them their `modulus`, or use --modulus"
            )
