"""`igsm show`: prints one problem and plots its graphs."""

import textwrap
from collections.abc import Sequence

from igsm.checking import parse_problem
from igsm.cli.main import Parser
from igsm.cli.problem_flags import add_problem_flags, problem_set
from igsm.compilation import cache_compilations
from igsm.data import generate
from igsm.figures import image_of
from igsm.figures.problem import draw_problem
from igsm.runs.files import resolve, write_output


def main(argv: Sequence[str]) -> int:
    parser = Parser("show")
    add_problem_flags(parser)
    parser.add_argument("--index", type=int, default=0, help="as in `igsm generate`")
    parser.add_argument("--out", default="problem.png", help="a .png, .pdf or .svg file")
    args = parser.parse_args(argv)
    if not args.out.lower().endswith((".png", ".pdf", ".svg")):
        parser.error(f"--out must end in .png, .pdf or .svg, not {args.out!r}")
    cache_compilations()
    (record,) = generate(problem_set(args), 1, seed=args.seed, start=args.index)
    out, figure = resolve(args.out), draw_problem(parse_problem(record), record["question"])
    write_output(out, image_of(figure, out))
    for part in ("problem", "question", "solution"):
        print(textwrap.fill(record[part], 100), end="\n\n")
    print(f"Figure: {args.out}")
    return 0
