"""Flags that several commands share."""

import argparse
import dataclasses
import math
import sys
from collections.abc import Sequence

from igsm.errors import UserError
from igsm.runs.mesh.hardware import ACCELERATORS
from igsm.runs.mesh.processes import Cluster

_PREFIX = "--config."


def parse_with_overrides(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, str]]:
    """The parser's flags, and each `--config.KEY=VALUE` or `--config.KEY VALUE` by its key."""
    parser.epilog = "--config.KEY=VALUE sets a config key, as in --config.eval.seed=1"
    rest, overrides, words = [], {}, iter(argv)
    for word in words:
        if not word.startswith(_PREFIX):
            rest.append(word)
            continue
        key, has_value, value = word.removeprefix(_PREFIX).partition("=")
        if not has_value and (value := next(words, "--")).startswith("--"):
            raise UserError(f"{word} needs a value, as in {word}=VALUE")
        overrides[key] = value
    return parser.parse_args(rest), overrides


def add_recompute_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recompute", action="store_true", help="reuse no stored result and no stored probe"
    )


def add_trust_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code", action="store_true", help="run the block.py that the run directory holds"
    )


def text_or_stdin(text: str) -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace") if text == "-" else text


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def add_dry_run_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("planning a job")
    add = group.add_argument
    add("--dry-run", action="store_true", help="print the memory, time and cost, and stop")
    add("--device", choices=ACCELERATORS, type=str.lower, help="plan for this kind; none is needed")
    add("--devices", type=int, metavar="N", help="how many of --device a run has (default: 1)")
    add("--rate", type=positive, help="one device's FLOP/s, in place of the assumed rate")
    return group


def check_dry_run_flags(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    if args.device and not args.dry_run:
        parser.error("--device is for --dry-run; a run uses the devices that it finds")
    if args.devices is not None and not (args.device and args.devices >= 1):
        parser.error("--devices must be at least 1, and needs --device")


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several processes or devices").add_argument
    add("--distributed", action="store_true", help="let JAX find the cluster: TPU pod, Slurm, MPI")
    add("--coordinator", metavar="HOST:PORT", help="or name it: the address of process 0")
    add("--num-processes", type=int, metavar="N")
    add("--process-id", type=int, metavar="I")
    add(
        "--peer-timeout",
        type=int,
        default=Cluster.peer_timeout,
        metavar="SECONDS",
        help="silence after which a process counts as dead (default: %(default)s)",
    )
    add("--simulate-devices", type=int, metavar="N", help="use N CPU devices in this process")


def cluster(args: argparse.Namespace) -> Cluster:
    """What the flags of `add_cluster_flags` say."""
    return Cluster(**{f.name: getattr(args, f.name) for f in dataclasses.fields(Cluster)})
