"""The roofline bound of `med`'s step as compiled for one H100, and its largest terms.

It needs the extra `cuda`, but no device.
"""

import collections
import re
from collections.abc import Iterator

from benchmarks.compilers import cudnn_without_a_device, devices_of, has_compiler, planned_step
from benchmarks.timing import Row
from igsm.runs.config import load_config
from igsm.runs.hardware import named_hardware
from igsm.runs.mesh import make_mesh
from igsm.runs.settings import model_config
from igsm.selftest.roofline import terms

_TERMS_SHOWN = 8
_WORK = "The 12-12 step as compiled for an H100 (a bound, not a measurement)"


def bound(unroll: bool) -> Row:
    config = load_config("med", {"model.unroll": unroll})
    hardware = named_hardware(config, "h100", 1)
    assert hardware.peak_flops and hardware.bandwidth
    with cudnn_without_a_device():
        step = planned_step(config, make_mesh(1, devices_of("cuda")[:1]), hardware)
        program = step.lower().compile().as_text() or ""
    seconds: dict[str, float] = collections.defaultdict(float)
    for kernel, flops, own in terms(program, hardware.peak_flops, hardware.bandwidth):
        shape = re.sub(r"\{[\d,]*\}|/\*.*?\*/", "", kernel.shape)[:60]
        seconds["matrix products" if flops else f"{shape} {kernel.source[-40:]}"] += own
    tokens = config.train.batch_size * config.data.context
    flops, total = (
        tokens * model_config(config).flops_per_token(config.data.context),
        sum(seconds.values()),
    )
    largest = (
        f"{own / total:.1%} {name}"
        for name, own in sorted(seconds.items(), key=lambda x: -x[1])[:_TERMS_SHOWN]
    )
    rate, peak = flops / total / 1e12, hardware.peak_flops / 1e12
    return Row(
        f"{_WORK}, model.unroll={unroll}",
        rate,
        "TFLOP/s",
        "its peak",
        peak,
        rate / peak,
        "0.6",
        "\n    ".join(largest),
    )


def measure() -> Iterator[Row]:
    if not has_compiler("cuda"):
        yield Row(_WORK, float("nan"), "TFLOP/s", note="needs the extra cuda")
        return
    yield from (bound(unroll) for unroll in (False, True))
