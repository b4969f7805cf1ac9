"""Planning at several lengths of training: the lead of depth, and longer problems."""

import numpy as np
from etils import epath

from igsm.figures.tables import grouped
from igsm.runs.results import Line, where
from results_page import tables
from results_page.lines import DEEP, SHALLOW, by_distractors, of_pair, read, verdicts

TRAINING_SET = "op<=12"


def rungs(lines: list[Line]) -> dict[int, list[Line]]:
    return {steps: own for (steps,), own in sorted(grouped(lines, "step").items())}


def at_flops(lines: list[Line], shape: str, budget: int) -> np.ndarray | None:
    """Verdicts between the two nearest lengths, as `igsm report` has them. None outside them."""
    each = rungs(where(lines, shape=shape)).values()
    costs = np.log([where(own, metric="loss")[0]["flops"] for own in each])
    if not costs[0] <= np.log(budget) <= costs[-1]:
        return None
    weights = [np.interp(np.log(budget), costs, one) for one in np.eye(len(costs))]
    right = [verdicts(where(x, metric="accuracy", set=TRAINING_SET, split="test")) for x in each]
    return np.tensordot(weights, right, 1)


def print_at_equal_tokens(lines: list[Line], met: list[Line]) -> None:
    for steps, own in rungs(lines).items():
        sets = (name for (name,) in grouped(where(own, metric="accuracy"), "set"))
        leads = {name: of_pair(own, metric="accuracy", set=name) for name in sets}
        leads["by the paper's checker"] = of_pair(own, metric="accuracy by paper", set=TRAINING_SET)
        is_new = verdicts(where(met, step=steps)).sum(0) == 0
        leads["that no seed met in training"] = [x[:, is_new] for x in leads[TRAINING_SET]]
        leads |= {f"{x} distractors": both for x, both in by_distractors(own, "planning").items()}
        tables.print_leads(f"{steps:,} steps", leads)


def print_at_equal_flops(lines: list[Line]) -> None:
    leads = {}
    for budget in sorted({line["flops"] for line in where(lines, metric="loss")}):
        deep, shallow = (at_flops(lines, shape, budget) for shape in (DEEP, SHALLOW))
        if deep is not None and shallow is not None:
            leads[f"{budget:.2g}"] = [deep, shallow]
    tables.print_leads("FLOPs", leads)


def show(docs: epath.Path) -> None:
    ladder = read(docs, "ladder")
    each = rungs([line for line in ladder if "shape" in line]).values()
    # A length counts once all of its runs have finished.
    most = max(len(where(own, metric="loss")) for own in each)
    trained = [line for own in each if len(where(own, metric="loss")) == most for line in own]
    print_at_equal_tokens(trained, where(ladder, metric="met in training"))
    print_at_equal_flops(trained)
    tables.print_mistakes(where(trained, set="op=18"), "shape", "step")
