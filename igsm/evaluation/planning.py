"""Planning alone: given part of the true solution, does the model choose a right next parameter?"""

import collections
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from igsm.data import ProblemSet
from igsm.data.labels import Facts, facts_of
from igsm.data.records import Chunk, records_of, slot_names
from igsm.data.text import longest_mention
from igsm.data.vocabulary import vocabulary
from igsm.data.wording import Phrase
from igsm.evaluation.decoding import Decoder
from igsm.evaluation.intervals import share_line
from igsm.evaluation.settings import planning_sets
from igsm.evaluation.solving import Solver
from igsm.evaluation.subject import Subject, draw
from igsm.runs.results import Line

_CHOSEN = re.compile(rf"{Phrase.DEFINE} (.+?){Phrase.AS}\b")


class _Crossroads(NamedTuple):
    """The place after some of a problem's true steps."""

    prompt: np.ndarray
    distance: int  # from the question, of the nearest right parameter
    right: set[str]  # computable, and needed
    computable: set[str]
    chance: float  # of being right, for one who picks among the graph's computable parameters


def _crossroads(solving: Solver, chunk: Chunk) -> Iterator[_Crossroads]:
    """For each problem, a random one at each distance that it has. Far ones are rare otherwise."""
    world, words = solving.world, vocabulary(solving.world)
    facts: Facts = jax.device_get(facts_of(chunk.problems, world.modulus))
    for lane, record in enumerate(records_of(world, chunk)):
        own, names = Facts(*(field[lane] for field in facts)), slot_names(record["layers"])
        tokens = np.r_[words.end, chunk.tokens[lane]]
        marker = np.argmax(tokens == words.id(Phrase.SOLUTION))
        ends = [marker, *marker + np.flatnonzero(tokens[marker:] == words.id(Phrase.FULL_STOP))]
        places = {}
        for step in np.random.default_rng([solving.seed, record["index"]]).permutation(
            len(ends) - 1
        ):
            ready = np.asarray(own.can_next(np.asarray(step)))
            good = ready & own.needed
            distance = int(own.distance[good].min())
            right, computable = (
                {names[slot] for slot in np.flatnonzero(x).tolist()} for x in (good, ready)
            )
            chance = good.sum() / (ready & own.in_graph).sum()
            places[distance] = _Crossroads(
                tokens[: ends[step] + 1], distance, right, computable, chance
            )
        yield from places.values()


def _measure(subject: Subject, solving: Solver, problems: ProblemSet) -> list[Line]:
    words, by_distance = vocabulary(solving.world), collections.defaultdict(list)
    most = len(words.encode(Phrase.DEFINE + Phrase.AS)) + longest_mention(solving.world)
    for group in solving.together(draw(subject.config, problems, subject.config.eval.problems)):
        places = [place for chunk in group for place in _crossroads(solving, chunk)]
        places.sort(key=lambda place: len(place.prompt))
        texts = solving.continued([place.prompt for place in places], most)
        for place, text in zip(places, texts, strict=True):
            named = _CHOSEN.match(words.decode(text[len(place.prompt) :].tolist()))
            chosen = named[1] if named else ""
            outcome = (chosen in place.right, chosen in place.computable, place.chance)
            by_distance[place.distance].append(outcome)
    lines = []
    for distance, outcomes in sorted(by_distance.items()):
        right, computable, chance = np.mean(outcomes, axis=0).tolist()
        line = share_line("planning", right, len(outcomes)) | {"distance": distance}
        lines.append(line | {"computable": computable, "chance": chance})
    return lines


def planning(subject: Subject) -> list[Line]:
    config, lines = subject.config, []
    solving = subject.solver(Decoder())
    settings = {"count": config.eval.problems, "context": config.eval.context}
    for problems in planning_sets(config):
        measure = functools.partial(_measure, subject, solving, problems)
        lines += subject.cell("planning", problems, "greedy", settings, measure)
    return lines
