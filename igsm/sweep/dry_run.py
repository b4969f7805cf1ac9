"""A sweep's cells and their costs, as a table."""

from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from igsm.figures.tables import Table
from igsm.runs.config.settings import model_config
from igsm.runs.mesh.hardware import (
    ACCELERATORS,
    ASSUMED_SHARE_OF_PEAK,
    GIB,
    Hardware,
    named_hardware,
    plan_standing,
)
from igsm.runs.mesh.memory.training import device_bytes, splits_that_fit
from igsm.sweep import cost
from igsm.sweep.chains import require_sources, shared_steps
from igsm.sweep.grid import Sweep, blaming, validate
from igsm.sweep.preflight import check_memory


class Assumptions(NamedTuple):
    """The flags of `--dry-run`. With no `device`, memory is not planned."""

    device: str | None = None
    devices: int = 1  # that each cell runs on
    rate: float | None = None
    bandwidth: float | None = None


def dry_run(sweep: Sweep, numbers: Sequence[int], assumed: Assumptions) -> str:
    """Of the cells with those `numbers`. Raises UserError for one that does not fit the device."""
    validate(sweep)
    require_sources(sweep.cells)
    unit, rate, bandwidth = _speeds(sweep, assumed)
    starts = cost.start_seconds([sweep.cells[number].config for number in numbers], sweep.tasks)
    labels, amounts = [], []
    for number, start in zip(numbers, starts, strict=True):
        name, config = sweep.cells[number]
        with blaming(name):
            hardware = (
                named_hardware(config, assumed.device, assumed.devices) if assumed.device else None
            )
            plan = _plan(config, sweep.tasks, hardware) if hardware else {}
            shared = shared_steps(sweep.cells[number], sweep.cells)
            estimate = cost.cost(config, sweep.tasks, hardware, shared)
        hours = estimate.hours(rate, bandwidth) | {"start": start * assumed.devices / 3600}
        parameters = f"{model_config(config).parameters(False):,}"
        labels.append([str(number), name, parameters, *plan.values()])
        amounts.append([estimate.tokens, estimate.flops, *hours.values(), sum(hours.values())])
    labels.append(["", "all", "", *[""] * len(plan)])
    amounts.append([sum(column) for column in zip(*amounts, strict=True)])
    rows = [
        [*label, f"{tokens:.3g}", f"{flops:.3g}", *(f"{part:,.2f}" for part in parts)]
        for label, (tokens, flops, *parts) in zip(labels, amounts, strict=True)
    ]
    header = ["index", "cell", "parameters", *plan, "tokens", "FLOPs", *hours, f"{unit}-hours"]
    notes = [
        "Parameters leave out the embeddings. Tokens are of training, with steps that cells share "
        "counted once; FLOPs include decoding and probes.",
        f"Hours are estimates, at {rate:.3g} FLOP/s (--rate) and {bandwidth:.3g} bytes/s "
        f"(--bandwidth) a {unit}.",
    ]
    if assumed.device:
        kind, wall = ACCELERATORS[assumed.device], amounts[-1][-1] / assumed.devices
        notes += [
            f"The memory is that of training, by a formula that is {plan_standing(kind)}.",
            f"The wall-clock time is {wall:,.1f} hours ({wall / 24:,.1f} days), with the cells in "
            f"turn on {assumed.devices} x {kind.name}.",
        ]
    title = f"{len(numbers)} cell(s), with the tasks {', '.join(sweep.tasks)}"
    return Table(title, header, rows, labels=2, note="\n".join(notes)).text()


def _speeds(sweep: Sweep, assumed: Assumptions) -> tuple[str, float, float]:
    """What the hours are of, and its FLOP/s and bytes a second.

    A core's rate says nothing of an accelerator's, so neither is ever derived from the other.
    """
    if sweep.core_rate and not assumed.device:
        return "core", assumed.rate or sweep.core_rate, assumed.bandwidth or cost.CORE_BANDWIDTH
    h100, kind = ACCELERATORS["h100"], ACCELERATORS[assumed.device or "h100"]
    assert h100.peak_flops and kind.peak_flops and kind.bandwidth
    # A share of the matrix units' peak says nothing of a device that must do without them.
    share = sweep.rate / h100.peak_flops if kind.has_bfloat16 else ASSUMED_SHARE_OF_PEAK
    bandwidth = assumed.bandwidth or cost.SHARE_OF_BANDWIDTH * kind.bandwidth
    return "device", assumed.rate or share * kind.peak_flops, bandwidth


def _plan(config: ConfigDict, tasks: Sequence[str], hardware: Hardware) -> dict[str, str]:
    check_memory(config, tasks, hardware)
    split = splits_that_fit(config, hardware)[0]
    return {
        "microbatches": f"{split.microbatches}{' + remat' * split.remat}",
        "unroll": str(split.unroll).lower(),
        "memory per device": f"{device_bytes(config, hardware, split) / GIB:.1f} GiB",
    }
