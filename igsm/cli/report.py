"""`igsm report`: writes the HTML report of a run, a sweep or a study."""

from collections.abc import Sequence

from igsm.cli.main import Parser
from igsm.report.breakdowns import KEYS
from igsm.report.page import write_report
from igsm.runs import files
from igsm.studies import report_study
from igsm.studies.directory import MANIFEST


def main(argv: Sequence[str]) -> int:
    parser = Parser("report")
    parser.add_argument("directory", help="of a sweep, a run or a study, finished or not")
    parser.add_argument("--by", metavar="KEY", help="compare runs by this config key: model.loops")
    parser.add_argument(
        "--breakdown", choices=KEYS, default="distractors", help="show accuracy by this too"
    )
    args = parser.parse_args(argv)
    path = files.resolve(args.directory)
    if not (path / MANIFEST).exists():
        print(write_report(path, args.by, args.breakdown))
    elif args.by is None:
        print(report_study(path))
    else:
        parser.error("--by is for runs and sweeps, and this is a study")
    return 0
