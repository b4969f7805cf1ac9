"""`igsm selftest`: checks and times this machine's devices, and prints the result as JSON."""

import collections
import json
from collections.abc import Sequence

from igsm.cli import flags
from igsm.cli.main import Parser
from igsm.cli.startup import started
from igsm.runs import files
from igsm.runs.mesh import processes
from igsm.selftest import FAILED, selftest


def main(argv: Sequence[str]) -> int:
    parser = Parser("selftest")
    parser.add_argument("--out", metavar="FILE", help="for the JSON (default: standard output)")
    parser.add_argument("--workdir", help="try checkpoints in a new folder here, or in this bucket")
    flags.add_cluster_flags(parser)
    args = parser.parse_args(argv)
    out, workdir = (None if x is None else files.resolve(x) for x in (args.out, args.workdir))
    if out and (out.is_dir() or out.parent.is_file()):
        parser.error(f"cannot write {out}; --out must name a file in a folder")
    if workdir and workdir.is_file():
        parser.error(f"{workdir} is a file; --workdir must be a folder")

    with started(flags.cluster(args)):
        report = selftest(workdir)
        counts = collections.Counter(check["status"] for check in report["checks"])
        if processes.is_main_process():
            text = json.dumps(report, indent=2)
            if out:
                files.write_output(out, f"{text}\n".encode())
                text = f"{', '.join(f'{n} {status}' for status, n in counts.items())}: {out}"
            print(text)
    return int(counts[FAILED] > 0)
