"""Tokenizes and batches prompts, and records the positions to patch."""

import functools
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from igsm.errors import UserError
from models.pretrained import end_tokens, model_folder


class Prompt(NamedTuple):
    tokens: tuple[int, ...]
    marks: tuple[int, ...]  # where each example ends in its answer
    answer: tuple[int, ...]
    ending: str  # an answer is over at a token that starts with this


class Batch(NamedTuple):
    """Prompts padded on the right, with the first token of each answer."""

    tokens: np.ndarray
    marks: np.ndarray  # booleans, like the tokens
    last: np.ndarray
    answers: np.ndarray

    @staticmethod
    def of(prompts: Sequence[Prompt]) -> "Batch":
        last = np.array([len(prompt.tokens) - 1 for prompt in prompts])
        tokens = np.zeros((len(prompts), last.max() + 1), np.int32)
        marks = np.zeros(tokens.shape, bool)
        for row, prompt in enumerate(prompts):
            tokens[row, : len(prompt.tokens)], marks[row, list(prompt.marks)] = prompt.tokens, True
        return Batch(tokens, marks, last, np.array([prompt.answer[0] for prompt in prompts]))

    def select(self, rows: np.ndarray) -> "Batch":
        return Batch(*(field[rows] for field in self))

    @property
    def ends(self) -> np.ndarray:
        return np.arange(self.tokens.shape[1]) == self.last[:, None]


class Lexicon:
    def __init__(self, tokenizer: Tokenizer, end_tokens: Collection[int]) -> None:
        self._tokenizer, self._end_tokens = tokenizer, set(end_tokens)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.start = self.encode("")  # a BOS token, if the tokenizer adds one
        self.pool = sorted(filter(re.compile("[A-Za-z]+").fullmatch, tokenizer.get_vocab()))

    @staticmethod
    def load(model: str) -> "Lexicon":
        folder = model_folder(model, "tokenizer.json")
        try:
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # the library raises no narrower kind
            raise UserError(f"cannot read {folder / 'tokenizer.json'}: {error}") from error
        return Lexicon(tokenizer, [id_ for ids in end_tokens(model) for id_ in ids])

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=False)

    @functools.cached_property
    def pool_ids(self) -> np.ndarray:
        return np.array([self._tokenizer.token_to_id(word) for word in self.pool])

    def ends(self, token: int, ending: str) -> bool:
        return token in self._end_tokens or self.decode([token]).startswith(ending)

    def prompt(
        self,
        parts: Sequence[str],
        marked: Sequence[int],
        answer: str,
        ending: str = "\n",
        one_token_each: bool = False,
    ) -> Prompt | None:
        """None unless each marked part is one token, and the answer starts a token."""
        text = "".join(parts)
        encoded, whole = self._tokenizer.encode(text), self.encode(text + answer)
        starts = [0, *itertools.accumulate(map(len, parts))]
        places = {}
        for part in range(len(parts)) if one_token_each else marked:
            place = encoded.char_to_token(starts[part + 1] - 1)
            # Some decoders drop a text's first space.
            if place is None or self.decode([encoded.ids[place]]).strip(" ") != parts[part].strip(
                " "
            ):
                return None
            places[part] = place
        tokens = encoded.ids
        if whole[: len(tokens)] != tokens or len(whole) == len(tokens):
            return None
        if one_token_each and len(whole) != len(self.start) + len(parts) + 1:
            return None
        marks = tuple(places[part] for part in marked)
        return Prompt(tuple(tokens), marks, tuple(whole[len(tokens) :]), ending)
