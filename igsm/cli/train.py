"""`igsm train`."""

import os
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from igsm.cli.main import Parser
from igsm.training.signals import INTERRUPTED, RUN_AGAIN, handled

if TYPE_CHECKING:
    from igsm.training.loop import Outcome


def main(argv: Sequence[str]) -> int:
    # Until the loop takes the signals over there is nothing to save, so leave at once.
    with handled(lambda n: os._exit(RUN_AGAIN if n == signal.SIGTERM else INTERRUPTED)):
        return _train(argv)


def exit_status(outcome: "Outcome | None") -> int:
    from igsm.training.loop import Outcome

    if outcome is Outcome.PREEMPTED:
        return RUN_AGAIN
    return INTERRUPTED if outcome is Outcome.INTERRUPTED else 0


def _print(report: dict[str, str]) -> None:
    print("\n".join(f"{name:<24}{text}" for name, text in report.items()))


def _train(argv: Sequence[str]) -> int:
    # These take seconds to import, during which a signal may come.
    from igsm.cli import flags
    from igsm.cli.startup import started
    from igsm.runs import files
    from igsm.runs.config import load_config, pinned_code
    from igsm.runs.config.settings import last_step, validate
    from igsm.runs.mesh import make_mesh, processes
    from igsm.runs.mesh.hardware import named_hardware
    from igsm.runs.run import Run

    parser = Parser("train")
    parser.add_argument("--config", required=True, help="a preset or a file, as NAME[:ARGUMENT]")
    parser.add_argument("--workdir", help="the run directory: a local path or gs://BUCKET/PATH")
    flags.add_dry_run_flags(parser)
    flags.add_cluster_flags(parser)
    args, overrides = flags.parse_with_overrides(parser, argv)
    flags.check_dry_run_flags(parser, args)
    if not args.workdir and not args.dry_run:
        parser.error("--workdir is required")
    config = load_config(args.config, overrides)

    from igsm.tasks.validation import require_evaluable
    from igsm.training.dry_run import dry_run, dry_run_for
    from igsm.training.loop import Outcome, train_until_stopped
    from igsm.training.monitor import monitor_rows
    from igsm.training.resuming import with_stored_settings

    if args.dry_run:
        if args.workdir:
            config = with_stored_settings(Run(files.resolve(args.workdir), config)).config
        validate(config)
    if args.device:
        hardware = named_hardware(config, args.device, args.devices or 1)
        report = dry_run_for(config, hardware, args.rate)
        monitor_rows(config, hardware)
        _print(report)
        return 0
    with started(flags.cluster(args)):
        if args.dry_run:
            config, mesh = pinned_code.pinned_everywhere(config), make_mesh(config.mesh.fsdp)
            processes.on_main(lambda: require_evaluable(config))
            report = dry_run(config, mesh, args.rate)
            if processes.is_main_process():
                _print(report)
            return 0
        outcome = train_until_stopped(config, args.workdir)
        if outcome is Outcome.PAUSED and config.train.max_minutes:
            run = Run.open(args.workdir)
            if processes.on_main(run.find_step) < last_step(run.config):  # a queue should rerun it
                outcome = Outcome.PREEMPTED
    return exit_status(outcome)
