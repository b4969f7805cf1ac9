"""Races `depth_width:smoke`, from an empty compilation cache, against another checkout of igsm.

Both run in this Python environment, in turns. Use an idle machine, or else compare CPU seconds.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_SWEEP = ("sweep", "--config=depth_width:smoke")


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _run(checkout: Path, bytecode: str, *flags: str) -> tuple[float, float]:
    """Wall-clock and CPU seconds, those of the sweep's other processes included."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache",
            "PYTHONPATH": str(checkout),
            "PYTHONPYCACHEPREFIX": bytecode,  # a read-only checkout gets bytecode too
            "PYTHONDONTWRITEBYTECODE": "",
        }
        command = [sys.executable, "-m", "igsm", *_SWEEP, f"--workdir={folder}/sweep", *flags]
        start, used = time.perf_counter(), _cpu_seconds()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"The sweep of {checkout} failed:\n{done.stderr}")
        return time.perf_counter() - start, _cpu_seconds() - used


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("other", type=Path, help="the checkout to race against")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    args = parser.parse_args()
    if not (args.other / "igsm" / "sweep").is_dir():
        parser.error(f"{args.other} is not a checkout of igsm")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    checkouts = {"ours": _ROOT, "other": args.other.resolve()}
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in checkouts}
    with tempfile.TemporaryDirectory() as bytecode:
        for checkout in checkouts.values():
            _run(checkout, bytecode, "--dry-run")  # so that neither pays for compiling Python
        for _ in range(args.rounds):
            for name, checkout in checkouts.items():
                wall, cpu = _run(checkout, bytecode)
                times[name].append((wall, cpu))
                print(f"{name:<6} {wall:6.1f} s {cpu:6.1f} CPU s", flush=True)
    ours, other = (map(statistics.median, zip(*times[name], strict=True)) for name in checkouts)
    for clock, own, theirs in zip(("Wall-clock", "CPU"), ours, other, strict=True):
        print(f"{clock} time, median: {own:.1f} s against {theirs:.1f} s; ratio {own / theirs:.2f}")


if __name__ == "__main__":
    main()
