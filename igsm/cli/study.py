"""`igsm study`: runs or resumes a companion study, and writes its report."""

from collections.abc import Sequence

from igsm.cli import flags
from igsm.cli.main import Parser
from igsm.cli.startup import started
from igsm.runs.mesh import processes
from igsm.studies import PRESETS, STUDIES, load_study, run_study


def main(argv: Sequence[str]) -> int:
    parser = Parser("study")
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--workdir", help="where it is kept and resumed (default: runs/STUDY)")
    parser.add_argument(
        "--config",
        default=PRESETS[0],
        help=f"{', '.join(PRESETS)} or a file (default: %(default)s)",
    )
    parser.add_argument("--model", help="for symbolic: a name on Hugging Face's hub, or a folder")
    flags.add_recompute_flag(parser)
    args, overrides = flags.parse_with_overrides(parser, argv)
    if args.model is not None:
        if args.study != "symbolic":
            parser.error("--model is for the study symbolic")
        overrides["model"] = args.model
    config = load_study(args.study, args.config, overrides)
    with started(processes.Cluster()):
        page = run_study(args.study, config, args.workdir or f"runs/{args.study}", args.recompute)
    print(f"Results: {page.parent.parent / 'results.jsonl'}\nReport:  {page}")
    return 0
