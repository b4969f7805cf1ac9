"""Bounds the number of solution templates from below by counting repeats (Result 1)."""

import math
from typing import Any

import jax
import numpy as np
from scipy import optimize, stats
from tqdm import trange

from igsm.data.feasibility import CHUNK, check_feasible, draw_chunk
from igsm.data.graphs.buckets import template_of
from igsm.data.settings import ProblemSet
from igsm.data.source import Capacity, Source
from igsm.errors import UserError

MAX_COUNT = 10**8  # each takes 8 bytes, and as many again while they are sorted
_CONFIDENCE = 0.95


def fingerprints(
    problems: ProblemSet, count: int, seed: int = 0, capacity: Capacity | None = None
) -> np.ndarray:
    """64 bits for the template of each of the set's first problems."""
    if not 2 <= count <= MAX_COUNT:
        raise UserError(f"the count must be from 2 to {MAX_COUNT:,}, not {count}")
    source = Source.create(problems, seed, capacity=capacity)
    check_feasible(problems, capacity)
    template, found = jax.jit(template_of), np.empty(count, np.uint64)
    for first in trange(0, count, CHUNK, unit_scale=CHUNK, leave=False, disable=None):
        drawn = draw_chunk(source, (first + np.arange(CHUNK)).astype(np.uint32))
        pieces = np.asarray(template(drawn.operations), np.uint64)[:, : count - first]
        # A clash would count as a repeat, and so could only lower the bound.
        weights = np.random.default_rng(0).integers(2**64, size=len(pieces), dtype=np.uint64)
        found[first : first + CHUNK] = weights @ pieces
    return found


def fewest_templates(count: int, repeats: int) -> int:
    """A 95% lower bound on their number, if `repeats` of `count` draws had been drawn before.

    Of all distributions on so many templates the uniform one repeats least, so the bound holds
    for any. Its repeats vary no more than a Poisson count with their mean.
    """
    most = stats.gamma.ppf(_CONFIDENCE, repeats + 1)
    distinct = count - repeats

    def excess(log_templates: float) -> float:
        templates = math.exp(log_templates)
        return count + templates * math.expm1(count * math.log1p(-1 / templates)) - most

    low, high = math.log(distinct + 1), 2 * math.log(count + 1)
    if excess(low) <= 0:
        return distinct
    return int(math.exp(optimize.brentq(excess, low, high)))


def count_templates(problems: ProblemSet, count: int, seed: int = 0) -> dict[str, Any]:
    """A result line whose value is the lower bound."""
    _, times = np.unique(fingerprints(problems, count, seed), return_counts=True)
    repeats = count - len(times)
    line: dict[str, Any] = {
        "metric": "templates at least",
        "set": problems.name,
        "split": problems.split,
    }
    line |= {"max_ip": problems.max_ip, "seed": seed, "value": fewest_templates(count, repeats)}
    return line | {"n": count, "repeats": repeats, "commonest": int(times.max())}
