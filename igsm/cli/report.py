"""`igsm report`."""

from collections.abc import Sequence

from igsm.cli.main import Parser
from igsm.report.page import write_report


def main(argv: Sequence[str]) -> int:
    parser = Parser("report")
    parser.add_argument("directory", help="of a sweep or a run, finished or not")
    print(write_report(parser.parse_args(argv).directory))
    return 0
