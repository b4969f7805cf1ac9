"""Grades solutions from their text alone. Needs only the standard library."""

from igsm.checking.grade import check
from igsm.checking.layers import infer_layers
from igsm.checking.problem import Kind, Parameter, ParsedProblem, parse_problem
from igsm.checking.verdict import Mistake, Verdict

__all__ = [
    "Kind",
    "Mistake",
    "Parameter",
    "ParsedProblem",
    "Verdict",
    "check",
    "infer_layers",
    "parse_problem",
]
