"""Planning alone: given part of the true solution, does the model choose a right next parameter?"""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from igsm.data import ProblemSet
from igsm.data.graphs.labels import Facts, facts_of
from igsm.data.records import Chunk, records_of, slot_names
from igsm.data.text.sentences import longest_mention
from igsm.data.text.vocabulary import vocabulary
from igsm.evaluation.evaluated import EvaluatedModel, draw
from igsm.evaluation.intervals import share_line
from igsm.evaluation.positions import UNTRAINED, trained_positions
from igsm.evaluation.searches import Decoder
from igsm.evaluation.solving import Solver
from igsm.figures.tables import Columns, Table, interval_text, percent
from igsm.language.phrases import Phrase
from igsm.runs.results import Line
from igsm.tasks.task import Task, Workload

_CHOSEN = re.compile(rf"{Phrase.DEFINE} (.+?){Phrase.AS}\b")
_TOKENS_A_WORD = 16  # at most, for any tokenizer
_CHOSEN_IN_A_PLAN = re.compile(r" ([^.]+)\.")


class _ChoicePoint(NamedTuple):
    """The place after some of a problem's true steps."""

    prompt: np.ndarray
    distance: int  # from the question, of the nearest right parameter
    right: set[str]  # computable, and needed
    computable: set[str]
    chance: float  # of being right, for one who picks among the graph's computable parameters


def _choice_points(solving: Solver, chunk: Chunk) -> Iterator[_ChoicePoint]:
    """For each problem, a random one at each distance that it has. Far ones are rare otherwise."""
    world, words = solving.world, vocabulary(solving.world)
    facts: Facts = jax.device_get(facts_of(chunk.problems, world.modulus))
    for lane, record in enumerate(records_of(world, chunk)):
        its_facts, names = Facts(*(field[lane] for field in facts)), slot_names(record["layers"])
        tokens = np.r_[words.end, chunk.tokens[lane]]
        marker = np.argmax(words.ends_prompt[tokens])
        ends = [marker, *marker + np.flatnonzero(words.ends_step[tokens[marker:]])]
        places = {}
        for step in np.random.default_rng([solving.seed, record["index"]]).permutation(
            len(ends) - 1
        ):
            ready = np.asarray(its_facts.can_next(np.asarray(step)))
            good = ready & its_facts.needed
            distance = int(its_facts.distance[good].min())
            right, computable = (
                {names[slot] for slot in np.flatnonzero(x).tolist()} for x in (good, ready)
            )
            chance = good.sum() / (ready & its_facts.in_graph).sum()
            places[distance] = _ChoicePoint(
                solving.for_model(tokens[: ends[step] + 1]), distance, right, computable, chance
            )
        yield from places.values()


def _measure(evaluated: EvaluatedModel, problems: ProblemSet) -> list[Line]:
    solving = evaluated.solver()
    words, by_distance = solving.words, collections.defaultdict(list)
    trained = trained_positions(evaluated.config)
    most, pattern = 1, _CHOSEN_IN_A_PLAN
    if not solving.world.kind.is_plan:
        most = len(words.encode(Phrase.DEFINE + Phrase.AS)) + longest_mention(solving.world)
        most, pattern = most * (_TOKENS_A_WORD if solving.tokenized else 1), _CHOSEN
    for group in solving.together(draw(evaluated.config, problems, evaluated.config.eval.problems)):
        places = [place for chunk in group for place in _choice_points(solving, chunk)]
        texts = solving.continued([place.prompt for place in places], most)
        for place, text in zip(places, texts, strict=True):
            written = words.decode(text[len(place.prompt) :].tolist())
            named = pattern.match(written)
            chosen = named[1] if named else ""
            lacks_room = len(place.prompt) + most > solving.context
            outcome = {
                "value": chosen in place.right,
                "computable": chosen in place.computable,
                "chance": place.chance,
                "cut_off": lacks_room and not named and not written.endswith(Phrase.END),
            }
            if trained is not None:
                outcome[UNTRAINED] = len(place.prompt) > trained
            by_distance[place.distance].append(outcome)
    lines = []
    for distance, outcomes in sorted(by_distance.items()):
        means = {key: float(np.mean([each[key] for each in outcomes])) for key in outcomes[0]}
        line = share_line("planning", means["value"], len(outcomes))
        lines.append(line | {"distance": distance} | means)
    return lines


def _table(lines: Sequence[Line]) -> Table:
    keys = ["set", "split", "distance", "n"]
    beside = Columns.of(lines, "computable", "chance", "cut_off", UNTRAINED)
    rows = [
        [*(x[key] for key in keys), percent(x["value"]), interval_text(x), *beside.entries(x)]
        for x in lines
    ]
    return Table("The next parameter, %", [*keys, "right", "95%", *beside.header], rows, labels=2)


TASK = Task.per_set(
    "planning",
    _measure,
    settings=lambda config: {"count": config.eval.problems, "context": config.eval.context},
    label="greedy",
    table=_table,
    workload=lambda config: Workload(decoders=[Decoder()]),
)
