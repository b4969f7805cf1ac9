"""A sweep's cells and their costs, as a table."""

from igsm.report.tables import Table
from igsm.runs.settings import model_config
from igsm.sweep.cost import BANDWIDTH, START_SECONDS, cost
from igsm.sweep.grid import Sweep, validate
from igsm.sweep.runner import select


def dry_run(
    sweep: Sweep,
    index: int | None = None,
    rate: float | None = None,
    bandwidth: float | None = None,
) -> str:
    validate(sweep)
    rate, bandwidth = rate or sweep.rate, bandwidth or BANDWIDTH
    labels, amounts = [], []
    for number, (name, config) in enumerate(select(sweep, index), index or 0):
        own = cost(config, sweep.tasks)
        hours = own.hours(rate, bandwidth)
        labels.append([str(number), name, f"{model_config(config).parameters(False):,}"])
        amounts.append([own.tokens, own.flops, *hours.values(), sum(hours.values())])
    labels.append(["", "all", ""])
    amounts.append([sum(column) for column in zip(*amounts, strict=True)])
    rows = [
        [*label, f"{tokens:.3g}", f"{flops:.3g}", *(f"{part:,.2f}" for part in parts)]
        for label, (tokens, flops, *parts) in zip(labels, amounts, strict=True)
    ]
    header = ["index", "cell", "parameters", "tokens", "FLOPs", *hours, "device-hours"]
    note = (
        "Parameters leave out the embeddings. Tokens are of training; FLOPs include decoding and "
        f"probes.\nHours are estimates, at {rate:.3g} FLOP/s (--rate) and {bandwidth:.3g} bytes/s "
        f"(--bandwidth) a device, and {START_SECONDS} s to start a stage."
    )
    title = f"{len(sweep.cells)} cell(s), with the tasks {', '.join(sweep.tasks)}"
    return Table(title, header, rows, labels=2, note=note).text()
