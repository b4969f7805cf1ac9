"""A problem as someone types it, made into a record and a prompt."""

import re

import numpy as np

from igsm.checking import infer_layers, parse_problem
from igsm.data import ProblemSet
from igsm.data.records import Record
from igsm.data.text.vocabulary import vocabulary
from igsm.data.text.wording import Phrase, hierarchies
from igsm.errors import UserError


def read_user_problem(text: str, trained_on: ProblemSet) -> tuple[Record, np.ndarray]:
    """The question may stand anywhere: the prompt puts it where the model expects it."""
    world, words = trained_on.world, vocabulary(trained_on.world)
    text = " ".join(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    asked = re.search(r"How many [^?.]+\?", text)
    if not asked:
        raise UserError('the problem has no question of the form "How many B does A have?"')
    parts = {"p": " ".join(text.replace(asked[0], "", 1).split()), "q": asked[0]}
    posed = words.encode("".join(f" {parts[part]}" for part in trained_on.format))
    record = {
        "problem": parts["p"],
        "question": parts["q"],
        "layers": infer_layers(parts["p"], parts["q"], hierarchies(world)),
        "modulus": world.modulus,
    }
    parse_problem(record)
    return record, np.array(
        [words.end, words.id(Phrase.PROBLEM), *posed, words.id(Phrase.SOLUTION)]
    )
