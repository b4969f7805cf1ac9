"""How soon two commands get to work, against the first release, which git must have."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row

_ROOT, _RELEASED = Path(__file__).parents[1], "2868628"
_GENERATE = ("generate", "--max-op=15", "--max-ip=20", "--count=3")
_TRAIN = ("train", "--config=tiny", "--config.train.stop_at=1", "--config.train.log_every=1")


def _seconds_until(sign: str, arguments: tuple[str, ...], source: Path, cache: str) -> float:
    """From the start of that source's command to the first line that begins with `sign`."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "PYTHONPATH": str(source)}
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "igsm", *arguments],
        cwd=source,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as command:
        stamped = [(time.perf_counter() - start, line) for line in command.stdout or ()]
    if command.returncode:
        raise RuntimeError("".join(line for _, line in stamped))
    return next(seconds for seconds, line in stamped if line.startswith(sign))


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        released, shared_cache = Path(tempfile.mkdtemp(dir=folder)), tempfile.mkdtemp(dir=folder)
        archive = subprocess.check_output(["git", "archive", _RELEASED], cwd=_ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)

        def train(source: Path) -> float:
            workdir = f"--workdir={tempfile.mkdtemp(dir=folder)}"
            return _seconds_until("step 1/", (*_TRAIN, workdir), source, shared_cache)

        def generate(source: Path) -> float:
            return _seconds_until("{", _GENERATE, source, tempfile.mkdtemp(dir=folder))

        first = train(_ROOT)
        train(released)
        for work, command, note in (
            ("Second start of train.py, tiny", train, f"the first start took {first:.0f} s"),
            ("Three problems from igsm generate, empty cache", generate, ""),
        ):
            rounds = [(command(_ROOT), command(released)) for _ in range(3)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            yield Row(work, ours, "s", "the first release", theirs, theirs / ours, "2", note)
