"""Flags that several commands share."""

import argparse
import dataclasses
from collections.abc import Sequence

from igsm.errors import UserError
from igsm.runs.runtime import Cluster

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
    """What the flags of `add_cluster_flags` say, for `igsm.runs.runtime.started`."""
    return Cluster(**{f.name: getattr(args, f.name) for f in dataclasses.fields(Cluster)})
