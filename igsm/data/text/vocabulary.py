"""Assigns a world's token ids, and encodes and decodes its text."""

import functools
import re
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array

from igsm.data.integers.concatenation import MAX_LENGTH, PieceTable
from igsm.data.settings import World
from igsm.data.text import plan
from igsm.data.text.phrasebook import phrasebook
from igsm.data.text.wording import grouped_names, questions, table
from igsm.errors import UserError
from igsm.language.direct import with_letters, without_letters
from igsm.language.phrases import MARKERS, WORD, Phrase
from igsm.language.terse import IMPLIED, with_implied_words
from igsm.language.uses import is_parameter, with_use, without_use

# With one token a parameter, a question is "How many", the parameter, and "have?".
_ASKED = re.compile(r"(?<=How many)[^?.]+?(?= have\?)")


def _with_questions(text: str, wordings: dict[str, str]) -> str:
    return _ASKED.sub(lambda asked: wordings.get(asked[0], asked[0]), text) if wordings else text


def _units(text: str, scheme: str) -> list[str]:
    """Splits a piece into the stretches of text that are looked up whole."""
    if scheme in ("gpt2", "word"):
        return re.findall(WORD, text)
    return [part for part in (re.split("('s)", text) if scheme == "name" else [text]) if part]


class Vocabulary:
    """`tokens[id]` is each token's text. With GPT-2's tokens, `gpt2_ids[id]` is its id there."""

    def __init__(self, world: World) -> None:
        self._as_read = questions(world) if world.whole_parameters else {}
        self._as_tokens = {read: token for token, read in self._as_read.items()}
        self._plan = world.kind.is_plan
        self._scheme = world.tokens
        self._direct, self._uses = world.names_operands, world.tokens == "uses"
        self._terse = self._direct or world.tokens == "terse"
        pieces = [_units(text, world.tokens) for text in phrasebook(world).texts]
        units = list(dict.fromkeys(unit for piece in pieces for unit in piece))
        self.gpt2_ids: np.ndarray | None = None
        if world.tokens == "gpt2":
            gpt2 = table(world.lexicon, "gpt2")
            ids = gpt2["ids"] | {marker.value: id_ for marker, id_ in MARKERS.items()}
            parts = {unit: gpt2["words"].get(unit, [unit]) for unit in units}
            self.tokens = sorted(
                {part for unit in units for part in parts[unit]}, key=ids.__getitem__
            )
            self.gpt2_ids = np.array([ids[token] for token in self.tokens])
        else:
            parts = {unit: [] if self._terse and unit in IMPLIED else [unit] for unit in units}
            self.tokens = [unit for unit in units if parts[unit]]
            if self._uses:  # so that each parameter's ids start at a multiple of four
                self.tokens.sort(key=lambda token: not is_parameter(token))
        self._ids = compact = {token: index for index, token in enumerate(self.tokens)}
        self.unit_ids = {unit: [compact[part] for part in parts[unit]] for unit in units}
        self._longest_unit = max(len(re.findall(WORD, unit)) for unit in units)
        spelt = [[i for unit in piece for i in self.unit_ids[unit]] for piece in pieces]
        if sum(map(len, spelt)) >= MAX_LENGTH:
            raise UserError("the names take too many tokens in all; use fewer or shorter ones")
        self.table = PieceTable.of(spelt)
        self.size = len(self.tokens)
        self.end = self.id(Phrase.END)
        # For each id: whether the solution comes next, and whether it can close a step of one.
        self.ends_prompt = np.array(
            [token.endswith(world.kind.end_of_prompt) for token in self.tokens]
        )
        self.ends_step = np.array(
            [token.endswith(".") if self._plan else token == "." for token in self.tokens]
        )

    def id(self, phrase: Phrase) -> int:
        """The id of a phrase that is one token: a marker, or the full stop."""
        (token,) = self.unit_ids[phrase.value]
        return token

    def step_ends(self, ids: Array) -> Array:
        """Which of `ids[rows, tokens]` close a sentence that is no retry."""
        stops = jnp.asarray(self.ends_step)[ids]
        if not (back := self.unit_ids.get(_units(Phrase.BACK, self._scheme)[0])):
            return stops
        is_back = ids == back[0]
        # In a plan, BACK follows a whole step. Elsewhere the full stop follows it.
        beside = ((0, 0), (0, 1)) if self._plan else ((0, 0), (1, 0))
        near = jnp.pad(is_back[:, 1:] if self._plan else is_back[:, :-1], beside)
        return stops & ~is_back & ~near

    def decode(self, ids: Iterable[int]) -> str:
        """The text, with markers as `<problem>`, `<solution>`, `<answer>` and `<end>`."""
        tokens: Iterable[str] = map(self._token, ids)
        if self._plan:
            return plan.as_text(tokens)
        tokens = with_letters(map(without_use, tokens)) if self._direct else tokens
        text = "".join(with_implied_words(tokens) if self._terse else tokens)
        return _with_questions(text, self._as_read)

    def encode(self, text: str) -> list[int]:
        """The inverse of `decode`. Every word needs its space in front, the first one too.

        With `plan` or `uses`, a parameter gets the token of its use.
        """
        if self._plan:
            return [self._plan_id(token) for token in plan.as_tokens(text)]
        words = re.findall(WORD, _with_questions(text, self._as_tokens))
        ids: list[int] = []
        start, previous = 0, ""
        while start < len(words):
            for end in range(min(len(words), start + self._longest_unit), start, -1):
                if (unit := "".join(words[start:end])) in self.unit_ids:
                    break
            else:
                raise UserError(self._unknown(words[start : start + self._longest_unit]))
            ids += self.unit_ids[with_use(unit, previous) if self._uses else unit]
            start, previous = end, unit
        if self._direct:
            return [self._ids[token] for token in without_letters(self.tokens[i] for i in ids)]
        return ids

    def _token(self, id_: int) -> str:
        if not 0 <= id_ < self.size:
            raise UserError(f"{id_} is no token id: the vocabulary has 0 to {self.size - 1}")
        return self.tokens[id_]

    def _plan_id(self, token: str) -> int:
        if token not in self._ids:
            raise UserError(self._unknown(re.findall(WORD, token)))
        return self._ids[token]

    def _unknown(self, words: list[str]) -> str:
        known = {word for unit in self.unit_ids for word in re.findall(WORD, unit)}
        culprit = next((word for word in words if word not in known), "".join(words))
        return f"{culprit.strip()!r} is not in the model's vocabulary; use the words of its world"


@functools.cache
def vocabulary(world: World) -> Vocabulary:
    return Vocabulary(world)


@functools.cache
def lexicon_of(world: World) -> dict:
    """As much of the two tables as the world uses."""
    names = grouped_names(world)
    if world.tokens != "gpt2":
        return {"names": names}
    words, whole = vocabulary(world), table(world.lexicon, "gpt2")
    ids = {token: whole["ids"][token] for token in words.tokens if token in whole["ids"]}
    split = {unit: whole["words"][unit] for unit in words.unit_ids if unit in whole["words"]}
    return {"names": names, "gpt2": {"ids": ids, "words": split}}
