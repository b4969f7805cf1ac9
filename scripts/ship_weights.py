"""Copies what a finished run needs in order to be evaluated: its settings, log and last weights.

python scripts/ship_weights.py runs/whole/8-layers_seed=0 trained/whole-deep
"""

import argparse
import shutil
from pathlib import Path

from igsm.runs.run import Run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    flags = parser.parse_args()
    run = Run.open(flags.run)
    last = Path("checkpoints", str(run.find_step(run.config.train.steps)))
    flags.out.mkdir(parents=True)
    shutil.copytree(flags.run / last, flags.out / last, ignore=shutil.ignore_patterns("optimizer"))
    for mark in flags.out.rglob("commit_success.txt"):
        mark.write_text("")  # Orbax notes the run's path there
    for name in ("config.json", "vocabulary.json", "metrics.jsonl"):
        shutil.copy(flags.run / name, flags.out)


if __name__ == "__main__":
    main()
