"""Finds a model's reply among its markers: after the prompt, outside thoughts, before the end."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from igsm.language.direct import with_letters
from igsm.language.phrases import LETTERS, Phrase
from igsm.language.terse import with_implied_words

# GPT-2's tokenizer decodes all three of the paper's markers to this. What follows tells them apart.
_LOST = "\N{REPLACEMENT CHARACTER}"
_END = (
    r"<[|\uff5c](?i:im_end|endoftext|end[_\u2581]of[_\u2581](?:text|turn|sentence|turn_token)"
    r"|eo[mst](?:_id)?|end|return)[|\uff5c]>|</s>|<end>|<end_of_turn>|<eos>|\[EOS\]"
)
_END_TOKEN = re.compile(_END)
_FILLER = re.compile(rf"{_END}|<\|?\w{{0,20}}pad\w{{0,20}}\|?>|\[PAD\]")
_START = rf"\s*+(?:{_END})*+"
_OPENER = rf"(?:{_LOST}|(?:Question|Problem):)\s*+(?=The number of each |How many )"
_CLOSERS = (_LOST, Phrase.SOLUTION, "Solution:")
_PROMPT = re.compile(
    rf"{_START}(?:(?:<problem>([^<]*+))?<solution>"
    rf"|{_OPENER}([^<{_LOST}]*?)(?:{'|'.join(_CLOSERS)})"
    rf"|{_LOST}(?=\s*+(?:Define |{_LOST})))"
)
_BEFORE_PROBLEM = re.compile(rf"{_START}(?:<problem>|{_OPENER})?")
_PLAN_PROMPT = re.compile(r"(?:\s*+(?:<end>)++)?(?=[^?<]* What does )([^?<]*+)(?<= need)\?")
_LOST_ANSWER = re.compile(rf"{_LOST}(?= ?-?[0-9])")
_THOUGHT = re.compile(
    r"<(/?)(?:think|thinking|thought|reasoning)>|\[(/?)THINK\]|<\|(?:begin|(end))_of_thought\|>"
    r"|<\|channel\|>(?:analysis|(final)<\|message\|>)",
    re.IGNORECASE,
)
_SYMBOLS = r"; so|;| BACK\.|\.| [-+*]| [0-9]+| [a-zA-Z]\b"


class Reply(NamedTuple):
    text: str
    has_end_marker: bool = False  # igsm's own, which a model writes only after its answer
    left_out: str = ""  # the words of the prompt, of thoughts and after the end


def posed_problem(text: str) -> str:
    """A problem without the markers or labels round it, or any solution after it."""
    text = _BEFORE_PROBLEM.split(text, 1)[1]
    for closer in _CLOSERS:
        text = text.partition(closer)[0]
    return text


def read_reply(output: str, parameters: Iterable[str], is_plan: bool) -> Reply:
    prompt = (_PLAN_PROMPT if is_plan else _PROMPT).match(output)
    text = output[prompt.end() :] if prompt else output
    left_out = [each or "" for each in prompt.groups()] if prompt else []
    if "<" not in text and "[" not in text and _LOST not in text:
        return Reply(text, False, "".join(left_out))

    text, end, after = text.partition(Phrase.END)
    text, thoughts = _without_thoughts(text)
    text, *later = _END_TOKEN.split(text, 1)
    left_out += [thoughts, _FILLER.sub("", "".join([*later, after]))]
    solution, marker, answer = _LOST_ANSWER.sub(Phrase.ANSWER, text, 1).partition(Phrase.ANSWER)
    if marker and "</answer>" not in answer:
        text = f"{_spelt_out(solution, parameters)} Answer:{answer}"
    return Reply(text, bool(end), "".join(left_out))


def without_filler(output: str) -> str:
    """Without end and padding tokens, of which a batch leaves any number."""
    return _FILLER.sub("", output)


def _without_thoughts(text: str) -> tuple[str, str]:
    """And the thoughts. The prompt may have opened the first; one never closed leaves its tag."""
    kept, thoughts, start, is_thinking = list[str](), list[str](), 0, False
    for tag in _THOUGHT.finditer(text):
        closes = any(tag.groups())
        (thoughts if is_thinking or (closes and not start) else kept).append(
            text[start : tag.start()]
        )
        start, is_thinking = tag.end(), not closes
    (thoughts if is_thinking else kept).append(text[start:])
    return "\n".join(kept + ["<think>"] * is_thinking), "".join(thoughts)


def _spelt_out(solution: str, parameters: Iterable[str]) -> str:
    """The exported tokenizer decodes `terse` and `direct` tokens to just those tokens."""
    if Phrase.DEFINE.lstrip() in solution:
        return solution
    names = sorted(parameters, key=len, reverse=True)
    bare = f" {solution.strip()}"
    tokens = re.findall("|".join([*(re.escape(f" {name}") for name in names), _SYMBOLS]), bare)
    if "".join(tokens) != bare:
        return solution
    heads = (tokens[at + 1] for at in range(len(tokens) - 1) if Phrase.POSSESSIVE in tokens[at])
    is_terse = next((each for each in heads if each != Phrase.BACK), "") in LETTERS
    return "".join(with_implied_words(tokens if is_terse else with_letters(tokens)))
