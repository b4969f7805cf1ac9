"""Planning at several lengths of training: the lead of depth, and longer problems."""

import numpy as np
from etils import epath

from igsm.figures.tables import grouped
from igsm.report.budgets import shared_budgets, weights_at
from igsm.runs.results import Line, where
from results_page import tables
from results_page.lines import DEEP, SHALLOW, by_distractors, by_set, of_pair, read, verdicts

TRAINING_SET = "op<=12"


def rungs(lines: list[Line]) -> dict[int, list[Line]]:
    return {steps: own for (steps,), own in sorted(grouped(lines, "step").items())}


def by_flops(lines: list[Line], shape: str) -> dict[int, np.ndarray]:
    """The verdicts of each length, the shortest first."""
    found = {}
    for own in rungs(where(lines, shape=shape)).values():
        right = where(own, metric="accuracy", set=TRAINING_SET, split="test")
        found[where(own, metric="loss")[0]["flops"]] = verdicts(right)
    return found


def at_flops(side: dict[int, np.ndarray], budget: int) -> np.ndarray:
    flops = list(side)
    return np.sum([x * side[flops[at]] for at, x in weights_at(budget, flops).items()], axis=0)


def print_at_equal_tokens(lines: list[Line], met: list[Line]) -> None:
    for steps, own in rungs(lines).items():
        leads = by_set(own)
        leads["by the paper's checker"] = of_pair(own, metric="accuracy by paper", set=TRAINING_SET)
        is_new = verdicts(where(met, step=steps)).sum(0) == 0
        leads["that no seed met in training"] = [x[:, is_new] for x in leads[TRAINING_SET]]
        leads |= {f"{x} distractors": both for x, both in by_distractors(own, "planning").items()}
        tables.print_leads(f"{steps:,} steps", leads)


def print_at_equal_flops(lines: list[Line]) -> None:
    sides = [by_flops(lines, shape) for shape in (DEEP, SHALLOW)]
    budgets = shared_budgets(*map(list, sides))
    leads = {f"{budget:.2g}": [at_flops(side, budget) for side in sides] for budget in budgets}
    tables.print_leads("FLOPs", leads)


def show(docs: epath.Path) -> None:
    ladder = read(docs, "ladder")
    trained = [*where(ladder, shape=DEEP), *where(ladder, shape=SHALLOW)]
    print_at_equal_tokens(trained, where(ladder, metric="met in training"))
    print_at_equal_flops(trained)
    tables.print_mistakes(where(trained, set="op=18"), "shape", "step")
