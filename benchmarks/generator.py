"""Problems a second, as tokens on the host. For one core: `taskset -c 0 python ...`."""

import argparse
import resource
import statistics
import time

import jax

from igsm.data import ProblemSet, generate_tokens

SETS = {
    "med op<=15, train": ProblemSet(15, 20),
    "hard op=32, test": ProblemSet(32, 28, exact_op=True, split="test"),
}


def seconds_for(problems: ProblemSet, count: int, seed: int) -> float:
    start = time.perf_counter()
    for _ in generate_tokens(problems, count, seed=seed):
        pass
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_240, help="problems in each of 5 rounds")
    count = parser.parse_args().count
    jax.config.update("jax_enable_compilation_cache", False)
    print(jax.devices()[0].device_kind)
    for name, problems in SETS.items():
        first = seconds_for(problems, 1, seed=0)
        rates, peaks = [], []
        for seed in range(1, 6):
            rates.append(count / seconds_for(problems, count, seed))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
        print(
            f"{name}: {statistics.median(rates):,.0f} a second ({min(rates):,.0f} to "
            f"{max(rates):,.0f}); first problem after {first:.0f} s with no cache; "
            f"peak memory {peaks[0]} MiB after round 1, {peaks[-1]} after round 5"
        )


if __name__ == "__main__":
    main()
