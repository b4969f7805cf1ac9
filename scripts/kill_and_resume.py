"""Kills a trainer at random moments, and checks that it ends exactly as an unbroken one does.

python scripts/kill_and_resume.py [--kills=20] [--seed=0] [more flags for `igsm train`]
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from igsm.runs.mesh import make_mesh
from igsm.runs.run import Run
from igsm.training.state import restore_state

MOMENTS = ("starting", "training", "saving")
_STEPS_PER_KILL = 30  # at most, before the wait for a save


def command(workdir: Path, flags: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "igsm", "train", f"--workdir={workdir}", *flags]


def kill_once(
    workdir: Path, flags: Sequence[str], moment: str, steps: int, rng: random.Random
) -> str:
    """Starts the trainer and sends it SIGKILL: as it starts, or after `steps` more steps.

    Returns what it left behind, in words.
    """
    logs = len(list(workdir.glob("tensorboard/events*")))
    with tempfile.TemporaryFile("w+") as errors:
        trainer = subprocess.Popen(command(workdir, flags), stderr=errors)

        def wait_for(condition: Callable[[], object]) -> None:
            while trainer.poll() is None and not condition():
                time.sleep(0.01)

        try:
            if moment == "starting":
                lease = _lease(workdir)
                wait_for(lambda: _lease(workdir) != lease)
                time.sleep(rng.uniform(0, 2))
            else:
                # By the time it opens a new log, it has cleared away the last kill's remains.
                wait_for(lambda: len(list(workdir.glob("tensorboard/events*"))) > logs)
                target = _logged(workdir) + steps
                wait_for(lambda: _logged(workdir) >= target)
                time.sleep(rng.uniform(0, 0.05))
            if moment == "saving":
                wait_for(lambda: _unfinished(workdir))
                time.sleep(rng.uniform(0, 0.2))
        finally:
            trainer.kill()
        if trainer.wait() != -signal.SIGKILL:
            errors.seek(0)
            raise RuntimeError(f"the trainer ended before it was killed:\n{errors.read()}")
    saved = sorted(int(p.name) for p in workdir.glob("checkpoints/*") if p.name.isdecimal())
    return f"{_logged(workdir)} steps logged, saved {saved}, unfinished {_unfinished(workdir)}"


def mismatches(broken: Path, unbroken: Path) -> list[str]:
    """Which of weights, optimizer state, logged steps and logged values differ in any bit."""

    def facts(workdir: Path) -> dict[str, object]:
        run = Run.open(workdir)
        state = restore_state(run, make_mesh(1, jax.devices()[:1]), run.config.train.steps)
        timed = ("tokens_per_second", "mfu")
        return {
            "weights": [np.asarray(x).tobytes() for x in jax.tree.leaves(state.model)],
            "optimizer": [np.asarray(x).tobytes() for x in jax.tree.leaves(state.optimizer)],
            "steps": [line["step"] for line in run.metrics()],
            "metrics": [{k: v for k, v in m.items() if k not in timed} for m in run.metrics()],
        }

    ours, theirs = facts(broken), facts(unbroken)
    return [name for name in ours if ours[name] != theirs[name]]


def _lease(workdir: Path) -> str:
    path = workdir / "lease.json"
    return path.read_text() if path.exists() else ""


def _logged(workdir: Path) -> int:
    path = workdir / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def _unfinished(workdir: Path) -> list[str]:
    return [path.name for path in workdir.glob("checkpoints/*") if not path.name.isdecimal()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args, more = parser.parse_known_args()
    steps = _STEPS_PER_KILL * (args.kills + 2)
    flags = ["--config=smoke", f"--config.train.steps={steps}", "--config.model.dropout=0.1", *more]
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        broken, unbroken = Path(folder, "broken"), Path(folder, "unbroken")
        subprocess.run(command(unbroken, flags), check=True)
        for number in range(1, args.kills + 1):
            (moment,) = rng.choices(MOMENTS, weights=(1, 2, 2))
            left = kill_once(broken, flags, moment, rng.randint(1, _STEPS_PER_KILL), rng)
            print(f"kill {number}, while {moment}: {left}", flush=True)
        subprocess.run(command(broken, flags), check=True)
        wrong = mismatches(broken, unbroken)
    if wrong:
        print(f"DIFFERENT after {args.kills} kills: {', '.join(wrong)}")
        return 1
    print(f"Identical after {args.kills} kills: weights, optimizer, and {steps} steps of metrics")
    return 0


if __name__ == "__main__":
    sys.exit(main())
