"""`igsm eval`: evaluates and probes a run's checkpoints, and prints the tables."""

import json
from collections.abc import Iterable, Sequence

from igsm.cli import flags
from igsm.cli.main import Parser
from igsm.cli.tables import worked_problem
from igsm.evaluator import DEFAULT_TASKS, TASKS, Results, evaluate, evaluate_each
from igsm.report.tables import TABLES
from igsm.runs import runtime
from igsm.runs.run import Run


def _print(run: Run, results: Results) -> None:
    step = next(line["step"] for lines in results.values() for line in lines)
    folder = run.path / "eval" / str(step)
    for line in results.get("accuracy", []):
        if line.get("op") == run.config.data.max_op and (folder / line["outputs"]).exists():
            with (folder / line["outputs"]).open() as outputs:
                print(f"\nThe first {line['set']} problem of the {line['split']} split")
                print(worked_problem(json.loads(outputs.readline())))
            break
    for task, lines in results.items():
        print(f"\n{TABLES[task](lines).text()}")
    plots = [path for task in results if (path := folder / f"{task}.png").exists()]
    print(f"\nResults: {folder}", *(f"Plot:    {path}" for path in plots), sep="\n", flush=True)


def main(argv: Sequence[str]) -> int:
    parser = Parser("eval")
    parser.add_argument("--workdir", required=True, help="the run directory")
    parser.add_argument(
        "--tasks",
        default=",".join(DEFAULT_TASKS),
        help=f"of {','.join(TASKS)} (default: %(default)s)",
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--step", help="a checkpoint's step, or all (default: the newest)")
    which.add_argument("--follow", action="store_true", help="all, and new ones while it trains")
    flags.add_cluster_flags(parser)
    args, overrides = flags.parse_with_overrides(parser, argv)
    if args.step not in (None, "all") and not args.step.isdecimal():
        parser.error(f"--step must be a number or all, not {args.step!r}")
    tasks = [task.strip() for task in args.tasks.split(",")]

    with runtime.started(flags.cluster(args)):
        evaluated: Iterable[Results]
        if args.follow or args.step == "all":
            evaluated = evaluate_each(args.workdir, tasks, follow=args.follow, overrides=overrides)
        else:
            step = None if args.step is None else int(args.step)
            evaluated = [evaluate(args.workdir, tasks, step=step, overrides=overrides)]
        for results in evaluated:
            if runtime.is_main_process():
                _print(Run.open(args.workdir), results)
    return 0
