"""The flags that name a set of problems, for `generate` and `show`."""

import argparse
import dataclasses

from igsm.data import ProblemSet, World
from igsm.data.settings import TOKENS


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def add_problem_flags(parser: argparse.ArgumentParser) -> None:
    size = parser.add_mutually_exclusive_group(required=True)
    size.add_argument("--max-op", type=int, help="at most this many operations")
    size.add_argument("--op", type=int, help="exactly this many operations")
    parser.add_argument("--max-ip", type=int, required=True, help="the most sentences")
    parser.add_argument("--min-ip", type=int, default=0, help="the fewest sentences")
    parser.add_argument("--uniform-op", action="store_true", help="each op is as likely")
    parser.add_argument("--min-op", type=int, default=1, help="at least this many operations")
    parser.add_argument("--op-weights", type=_numbers, default=(), help="of op 1 to max-op: 0,1,1")
    parser.add_argument("--answer-only", action="store_true", help="leave the solution out")
    parser.add_argument("--names", metavar="FILE", help="other categories and items, as JSON")
    parser.add_argument("--split", default="train", help="train (default), test or all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", default="pq", help="pq (default), or qp for the question first")
    parser.add_argument("--reask", action="store_true", help="ask a new question of each problem")
    parser.add_argument("--retry-rate", type=float, default=0.0, help="of mistakes taken back")
    parser.add_argument("--retry-weak", action="store_true", help="mistakes are later steps")
    world = parser.add_argument_group("a smaller world")
    world.add_argument("--modulus", type=int, default=World.modulus)
    world.add_argument("--hierarchies", type=int, default=World.hierarchies)
    world.add_argument("--category-size", type=int, default=World.category_size)
    world.add_argument("--ordered-letters", action="store_true")
    world.add_argument("--ordered-names", action="store_true")
    world.add_argument("--tokens", default=World.tokens, help=", ".join(TOKENS))


def problem_set(flags: argparse.Namespace) -> ProblemSet:
    knobs = (field.name for field in dataclasses.fields(World) if field.name in flags)
    world = World(**{knob: getattr(flags, knob) for knob in knobs})
    return ProblemSet(
        max_op=flags.max_op if flags.op is None else flags.op,
        max_ip=flags.max_ip,
        exact_op=flags.op is not None,
        split=flags.split,
        format=flags.format,
        reask=flags.reask,
        retry_rate=flags.retry_rate,
        retry_weak=flags.retry_weak,
        uniform_op=flags.uniform_op,
        world=world.with_names(flags.names) if flags.names else world,
        min_ip=flags.min_ip,
        min_op=flags.min_op,
        op_weights=flags.op_weights,
        answer_only=flags.answer_only,
    )
