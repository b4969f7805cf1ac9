"""Problems a second, as token ids on the host."""

from collections.abc import Iterator

from benchmarks.timing import Row, race
from igsm.data import ProblemSet, generate_tokens

MED, HARD = "med op<=15, training split", "hard op=32, test split"
SETS = {
    MED: (ProblemSet(15, 20), 8192),
    HARD: (ProblemSet(32, 28, exact_op=True, split="test"), 2048),
    "op=52, ip<=48, test split": (ProblemSet(52, 48, exact_op=True, split="test"), 1024),
}


def draw_all(problems: ProblemSet, count: int, seed: int) -> None:
    for _ in generate_tokens(problems, count, seed=seed):
        pass


def measure() -> Iterator[Row]:
    for name, (problems, count) in SETS.items():
        draw_all(problems, 1, seed=0)
        seeds = iter(range(1, 100))
        times = race({name: lambda: draw_all(problems, count, next(seeds))})  # noqa: B023
        target = {MED: "500", HARD: "600"}.get(name, "")
        yield Row(f"Problems, {name}, one core", count / times[name], "a second", target=target)
