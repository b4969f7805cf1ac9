"""Formulas in a normal form, so that two ways of writing one formula compare equal.

Parameters are free variables, and coefficients are residues. No parameter's formula has a degree
above two, so nothing higher is expanded: that keeps repeated squaring from blowing up.
"""

from collections.abc import Iterable

from igsm.checking.problem import Term

MAX_DEGREE = 2

# Sorted factors -> a coefficient other than 0. None stands for any formula of too high a degree.
Polynomial = dict[tuple[str, ...], int] | None


def from_terms(terms: Iterable[Term], modulus: int) -> Polynomial:
    total: dict[tuple[str, ...], int] = {}
    for coefficient, factors in terms:
        if len(factors) > 1:
            factors = tuple(sorted(factors))
        if residue := (total.pop(factors, 0) + coefficient) % modulus:
            total[factors] = residue
    return total


def combine(left: Polynomial, operator: str, right: Polynomial, modulus: int) -> Polynomial:
    if left is None or right is None:
        return None
    if operator == "*":
        if max(map(len, left), default=0) + max(map(len, right), default=0) > MAX_DEGREE:
            return None
        products = [(a * b, x + y) for x, a in left.items() for y, b in right.items()]
        return from_terms(products, modulus)
    total = left.copy()
    sign = 1 if operator == "+" else -1
    for factors, coefficient in right.items():
        if residue := (total.pop(factors, 0) + sign * coefficient) % modulus:
            total[factors] = residue
    return total
