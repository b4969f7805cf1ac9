"""Reads a solution as igsm's own vocabulary and its exported tokenizer decode it."""

import re

from igsm.checking.problem import ParsedProblem
from igsm.language.direct import with_letters
from igsm.language.phrases import LETTERS, Phrase
from igsm.language.terse import with_implied_words

_PROMPT = re.compile(r"\s*(?:<end>)*(?:<problem>[^<]*)?<solution>")
_PLAN_PROMPT = re.compile(r"\s*(?:<end>)*[^?<]* What does [^?<]+ need\?")
_SYMBOLS = r"; so|;| BACK\.|\.| [-+*]| [0-9]+| [a-zA-Z]\b"


def without_markers(output: str, problem: ParsedProblem) -> str:
    """Without the prompt before it, and the padding or the further problems after its end."""
    if "<" not in output and not problem.is_plan:
        return output
    prompt = (_PLAN_PROMPT if problem.is_plan else _PROMPT).match(output)
    text, end, _ = output[prompt.end() if prompt else 0 :].partition(Phrase.END)
    if problem.is_plan:
        return text
    solution, marker, answer = text.partition(Phrase.ANSWER)
    if not marker or "</answer>" in answer:
        return text + end  # which is malformed: such a model must end with its answer
    return f"{_spelt_out(solution, problem)} Answer:{answer}"


def _spelt_out(solution: str, problem: ParsedProblem) -> str:
    """The exported tokenizer decodes `terse` and `direct` tokens to just those tokens."""
    if Phrase.DEFINE.lstrip() in solution:
        return solution
    names = sorted(problem.parameters, key=len, reverse=True)
    bare = f" {solution.strip()}"
    tokens = re.findall("|".join([*(re.escape(f" {name}") for name in names), _SYMBOLS]), bare)
    if "".join(tokens) != bare:
        return solution
    heads = (tokens[at + 1] for at in range(len(tokens) - 1) if Phrase.POSSESSIVE in tokens[at])
    is_terse = next((each for each in heads if each != Phrase.BACK), "") in LETTERS
    return "".join(with_implied_words(tokens if is_terse else with_letters(tokens)))
