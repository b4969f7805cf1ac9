"""Loads the pretrained model, runs it in batches, and grades its answers."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from igsm.errors import UserError
from igsm.runs.mesh import make_mesh
from igsm.studies.symbolic.text import Batch, Lexicon, Prompt
from models import Transformer
from models.pretrained import PretrainedError, load_pretrained

Tree = TypeVar("Tree")
Draw = Callable[[], Sequence[Prompt | None]]

_LONGEST_OUTPUT = 10
_REJECTIONS = 1_000  # in a row, after which there are taken to be no more prompts


@jax.jit
def _likeliest(model: Transformer, tokens_BT: jax.Array, places_BP: jax.Array) -> jax.Array:
    states = jnp.take_along_axis(model.final_states(tokens_BT), places_BP[..., None], axis=1)
    return model.logits(states).argmax(-1)


def distinct(draw: Draw, count: int) -> Iterator[tuple[Prompt, ...]]:
    """Up to `count` groups that the tokenizer can spell, no two with the same first prompt."""
    seen: set[tuple[int, ...]] = set()
    rejected = 0
    while len(seen) < count and rejected < _REJECTIONS:
        drawn = draw()
        group = tuple(prompt for prompt in drawn if prompt)
        if len(group) < len(drawn) or group[0].tokens in seen:
            rejected += 1
            continue
        seen.add(group[0].tokens)
        rejected = 0
        yield group


@dataclasses.dataclass(frozen=True, eq=False)
class PretrainedModel:
    config: ConfigDict
    model: Transformer
    lexicon: Lexicon

    @staticmethod
    def load(config: ConfigDict) -> "PretrainedModel":
        try:
            model = load_pretrained(config.model, make_mesh(config.mesh.fsdp), config.dtype)
            lexicon = Lexicon.load(config.model)
        except PretrainedError as error:
            raise UserError(str(error)) from None
        longest = 6 * max(config.accuracy.shots + config.mediation.shots) + 4 + _LONGEST_OUTPUT
        longest = len(lexicon.start) + max(longest, 2 * config.prefix.tokens)
        if 0 < model.config.max_positions < longest:
            raise UserError(
                f"{config.model} has {model.config.max_positions} positions, and the prompts need "
                f"{longest}; lower accuracy.shots, mediation.shots or prefix.tokens"
            )
        return PretrainedModel(config, model, lexicon)

    def rng(self, *purpose: object) -> np.random.Generator:
        """Each purpose has its own stream, so no experiment depends on which others ran."""
        return np.random.default_rng([self.config.seed, zlib.crc32(repr(purpose).encode())])

    def _rows_at_once(self, width: int, share: float) -> int:
        return max(1, int(share * self.config.machine.tokens_at_once) // width)

    def _in_batches(self, compute: Callable[[np.ndarray], Tree], count: int, size: int) -> Tree:
        """`compute(rows)` for all `count` rows, in batches of one size."""
        starts = tqdm(range(0, count, size), leave=False, disable=None, delay=2)
        parts = [
            jax.device_get(compute(np.minimum(start + np.arange(size), count - 1)))
            for start in starts
        ]
        return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)

    def _next_tokens(self, texts: Sequence[Sequence[int]], count: int, width: int) -> np.ndarray:
        """The likeliest token after each of a text's last `count` tokens."""
        tokens = np.array([[*text, *[0] * (width - len(text))] for text in texts], np.int32)
        places = np.array([len(text) for text in texts])[:, None] + np.arange(-count, 0)
        # Two sizes, since a search grades many handfuls and each new size is compiled.
        size = self._rows_at_once(width, 1)
        size = size if len(texts) > size // 2 else self._rows_at_once(width, 1 / 5)
        return self._in_batches(
            lambda rows: _likeliest(self.model, tokens[rows], places[rows]), len(texts), size
        )

    def grade(self, prompts: Sequence[Prompt]) -> tuple[np.ndarray, np.ndarray]:
        """Whether greedy decoding gives just the answer and then ends; and its first token alone.

        One pass over a prompt and its answer settles this, unless the model spells it otherwise.
        """
        correct, first = np.zeros((2, len(prompts)), bool)
        if not prompts:
            return correct, first
        texts = [prompt.tokens + prompt.answer for prompt in prompts]
        width, longest = max(map(len, texts)), max(len(prompt.answer) for prompt in prompts)
        written = {}
        for row, guesses in enumerate(self._next_tokens(texts, longest + 1, width).tolist()):
            answer = prompts[row].answer
            guesses = guesses[-len(answer) - 1 :]
            agreed = next((at for at, x in enumerate(answer) if x != guesses[at]), len(answer))
            written[row], first[row] = guesses[: agreed + 1], agreed > 0
        while written:
            verdicts = {row: self._verdict(prompts[row], output) for row, output in written.items()}
            correct[[row for row, verdict in verdicts.items() if verdict]] = True
            written = {row: written[row] for row, verdict in verdicts.items() if verdict is None}
            if written:
                longer = [[*prompts[row].tokens, *output] for row, output in written.items()]
                room = max(len(prompt.tokens) for prompt in prompts) + _LONGEST_OUTPUT
                more = self._next_tokens(longer, 1, room).tolist()
                written = {row: written[row] + x for row, x in zip(written, more, strict=True)}
        return correct, first

    def _verdict(self, prompt: Prompt, written: list[int]) -> bool | None:
        """None while it may yet become the answer."""
        answer, decode = self.lexicon.decode(prompt.answer), self.lexicon.decode
        if self.lexicon.ends(written[-1], prompt.ending):
            return decode(written[:-1]) == answer
        if len(written) >= _LONGEST_OUTPUT:
            return decode(written) == answer
        return None if answer.startswith(decode(written)) else False

    def solved(self, draw: Draw, wanted: int, graded: int = 1) -> list[tuple[Prompt, ...]]:
        """Groups whose first `graded` prompts the model gets right; fewer if the tries run out."""
        candidates = distinct(draw, wanted * self.config.tries)
        found: list[tuple[Prompt, ...]] = []
        while len(found) < wanted and (first := next(candidates, None)):
            # Just one batch, so that none of it is padding.
            size = self._rows_at_once(len(first[0].tokens + first[0].answer), 1)
            groups = [first, *islice(candidates, size - 1)]
            for place in range(graded):
                right, _ = self.grade([group[place] for group in groups])
                groups = [group for group, ok in zip(groups, right, strict=True) if ok]
            found += groups
        return found[:wanted]

    def over(self, compute: Callable[..., Tree], *batches: Batch) -> Tree:
        """`compute` on the same few rows of each batch: few, since patching multiplies them."""
        count, width = batches[0].tokens.shape
        turns = math.ceil(count / self._rows_at_once(width, 1 / 3))
        return self._in_batches(
            lambda rows: compute(*(batch.select(rows) for batch in batches)),
            count,
            math.ceil(count / turns),
        )
