"""Measures how many med solutions the checker grades in a second, on one core."""

import argparse
import statistics
import time

from igsm.checking import check
from igsm.data import ProblemSet, generate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=4000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    records = list(generate(ProblemSet(max_op=15, max_ip=20), count=args.count, seed=0))
    # A solution with a slip at its very end is the slowest kind: it is read once for each verdict.
    cases = {
        "right": [f"{record['solution']} Answer: {record['answer']}" for record in records],
        "wrong at the end": [f"{record['solution'][:-1]}99." for record in records],
    }
    for label, outputs in cases.items():
        rates = []
        for _ in range(args.repeats):
            start = time.process_time()
            correct = sum(verdict.correct for verdict in map(check, records, outputs))
            rates.append(len(records) / (time.process_time() - start))
        print(
            f"{label}: {statistics.median(rates):,.0f} solutions a second "
            f"({min(rates):,.0f} to {max(rates):,.0f}); {correct} of {len(records)} correct"
        )


if __name__ == "__main__":
    main()
