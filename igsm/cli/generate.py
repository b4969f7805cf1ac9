"""`igsm generate`: streams problems to standard output or a file."""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from igsm.cli.main import Parser
from igsm.cli.problem_flags import add_problem_flags, problem_set
from igsm.compilation import cache_compilations
from igsm.data import generate, generate_tokens
from igsm.data.prompts import with_prompts
from igsm.data.text.sentences import longest_problem
from igsm.errors import UserError
from igsm.runs import files


def _write_array(file: BinaryIO, shape: tuple[int, int], blocks: Iterable[np.ndarray]) -> None:
    header = {"descr": "<u2", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in blocks:
        file.write(block.astype("<u2").tobytes())


def main(argv: Sequence[str]) -> int:
    parser = Parser("generate")
    add_problem_flags(parser)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--start", type=int, default=0, help="the first problem's index")
    parser.add_argument("--labels", action="store_true", help="add the probes' labels")
    parser.add_argument("--shots", type=int, help="add a prompt with this many solved examples")
    parser.add_argument("--out", type=Path, help="JSON lines, or token ids if it ends in .npy")
    flags = parser.parse_args(argv)
    problems = problem_set(flags)
    as_tokens = flags.out is not None and flags.out.suffix.lower() == ".npy"
    if as_tokens and (flags.labels or flags.shots is not None):
        raise UserError(
            "a .npy file holds only tokens: write --labels and --shots to a .jsonl file"
        )
    if flags.out is not None and (flags.out.is_dir() or not flags.out.parent.is_dir()):
        raise UserError(f"cannot write {flags.out}: name a file in a directory that exists")

    cache_compilations()
    which = {"seed": flags.seed, "start": flags.start}
    with (
        files.output(flags.out) if flags.out else contextlib.nullcontext(sys.stdout.buffer) as file
    ):
        if as_tokens:
            shape = (flags.count, longest_problem(problems))
            _write_array(file, shape, generate_tokens(problems, flags.count, **which))
        else:
            records = generate(problems, flags.count, labels=flags.labels, **which)
            if flags.shots is not None:
                records = with_prompts(records, problems, flags.shots, flags.seed)
            file.writelines(json.dumps(record).encode() + b"\n" for record in records)
        file.flush()
    return 0
