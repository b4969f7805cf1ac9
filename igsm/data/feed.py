"""Serves igsm's training rows as a Grain dataset, for use with another trainer.

Each process has its rows made by a helper process of its own, on the CPU. So the dataset can be
forked, as a PyTorch `DataLoader` does, and JAX never takes the trainer's accelerator.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from typing import Any, NamedTuple, SupportsIndex

import jax
import numpy as np

from igsm.compilation import cache_compilations
from igsm.data.rows import Role, Rows, check_context, pack_rows
from igsm.data.settings import ProblemSet
from igsm.data.source import MAX_INDEX, Source
from igsm.data.text.vocabulary import vocabulary
from igsm.errors import UserError
from igsm.requirements import require_among

NO_LOSS = -100  # the label that PyTorch's cross entropy ignores
_ROWS_AT_ONCE, _BLOCKS_KEPT = 256, 4


def training_rows(
    problems: ProblemSet,
    context: int,
    *,
    seed: int = 0,
    loss_on: str = "all",
    gpt2_ids: bool = False,
) -> Any:
    """An endless `grain.MapDataset`, whose element n is row n of a run with these settings.

    `input_ids` is the end marker and then the row's `context` tokens. `labels` is the same, with
    -100 where there is no loss. Read it in order: the rows are independent, and made in blocks.
    """
    import grain  # which takes a second

    require_among({"loss_on": loss_on}, "loss_on", ("all", "solution"))
    if gpt2_ids and problems.world.tokens != "gpt2":
        raise UserError(f"gpt2_ids needs the gpt2 tokens, not {problems.world.tokens}")
    source = _RowSource(_Order(problems, context, seed), loss_on, gpt2_ids)
    source[0]  # so that a wrong setting is refused here, and workers find the program compiled
    return grain.MapDataset.source(source).repeat()


class _Order(NamedTuple):
    problems: ProblemSet
    context: int
    seed: int


class _RowSource:
    def __init__(self, order: _Order, loss_on: str, gpt2_ids: bool) -> None:
        self._settings = (order, loss_on, gpt2_ids)
        self._helpers: dict[int, _Helper] = {}  # by process, since a fork inherits its parent's

    def __reduce__(self) -> tuple:
        return _RowSource, self._settings

    def __repr__(self) -> str:
        return f"training rows of {self._settings}"  # Grain's checkpoints compare it

    def __len__(self) -> int:
        return MAX_INDEX

    def __getitem__(self, index: SupportsIndex) -> dict[str, np.ndarray]:
        (order, loss_on, gpt2_ids), pid = self._settings, os.getpid()
        helper = self._helpers.get(pid) or self._helpers.setdefault(pid, _Helper(order))
        number, place = divmod(int(index), _ROWS_AT_ONCE)
        rows, words = helper.block(number), vocabulary(order.problems.world)
        ids = np.r_[words.end, rows.tokens[place]].astype(np.int64)
        ids = words.gpt2_ids[ids] if gpt2_ids else ids  # type: ignore[index]
        has_loss = np.r_[False, (rows.roles[place] != Role.PROBLEM) | (loss_on == "all")]
        return {"input_ids": ids, "labels": np.where(has_loss, ids, NO_LOSS)}


class _Helper:
    """The helper process. It starts with the first request, and ends when its input is closed."""

    def __init__(self, order: _Order) -> None:
        self._order, self._lock = order, threading.Lock()
        self._blocks: dict[int, Rows] = {}

    def block(self, number: int) -> Rows:
        with self._lock:
            if number not in self._blocks:
                self._blocks = dict(
                    [*self._blocks.items(), (number, self._ask(number))][-_BLOCKS_KEPT:]
                )
            return self._blocks[number]

    @functools.cached_property
    def _process(self) -> Any:
        command = [sys.executable, "-c", "from igsm.data.feed import serve; serve()"]
        changes = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
        # In a session of its own, so that Ctrl-C reaches only the trainer.
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | changes,
            start_new_session=True,
        )
        weakref.finalize(self, _end, process, os.getpid())
        return process

    def _ask(self, number: int) -> Rows:
        try:
            pickle.dump((self._order, number), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except BaseException as error:
            # Its reply may be half read, so the next request starts a new process.
            _end(vars(self).pop("_process"), os.getpid())
            if isinstance(error, EOFError | BrokenPipeError):
                raise ChildProcessError("the process that makes the rows has ended") from error
            raise
        if isinstance(answer, UserError):
            raise answer
        return answer


def _end(process: subprocess.Popen, owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        with contextlib.suppress(ValueError):  # if it was ended before
            process.communicate()


def serve() -> None:
    """The helper's main loop."""
    cache_compilations()
    pack, check_once = jax.jit(pack_rows, static_argnums=2), functools.cache(check_context)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            (problems, context, seed), number = pickle.load(sys.stdin.buffer)
            indices = (number * _ROWS_AT_ONCE + np.arange(_ROWS_AT_ONCE)).astype(np.uint32)
            try:
                check_once(problems, context)
                answer = jax.device_get(
                    pack(Source.create(problems, seed, "rows"), indices, context)
                )
                if (answer.roles == Role.PADDING).any():
                    raise UserError("the generator failed to fill a row; raise max_ip or lower op")
            except UserError as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
