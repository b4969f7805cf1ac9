"""The `igsm` command: picks the subcommand, and turns a user's mistake into one line."""

import argparse
import importlib
import keyword
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from igsm.errors import UserError, WorkFailed

# Each is a module of this package with `main(argv) -> int`, imported only when it is called,
# so that `igsm check` does not wait for JAX.
COMMANDS = {
    "generate": "write problems as JSON lines or token ids",
    "show": "draw a problem's structure and dependency graph",
    "check": "grade solutions from their text",
    "train": "train a model, or resume its run",
    "eval": "evaluate and probe a run's checkpoint",
    "solve": "have a run's model solve one problem",
    "view": "write a page that shows a run's model at work on single problems",
    "sweep": "train, evaluate and probe a grid of models, or resume it",
    "status": "show where each cell of a sweep stands",
    "report": "write the page, figures and CSV of a run, a sweep or a study",
    "study": "run a companion study: reversal or symbolic",
    "selftest": "check and time new hardware before a long job",
    "export": "write a checkpoint as a Hugging Face model",
    "import": "make a run of a Hugging Face model, to evaluate and probe it",
    "templates": "count repeated solution templates, and bound their number",
    "baselines": "print the probes' majority guesses",
}

_EXTRAS = dict.fromkeys(("huggingface_hub", "safetensors", "tokenizers"), "hf")
_EXTRAS["pyarrow"] = "parquet"


class Parser(argparse.ArgumentParser):
    """Reports a wrong flag like any other mistake of the user's."""

    def __init__(self, command: str) -> None:
        super().__init__(f"igsm {command}", description=COMMANDS[command], allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")


def _dispatch(argv: Sequence[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print("usage: igsm COMMAND [--help], or igsm --version\n")
        for name, purpose in COMMANDS.items():
            print(f"  {name:<10} {purpose}")
        return 0
    if argv[0] == "--version":
        from importlib import metadata  # slow to import, and nothing else needs it

        print(f"igsm {metadata.version('igsm')}")
        return 0
    if argv[0] not in COMMANDS:
        raise UserError(f"no command {argv[0]!r}; choose from {', '.join(COMMANDS)}")
    try:
        return importlib.import_module(
            f"igsm.cli.{argv[0]}" + "_" * keyword.iskeyword(argv[0])
        ).main(argv[1:])
    except ModuleNotFoundError as error:
        if extra := _EXTRAS.get(str(error.name)):
            raise UserError(f'this needs {error.name}: run pip install ".[{extra}]"') from None
        raise


def _log_to_stderr() -> None:
    logger = logging.getLogger("igsm")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def main(argv: Sequence[str] | None = None) -> int:
    return as_command(lambda: _dispatch(sys.argv[1:] if argv is None else argv))


def as_command(work: Callable[[], int]) -> int:
    """The exit status of `work`, with its log and any error that igsm can explain on stderr."""
    _log_to_stderr()
    try:
        return work()
    except BrokenPipeError:
        # The reader, say `head`, has had enough. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, WorkFailed, OSError) as error:
        print(f"igsm: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError | FileNotFoundError) else 1
    except KeyboardInterrupt:
        return 130
