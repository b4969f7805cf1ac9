"""The sentences of E2 to E7. The first ids are the relations, and the entity tokens follow."""

import dataclasses
from typing import NamedTuple

import numpy as np

from igsm.errors import UserError

FORWARD, BACKWARD, BOTH_WAYS = 0, 1, 2
INDIRECT = BACKWARD  # a chain has no backward relation, and uses its id
_FULL_SHARE = 0.7
_PARTNERS, _TRAINED_PARTNERS = 10, 7


class Sentences(NamedTuple):
    train: np.ndarray  # [sentences, tokens]; each ends in its answer
    validation: np.ndarray


class EntityFacts(NamedTuple):
    """Pairs of single entity tokens, for the weight plots."""

    sources: np.ndarray
    targets: np.ndarray
    split: str


class Drawn(NamedTuple):
    sentences: Sentences
    facts: dict[str, EntityFacts]
    entities: np.ndarray  # role by role


@dataclasses.dataclass(frozen=True)
class SentenceTask:
    kind: str  # "reversal", "chain", "in context" or "correlated"
    vocabulary: int
    full: int
    held: int
    length: int = 1  # of an entity, in tokens

    @staticmethod
    def sized_by_vocabulary(kind: str, vocabulary: int) -> "SentenceTask":
        full = round(_FULL_SHARE * (vocabulary // 4))
        return SentenceTask(kind, vocabulary, full, vocabulary // 4 - full)

    @property
    def tokens(self) -> int:
        return self._relations + self.vocabulary

    @property
    def _relations(self) -> int:
        return 3 if self.kind == "in context" else 2

    @property
    def sentence_length(self) -> int:
        return 7 if self.kind == "in context" else 2 * self.length + 1

    def check(self, key: str) -> None:
        """Refuses sizes that cannot make a split, naming the config key that gave them."""
        count, alphabet = self.full + self.held, self.vocabulary // 4
        if self.kind == "in context":
            possible, wanted = 0 < count <= self.vocabulary - _PARTNERS, "at least 13 tokens"
        elif min(self.full, self.held, self.length) < 1:
            possible, wanted = False, "a full and a held fact, which takes 8 tokens or more"
        elif self.kind == "correlated":
            possible, wanted = count + 3 <= self.vocabulary, f"{count + 3} tokens"
        else:
            possible = count <= alphabet ** min(self.length, 64)
            wanted = f"{count} different entities from {alphabet} tokens a role"
        if not possible:
            raise UserError(
                f"{key} cannot make a split: {self.kind} with a vocabulary of {self.vocabulary}, "
                f"{self.full} full and {self.held} held needs {wanted}"
            )

    def draw(self, rng: np.random.Generator) -> Drawn:
        tokens = self._relations + rng.permutation(self.vocabulary)
        count = self.full + self.held
        if self.kind == "in context":
            return _in_context(rng, tokens[:count], tokens[-_PARTNERS:])
        if self.kind == "correlated":
            roles = [np.c_[np.full(count, role), tokens[:count]] for role in tokens[-3:]]
            return _chain(self.full, *roles)
        alphabets = tokens[: self.vocabulary // 4 * 4].reshape(4, -1)
        a, b, c = (_words(rng, alphabet, count, self.length) for alphabet in alphabets[:3])
        if self.kind == "reversal":
            return _reversal(rng, self.full, a, b)
        return _chain(self.full, a, b, c)


def _words(rng: np.random.Generator, alphabet: np.ndarray, count: int, length: int) -> np.ndarray:
    words: dict[tuple, None] = {}
    while len(words) < count:
        words |= dict.fromkeys(map(tuple, rng.choice(alphabet, (count, length))))
    return np.array(list(words)[:count])


def _say(source: np.ndarray, relation: int, target: np.ndarray) -> np.ndarray:
    return np.c_[source, np.full(len(source), relation), target].astype(np.int32)


def _facts(sentences: np.ndarray, split: str = "train") -> EntityFacts:
    return EntityFacts(sentences[:, 0], sentences[:, -1], split)


def _reversal(rng: np.random.Generator, full: int, a: np.ndarray, b: np.ndarray) -> Drawn:
    forward, backward = _say(a, FORWARD, b), _say(b, BACKWARD, a)
    heads = rng.random((len(a) - full, 1)) < 0.5
    seen = np.where(heads, forward[full:], backward[full:])
    unseen = np.where(heads, backward[full:], forward[full:])
    facts = {
        "full, A to B": _facts(forward[:full]),
        "full, B to A": _facts(backward[:full]),
        "held, seen": _facts(seen),
        "held, unseen": _facts(unseen, "validation"),
    }
    train = np.concatenate([forward[:full], backward[:full], seen])
    return Drawn(Sentences(train, unseen), facts, np.r_[a[:, 0], b[:, 0]])


def _chain(full: int, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Drawn:
    first, second, both = _say(a, FORWARD, b), _say(b, FORWARD, c), _say(a, INDIRECT, c)
    facts = {
        "full, A to B": _facts(first[:full]),
        "full, B to C": _facts(second[:full]),
        "full, A to C": _facts(both[:full]),
        "held, A to B": _facts(first[full:]),
        "held, B to C": _facts(second[full:]),
        "held, A to C": _facts(both[full:], "validation"),
    }
    train = np.concatenate([first, second, both[:full]])
    return Drawn(Sentences(train, both[full:]), facts, np.r_[a[:, 0], b[:, 0], c[:, 0]])


def _in_context(rng: np.random.Generator, a: np.ndarray, b: np.ndarray) -> Drawn:
    def say(partners: np.ndarray) -> np.ndarray:
        entity, other = np.repeat(a, partners.shape[1]), partners.ravel()
        return _say(_say(entity, FORWARD, other), BOTH_WAYS, _say(other, BACKWARD, entity))

    shuffled = rng.permuted(np.tile(b, (len(a), 1)), axis=1)
    splits = np.split(shuffled, [_TRAINED_PARTNERS], axis=1)
    return Drawn(Sentences(*map(say, splits)), {}, np.r_[a, b])
