"""How many tall problems can be planned without following a chain back from the question?

igsm generate --max-op 12 --max-ip 14 --uniform-op --count 4096 | python scripts/count_shortcuts.py
"""

import json
import statistics
import sys

from igsm.checking import parse_problem
from igsm.checking.problem import ParsedProblem
from igsm.tasks.heights import TALL


def rounds_of_pruning(problem: ParsedProblem) -> int:
    """How often to strike out all that nothing uses, but the question, until the plan is left."""

    def used_by(names: set[str]) -> set[str]:
        return {each for name in names for each in problem.parameters[name].inputs}

    left, rounds = set(problem.mentioned), 0
    while left != problem.needed:
        left, rounds = used_by(left) | {problem.question}, rounds + 1
    return rounds


def main() -> None:
    problems = (parse_problem(json.loads(line)) for line in sys.stdin)
    rounds = [rounds_of_pruning(each) for each in problems if each.height >= TALL]
    for most in range(5):
        share = statistics.fmean(each <= most for each in rounds)
        print(f"{share:.0%} of {len(rounds)} tall problems take at most {most} round(s)")


if __name__ == "__main__":
    main()
