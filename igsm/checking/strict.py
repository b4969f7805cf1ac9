"""Checks a solution's steps for the strict verdict, one sentence at a time."""

import re
from dataclasses import dataclass
from operator import add, mul, sub

from igsm.checking import polynomial
from igsm.checking.polynomial import Polynomial
from igsm.checking.problem import ParsedProblem
from igsm.checking.text import MAX_DIGITS, RETRY_WORDS
from igsm.checking.verdict import Mistake

OPERATORS = {"+": add, "-": sub, "*": mul}

# Numbers that are no residue still parse, so that "4 - 6 = -2" is a slip of arithmetic.
_NUMBER = rf"(?:0|-?[1-9][0-9]{{0,{MAX_DIGITS - 1}}})"
_OPERAND = rf"(?:[a-zA-Z]|{_NUMBER})"
_CLAUSE = re.compile(
    r"(?P<letter>[a-zA-Z]) = (?:"
    rf"(?=[a-zA-Z]|{_NUMBER} . [a-zA-Z])"  # an operation has at least one letter
    rf"(?P<left>{_OPERAND}) (?P<operator>[-+*]) (?P<right>{_OPERAND}) = "
    rf"(?P<left_quoted>{_NUMBER}) (?P<operator_quoted>[-+*]) (?P<right_quoted>{_NUMBER}) = "
    r"|(?P<copied>[a-zA-Z]) = "
    rf")?(?P<result>{_NUMBER})"
)
_PRECEDENCE = list(Mistake)
_RETRY_ENDS = tuple(f" as {word}" for word in RETRY_WORDS)


@dataclass(slots=True)
class Quantity:
    """What a letter or a number stands for."""

    value: int
    inputs: frozenset[str]
    formula: Polynomial


def read_head(sentence: str) -> tuple[str | None, str]:
    """The parameter and the letter of "Define A's B as x; ...", or None and nothing."""
    named, separator, letter = sentence.partition("; ")[0].rpartition(" as ")
    if separator and named.startswith("Define "):
        return named.removeprefix("Define "), letter
    return None, ""


def is_retry(sentence: str) -> bool:
    return sentence.endswith(_RETRY_ENDS) and sentence.startswith("Define ") and ";" not in sentence


class StrictReader:
    """Holds what the steps so far have defined. Of no use after a wrong step."""

    def __init__(self, problem: ParsedProblem) -> None:
        self._problem = problem
        self.letters: dict[str, Quantity] = {}
        self._defined: set[str] = set()
        self.operations = 0
        self.unnecessary_operations = 0

    def read_step(self, sentence: str, name: str, letter: str) -> Mistake | None:
        problem = self._problem
        parameter = problem.parameters.get(name)
        if parameter is None:
            return Mistake.UNKNOWN_PARAMETER
        if not self._defined.issuperset(parameter.inputs):
            return Mistake.NOT_READY
        clauses = read_clauses(sentence, letter)
        if clauses is None:
            return Mistake.MALFORMED

        mistakes: list[Mistake] = []
        for clause in clauses:
            if unbound := self._bind(clause, mistakes):
                return unbound
        result = self.letters[letter]
        if result.inputs != frozenset(parameter.inputs):
            return Mistake.WRONG_INPUTS
        if result.formula != polynomial.from_terms(parameter.terms, problem.modulus):
            return Mistake.WRONG_FORMULA
        if mistakes:
            return min(mistakes, key=_PRECEDENCE.index)

        # Later steps must use the parameter itself, not what it was made from.
        result.inputs, result.formula = frozenset((name,)), {(name,): 1}
        is_necessary = name in problem.needed and name not in self._defined
        self._defined.add(name)
        self.operations += len(clauses)
        self.unnecessary_operations += max(0, len(clauses) - parameter.operations * is_necessary)
        return None

    def _bind(self, clause: re.Match[str], mistakes: list[Mistake]) -> Mistake | None:
        """Gives a clause's letter its meaning, or says why not. Lesser mistakes are collected."""
        letter, left, operator, right, *quoted, copied, result = clause.groups()
        if letter in self.letters:
            return Mistake.LETTER_REUSED
        value, modulus = int(result), self._problem.modulus
        if operator:
            a, b = self._operand(left, mistakes), self._operand(right, mistakes)
            if a is None or b is None:
                return Mistake.UNKNOWN_LETTER
            if quoted != [str(a.value), operator, str(b.value)]:
                mistakes.append(Mistake.MISQUOTED_VALUE)
            elif OPERATORS[operator](a.value, b.value) % modulus != value:
                mistakes.append(Mistake.ARITHMETIC)
            formula = polynomial.combine(a.formula, operator, b.formula, modulus)
            self.letters[letter] = Quantity(value, a.inputs | b.inputs, formula)
        else:
            source = self._operand(copied or result, mistakes)
            if source is None:
                return Mistake.UNKNOWN_LETTER
            if source.value != value:
                mistakes.append(Mistake.MISQUOTED_VALUE)
            self.letters[letter] = Quantity(value, source.inputs, source.formula)
        return None

    def _operand(self, written: str, mistakes: list[Mistake]) -> Quantity | None:
        if written.isalpha():
            return self.letters.get(written)
        number = int(written)
        if not 0 <= number < self._problem.modulus:
            mistakes.append(Mistake.WRONG_FORMULA)
        return Quantity(number, frozenset(), {(): number} if number else {})


def read_clauses(sentence: str, letter: str) -> list[re.Match[str]] | None:
    """What follows the head, or None if it is not of the form "t = ...; so x = ..."."""
    texts = sentence.split("; ")[1:]
    if len(letter) != 1 or not texts or not texts[-1].startswith(f"so {letter} "):
        return None
    texts[-1] = texts[-1].removeprefix("so ")
    clauses = [clause for text in texts if (clause := _CLAUSE.fullmatch(text))]
    return clauses if len(clauses) == len(texts) else None
