"""Makes a names file into a world's lexicon: names fit to draw from, and their GPT-2 tokens."""

import itertools
import json
import logging
import os
import re
from collections.abc import Iterable
from typing import Any

from igsm.errors import UserError
from igsm.language.names import GroupedHierarchy, package_table, read_json, read_names
from igsm.language.phrases import LEAD_INS, LETTERS, MARKERS, WORD, Phrase

logger = logging.getLogger(__name__)

GROUP_SIZE, MOST_GROUPS = 20, 5
_LEAST_GROUP, _CATEGORIES, _MOST_HIERARCHIES, _LONGEST_NAME = 4, 4, 4, 60
_GPT2 = "openai-community/gpt2"
# What would let a problem's text be read in two ways.
_UNFIT = re.compile(r"[.,;=?<>]|^\W*(?:[a-zA-Z]?|\d+)$| (?:equals|does|needs|each) |^each ")


def read_lexicon(path: str | os.PathLike, with_gpt2: bool) -> str:
    """Words that the package's table lacks need GPT-2's tokenizer, which is downloaded."""
    hierarchies = read_names(path)
    if len(hierarchies) > _MOST_HIERARCHIES or {len(each) for each in hierarchies} != {_CATEGORIES}:
        raise UserError(f"{path} must have 1 to 4 hierarchies, each of exactly 4 categories")
    lexicon: dict[str, Any] = {"names": [_fit(each, path) for each in hierarchies]}
    if with_gpt2:
        stored = read_json(path)  # a run's vocabulary.json has its tokens
        stored_gpt2 = stored.get("lexicon", {}).get("gpt2") if isinstance(stored, dict) else None
        lexicon["gpt2"] = gpt2_table(_words(lexicon["names"]), [stored_gpt2, package_table("gpt2")])
    return json.dumps(lexicon, separators=(",", ":"))


def _fit(hierarchy: GroupedHierarchy, path: str | os.PathLike) -> GroupedHierarchy:
    """A problem's names must all differ. A layer draws from one group, so others may repeat it."""
    fitted: GroupedHierarchy = {}
    above, dropped = set(hierarchy), list[str]()
    for category, groups in hierarchy.items():
        fitted[category] = []
        for group in groups:
            kept = [name for name in dict.fromkeys(group) if name not in above]
            dropped += [
                name for name in dict.fromkeys(group) if group.count(name) > kept.count(name)
            ]
            parts = -(-len(kept) // GROUP_SIZE) or 1
            fitted[category] += [
                kept[len(kept) * n // parts : len(kept) * (n + 1) // parts] for n in range(parts)
            ]
        if len(fitted[category]) > MOST_GROUPS or min(map(len, fitted[category])) < _LEAST_GROUP:
            raise UserError(
                f"{path}: {category!r} must have up to {MOST_GROUPS} groups, each of "
                f"{_LEAST_GROUP} to {GROUP_SIZE} names that no category above has"
            )
        above.update(*fitted[category])
    for name in sorted(above):
        if _UNFIT.search(name) or len(name) > _LONGEST_NAME:
            raise UserError(
                f"{path}: {name[:80]!r} cannot be a name, which has at most {_LONGEST_NAME} "
                "characters, no .,;=?<> and none of the words equals, does, needs and each, and "
                "is no single letter or number"
            )
    _require_one_reading(fitted, path)
    if dropped:
        logger.warning("%s: repeats of these names are left out: %s", path, ", ".join(dropped))
    return fitted


def _require_one_reading(hierarchy: GroupedHierarchy, path: str | os.PathLike) -> None:
    """With `'s` in names, "A's B's C" could be of A or of A's B."""
    categories = list(hierarchy)
    items = [sorted(set().union(*groups)) for groups in hierarchy.values()]
    owners: dict[str, str] = {}
    for depth in range(1, len(items)):
        for owner, owned in itertools.product(items[depth - 1], items[depth] + categories[depth:]):
            if (other := owners.setdefault(name := f"{owner}'s {owned}", owner)) != owner:
                raise UserError(
                    f"{path}: {name!r} could be a parameter of {other!r} or of {owner!r}; "
                    "rename one of them"
                )


def _words(hierarchies: Iterable[GroupedHierarchy]) -> list[str]:
    texts = [*Phrase, *LEAD_INS, *LETTERS, *(f" {number}" for number in range(100))]
    for hierarchy in hierarchies:
        for category, groups in hierarchy.items():
            texts += [f" {name}" for group in ([category], *groups) for name in group]
    return sorted({word for text in texts for word in re.findall(WORD, text)} - set(MARKERS))


def gpt2_table(words: Iterable[str], known: Iterable[Any] = ()) -> dict[str, dict]:
    """`ids` has each token's id, and `words` the tokens of each word that has several."""
    table: dict[str, dict] = {"ids": {}, "words": {}}
    known, tokenizer = [each for each in known if each], None
    for word in words:
        if source := next((x for x in known if word in x["words"] or word in x["ids"]), None):
            parts = [(text, source["ids"][text]) for text in source["words"].get(word, [word])]
        else:
            tokenizer = tokenizer or _tokenizer(word)
            parts = [(tokenizer.decode([token]), token) for token in tokenizer.encode(word).ids]
        if "".join(text for text, _ in parts) != word:
            raise UserError(
                f"GPT-2 splits a character of {word.strip()!r} between two tokens; respell it"
            )
        table["ids"].update(parts)
        if len(parts) > 1:
            table["words"][word] = [text for text, _ in parts]
    return table


def _tokenizer(word: str) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_pretrained(_GPT2)
    except Exception as error:  # the library has no class of its own
        raise UserError(
            f"the word {word.strip()!r} needs the tokenizer of {_GPT2}, which could not be had "
            f"({str(error).splitlines()[0]}); as the names file, a run's vocabulary.json needs none"
        ) from error
