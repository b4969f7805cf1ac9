"""`igsm solve`: a run's model solves one problem, typed or drawn by index."""

from collections.abc import Sequence

from igsm.cli import flags
from igsm.cli.main import Parser
from igsm.cli.tables import worked_problem
from igsm.compilation import cache_compilations
from igsm.evaluation.evaluated import draw, solver
from igsm.evaluation.searches import Decoder
from igsm.evaluation.sets import exact_sets, plain_set, validate_eval
from igsm.evaluation.user_problem import read_user_problem
from igsm.evaluator import evaluation_config
from igsm.runs.mesh import make_mesh
from igsm.runs.mesh.hardware import hardware_of
from igsm.runs.mesh.memory.decoding import rows_to_decode
from igsm.runs.run import Run


def main(argv: Sequence[str]) -> int:
    parser = Parser("solve")
    parser.add_argument("--workdir", required=True, help="the run directory")
    parser.add_argument("--step", type=int, help="of the checkpoint (default: the newest)")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("problem", nargs="?", help="its sentences and question, or - for stdin")
    which.add_argument("--index", type=int, help="a problem of the evaluation, by its index")
    parser.add_argument("--op", type=int, help="with --index: from the set with exactly this op")
    parser.add_argument("--split", default="test", help="with --index (default: test)")
    parser.add_argument("--decoder", default="greedy", help="greedy (default), sample or beam")
    flags.add_trust_flag(parser)
    args, overrides = flags.parse_with_overrides(parser, argv)

    run = Run.open(args.workdir, args.trust_code)
    config = evaluation_config(run, overrides)
    validate_eval(config)
    decoder = Decoder(args.decoder, config.eval.temperature, config.eval.beams)
    problems = plain_set(config, args.split)
    if args.op is not None:
        (problems,) = exact_sets(config, [args.op], [args.split])
    if args.index is None:
        record, prompt = read_user_problem(flags.text_or_stdin(args.problem), problems)

    cache_compilations()
    mesh = make_mesh(config.mesh.fsdp)
    rows = rows_to_decode(config, hardware_of(config, mesh), decoder, problems=1)
    solving = solver(config, run.load(mesh, args.step).model, mesh, decoder, rows)
    if args.index is None:
        (solution,) = solving.solve([record], [prompt])
    else:
        _, (solution,) = next(solving.solve_chunks(draw(config, problems, 1, start=args.index)))
    print(worked_problem(solution.record))
    return 0
