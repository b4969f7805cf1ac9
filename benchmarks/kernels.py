"""Counts the kernels and loop trips in one call of the generator, as compiled for each platform.

    JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1 python -m benchmarks.kernels cpu tpu cuda

`tpu` and `cuda` need their extras, but no device. Loops make the same trips on every platform, so
those are counted in a run on the CPU.
"""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import lax
from jax.sharding import SingleDeviceSharding

from benchmarks.compilers import PLATFORMS, devices_of
from igsm.data.rows import pack_rows
from igsm.data.source import Source
from igsm.data.text.vocabulary import vocabulary
from igsm.runs.config import load_config
from igsm.runs.settings import problem_set
from igsm.training.batches import ACCELERATOR_ROWS_PER_CALL

_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%\S+ = .*?[\])}] ([a-z][\w-]*)\(")
_FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier")


@contextlib.contextmanager
def _named_loops(counts: collections.Counter | None) -> Iterator[None]:
    """Names each loop in the compiled program, and counts its entries and trips."""
    numbers = itertools.count()

    def count(*event: str) -> None:
        if counts is not None:
            jax.debug.callback(lambda: counts.update([event]))

    def named(loop: Callable, body_at: int) -> Callable:
        def call(*args: Any) -> Any:
            name = f"loop{next(numbers)}"

            def body(*state: Any) -> Any:
                count(name, "trips")
                return args[body_at](*state)

            count(name, "entries")
            with jax.named_scope(name):
                return loop(*args[:body_at], body, *args[body_at + 1 :])

        return call

    jax.clear_caches()
    loops = {"while_loop": named(lax.while_loop, 1), "fori_loop": named(lax.fori_loop, 2)}
    with mock.patch.multiple(lax, **loops):  # type: ignore[call-overload]
        yield


@dataclasses.dataclass
class _Program:
    computations: dict[str, list[str]]
    counts: collections.Counter

    def trips(self, line: str) -> float:
        """On average, each time that the loop is entered."""
        if name := re.search(r'op_name="[^"]*/(loop\d+)/while"', line):
            return self.counts[name[1], "trips"] / max(1, self.counts[name[1], "entries"])
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
            return int(known[1])
        condition = "".join(self.computations[re.findall(r"condition=(%[\w.-]+)", line)[0]])
        (bound,) = re.findall(r" constant\((\d+)\)", condition)
        return int(bound)

    def cost(self, name: str) -> np.ndarray:
        """The kernels in its text, those that one run of it launches, and its loop trips."""
        total = np.zeros(3)
        for line in self.computations[name]:
            kind = found[1] if (found := _INSTRUCTION.match(line)) else "constant"
            inner = re.findall(r"(?:body|condition|to_apply)=(%[\w.-]+)", line)
            if kind == "while":
                trips = self.trips(line)
                total += (sum(map(self.cost, inner)) + np.array([0, 0, 1])) * [1, trips, trips]
            elif kind == "call":
                total += self.cost(inner[0])
            elif kind not in _FREE and not kind.endswith("-done") and "callback" not in line:
                total += [1, 1, 0]
        return total


def _cost(text: str, counts: collections.Counter) -> np.ndarray:
    found = re.findall(r"^(ENTRY )?(%[\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    program = _Program({name: body.splitlines() for _, name, body in found}, counts)
    return program.cost(next(name for is_entry, name, _ in found if is_entry))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="+", choices=PLATFORMS)
    parser.add_argument("--config", default="med")
    parser.add_argument("--rows", type=int, default=ACCELERATOR_ROWS_PER_CALL)
    args = parser.parse_args()
    config = load_config(args.config)
    inputs = (Source.create(problem_set(config), 0, "rows"), np.arange(args.rows, dtype=np.uint32))

    def compiled(platform: str, counts: collections.Counter | None) -> jax.stages.Compiled:
        sharding = SingleDeviceSharding(devices_of(platform)[0])
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), inputs
        )
        with _named_loops(counts):
            return (
                jax.jit(pack_rows, static_argnums=2).lower(*shapes, config.data.context).compile()
            )

    counts: collections.Counter = collections.Counter()
    counting = compiled("cpu", counts)
    tokens = np.asarray(counting(*inputs).tokens)
    jax.effects_barrier()
    problems = args.rows + (tokens[:, :-1] == vocabulary(problem_set(config).world).end).sum()
    print(f"{args.rows:,} rows hold {problems:,} problems")
    for platform in args.platforms:
        text = (counting if platform == "cpu" else compiled(platform, None)).as_text() or ""
        kernels, launches, trips = _cost(text, counts)
        print(
            f"{platform}: {kernels:,.0f} kernels, {launches:,.0f} launches, {trips:,.0f} loop trips"
        )


if __name__ == "__main__":
    main()
