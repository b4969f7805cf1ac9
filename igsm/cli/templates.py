"""`igsm templates`: prints a lower bound on the number of solution templates (Result 1)."""

import json
from collections.abc import Sequence

from igsm.cli.main import Parser
from igsm.cli.problem_flags import add_problem_flags, problem_set
from igsm.compilation import cache_compilations
from igsm.data.templates import count_templates
from igsm.runs.mesh.devices import all_devices


def main(argv: Sequence[str]) -> int:
    parser = Parser("templates")
    add_problem_flags(parser)
    parser.add_argument("--count", type=int, default=1_000_000, help="of problems (%(default)s)")
    flags = parser.parse_args(argv)
    cache_compilations()
    all_devices()
    print(json.dumps(count_templates(problem_set(flags), flags.count, flags.seed)))
    return 0
