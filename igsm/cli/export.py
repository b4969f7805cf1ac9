"""`igsm export`: writes a checkpoint as a Hugging Face model."""

import argparse
from collections.abc import Sequence

from igsm.cli.main import Parser


def main(argv: Sequence[str]) -> int:
    parser = Parser("export")
    parser.add_argument("--workdir", required=True, help="the run directory")
    parser.add_argument("--out", required=True, help="a folder that is new or empty")
    parser.add_argument("--step", type=int, help="a checkpoint's step (default: the newest)")
    # No block of a user's can be exported, so this only lets the refusal say so.
    parser.add_argument("--trust-code", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args(argv)

    from igsm.export import export  # after --help, which needs no extra

    print(export(args.workdir, args.out, args.step))
    return 0
