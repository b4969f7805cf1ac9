"""`igsm view`: writes a page that shows a run's model at work on single problems."""

from collections.abc import Sequence

from igsm.cli import flags
from igsm.cli.main import Parser
from igsm.compilation import cache_compilations
from igsm.viewer.page import COUNT, write_viewer


def main(argv: Sequence[str]) -> int:
    parser = Parser("view")
    add = parser.add_argument
    add("--workdir", required=True, help="the run directory")
    add("--beside", metavar="OTHER", help="a second run, whose model gets the same problems")
    add("--out", default="viewer.html", help="the page (default: %(default)s)")
    add(
        "--problem",
        action="append",
        default=[],
        type=flags.text_or_stdin,
        help="your own: its sentences and question, or - for stdin. Repeat it for more.",
    )
    add("--count", type=int, default=COUNT, help="of drawn problems (default: %(default)s)")
    add("--split", default="test", help="that they are drawn from (default: %(default)s)")
    add("--step", type=int, help="of the first run's checkpoint (default: the newest)")
    flags.add_trust_flag(parser)
    args, overrides = flags.parse_with_overrides(parser, argv)
    cache_compilations()
    options = {key: vars(args)[key] for key in ("beside", "count", "split", "step", "trust_code")}
    print(
        write_viewer(args.workdir, args.out, problems=args.problem, overrides=overrides, **options)
    )
    return 0
