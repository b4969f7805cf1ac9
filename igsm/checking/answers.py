"""Finds the final answer in any model's output. Nothing in it is ever evaluated."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from igsm.checking.problem import ParsedProblem
from igsm.checking.text import MAX_DIGITS, RETRY_WORDS

_REACH = 200  # characters after a cue. All other repeats are bounded too, so time stays linear.
_CUE = re.compile(
    r"(?P<box>\\(?:boxed|fbox)\b)|(?P<hashes>(?<!#)####(?!#))|(?P<tag><answer>)"
    r"""|(?<![a-z/<])answer(?:["']? ?[:=]| ?$"""
    r"|(?:,? \w{1,12}){0,4}? (?:is|(?:would|should|must) be)\b:?)",
    re.IGNORECASE | re.MULTILINE,
)
_ALONE_AT_THE_END = re.compile(r"(?:^|\n|(?<=\. )(?=\*\*))[ *$]{0,6}(-?\d{1,18})[ *$.]{0,6}\Z")
_NEXT_PROBLEM = re.compile(
    r"^[ #]{0,8}(?:(?:next|new) )?(?:problem|question|exercise|example|q|user|human)"
    r" ?\d{0,3} ?(?::|$)"
    r"|<problem>|How many (?P<owned>[^?\n]{1,120}?) does (?P<owner>[^?\n]{1,120}?) have\?",
    re.IGNORECASE | re.MULTILINE,
)
_MARKUP = re.compile(
    r"\\(?:boxed|fbox|text|math|display|left|right|q?quad)[a-z]*|\\[][(),;! ]|[{}$]"
)
_MODULUS = re.compile(r"\(? *\\?[pb]?mod(?:ulo)?\b *\d+ *\)?", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?](?:\s|\Z)|\n")
_LIST_ITEM = re.compile(r"\s*\d+[.)] +\S")
_HEDGE = re.compile(r"\b(?:or|maybe|perhaps|possibly|otherwise)\b", re.IGNORECASE)
_ASIDE = re.compile(
    r"\b(?:because|since|as|which|where|when|after|so|not)\b|(?<=[\w ])\(", re.IGNORECASE
)
_NOT_A_VALUE = re.compile(r"\b(?:than|least|most|minus|negative|half)\b|[\\%^<>≠/]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\w*\d\w*(?:\.\d+)?")
_INTEGER = re.compile(rf"([-+]?[0-9]{{1,{MAX_DIGITS}}})(?:\.0+)?")


class _Claim(NamedTuple):
    place: int
    values: frozenset[int | None]  # None is no integer. Empty if the cue leads to no number at all.
    in_prose: bool = False  # as in "the answer is found in 2 steps"
    voids: bool = False  # an empty or unclosed box, say: as the last word, it leaves no answer


def final_answer(reply: str, problem: ParsedProblem) -> int | None:
    """None if there is none, or more than one. `reply` is without thoughts and markers."""
    marked = _normal(reply).rstrip()
    text = _plain(marked)
    claims, steps = list(_claims(text, problem)), list(_steps_defining_question(text, problem))
    if alone := _ALONE_AT_THE_END.search(marked[-_REACH:]):
        claims.append(_Claim(len(text), frozenset([int(alone[1])])))
    if not (places := [each.place for each in claims + steps if each.values]):
        return None
    end = _start_of_next_problem(text, min(places), problem)
    claims = [each for each in claims if each.place <= end]
    steps = [each for each in steps if each.place <= end]
    if claims and claims[-1].voids:
        return None
    last = max(each.place for each in claims + steps if each.values)
    stated = [each for each in claims if each.values and not (each.in_prose and each.place < last)]
    if not stated and claims and claims[-1].place > last:
        return None  # as in "Answer: unknown"
    values = {value for each in stated or steps for value in each.values}
    return values.pop() if len(values) == 1 else None


def _normal(text: str) -> str:
    if not text.isascii():
        # In short runs, since normalising takes quadratic time on a run of combining marks.
        text = re.sub(r"[^\0-\x7f]{1,32}", lambda run: unicodedata.normalize("NFKC", run[0]), text)
        text = re.sub(r"[\u200b-\u200f\u2060\ufeff]", "", text)
        text = text.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _plain(text: str) -> str:
    """Without Markdown's emphasis. A product's star has spaces round it."""
    text = re.sub(
        r"\*\*|`|(?<![\d ])\*|\*(?![\d ])|\b_+|(?<!_)_+\b", "", text.replace("</answer>", "\n")
    )
    return re.sub(r"[^\S\n]+", " ", text).rstrip()


def _claims(text: str, problem: ParsedProblem) -> Iterator[_Claim]:
    names = [name for items in problem.layers.values() for name in items if not name.isalpha()]
    values_in = functools.cache(lambda rest: _values(rest, names))  # a model may loop for pages
    for cue in _CUE.finditer(text):
        rest, place = text[cue.end() : cue.end() + _REACH], cue.start()
        if cue["box"]:
            inside = _in_braces(rest)
            values = values_in(inside)[0] if inside else frozenset()
            yield _Claim(place, values, voids=not values)
            continue
        is_heading = cue["hashes"] or rest.lstrip(" ").startswith("\n")
        if is_heading and _LIST_ITEM.match(rest):
            continue
        values, in_prose = values_in(rest)
        is_heading = cue["hashes"] or not (cue["tag"] or cue[0].rstrip()[-1] in ":=")
        if not (cue["hashes"] and (in_prose or not values)):
            yield _Claim(place, values, in_prose, not is_heading and not rest.strip())


def _in_braces(text: str) -> str:
    """Empty if they are not closed."""
    text, depth = text.lstrip(), 0
    if not text.startswith("{"):
        return text.partition("$")[0].partition("\n")[0]
    for place, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[1:place]
    return ""


def _values(text: str, names: list[str]) -> tuple[frozenset[int | None], bool]:
    """Those that the first sentence offers, and whether words come before them."""
    for name in names:
        text = text.replace(name, "name")  # which may hold a digit or a full stop
    text = _MODULUS.sub(" ", _MARKUP.sub(" ", text.replace("\\equiv", "=").replace("≡", "=")))
    sentence = _SENTENCE_END.split(text.lstrip(" \n:"), 1)[0]
    offers = [_ASIDE.split(each, 1)[0].rpartition("=")[2] for each in _HEDGE.split(sentence)]
    values: set[int | None] = set()
    for offer in offers:
        numbers = _NUMBER.findall(offer)
        if len(numbers) == 1 and not _NOT_A_VALUE.search(offer):
            values.add(int(whole[1]) if (whole := _INTEGER.fullmatch(numbers[0])) else None)
        elif numbers:
            values.add(None)
    return frozenset(values), bool(re.match(r"\W*[^\W\d]{2}", sentence)) and len(offers) == 1


def _steps_defining_question(text: str, problem: ParsedProblem) -> Iterator[_Claim]:
    head, place = f"Define {problem.question} as ", -1
    while (place := text.find(head, place + 1)) >= 0:
        rest = text[place + len(head) : place + len(head) + 4 * _REACH]
        if rest.startswith(RETRY_WORDS):
            continue
        rest = _MARKUP.sub("", rest)
        step = re.split(r"\.(?:\s|\Z|<)|(?<![;=])\n|Define ", _MODULUS.sub("", rest), maxsplit=1)[0]
        result = _INTEGER.fullmatch(step.rpartition("=")[2].strip())
        yield _Claim(place, frozenset([int(result[1]) if result else None]))


def _start_of_next_problem(text: str, start: int, problem: ParsedProblem) -> int:
    for found in _NEXT_PROBLEM.finditer(text, start):
        if f"{found['owner']}'s {found['owned']}" != problem.question:
            return found.start()
    return len(text)
