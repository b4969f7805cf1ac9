"""A world's vocabulary as a tokenizer of the `tokenizers` library, with the same ids."""

import re

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from igsm.data.settings import World
from igsm.data.text.vocabulary import vocabulary
from igsm.data.text.wording import questions
from igsm.language.phrases import Phrase


def make_tokenizer(world: World) -> Tokenizer:
    """Encoding puts the end marker first, as every prompt has it. An unknown word is an error."""
    words = vocabulary(world)
    tokenizer = Tokenizer(models.WordLevel({token: at for at, token in enumerate(words.tokens)}))
    tokenizer.normalizer = normalizers.Sequence(_rewrites(world))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_any_token(world)), "isolated")
    tokenizer.decoder = decoders.Fuse()
    end = Phrase.END.value
    tokenizer.add_special_tokens([end])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{end} $A", special_tokens=[(end, words.end)]
    )
    return tokenizer


def _any_token(world: World) -> str:
    """Matches each token where it stands in its word or phrase, and the longest of those first."""
    words, patterns = vocabulary(world), []
    for unit in sorted(words.unit_ids, key=len, reverse=True):
        parts = [re.escape(words.tokens[at]) for at in words.unit_ids[unit]]
        for place, part in enumerate(parts):
            before, after = "".join(parts[:place]), "".join(parts[place + 1 :]) + _boundary(unit)
            patterns.append(f"{part}(?<={before}{part})(?={after})")
    return "|".join(patterns)


def _boundary(text: str) -> str:
    return r"\b" if text[-1].isalnum() else ""


def _rewrites(world: World) -> list[normalizers.Normalizer]:
    """Where the tokens do not spell the text: a question's order, and the implied words."""
    words, rules = vocabulary(world), list[normalizers.Normalizer]()
    if world.whole_parameters:
        for token in words.tokens:
            if token in questions(world):
                asked = f"{Phrase.HOW_MANY}{questions(world)[token]}{Phrase.HAVE}"
                rules.append(normalizers.Replace(asked, f"{Phrase.HOW_MANY}{token}{Phrase.HAVE}"))
    if implied := [unit for unit, ids in words.unit_ids.items() if not ids]:
        if world.tokens == "direct":  # no rule can rewrite a solution, so let its text be an error
            implied.remove(Phrase.DEFINE)
        # A phrase that is a token may hold an implied word, and stays whole.
        whole = [token for token in words.tokens if any(unit in token for unit in implied)]
        kept = "".join(
            f"(?!(?<={re.escape(token[: found.start()])}){re.escape(token[found.start() :])})"
            for token in whole
            for unit in implied
            for found in re.finditer(re.escape(unit), token)
        )
        dropped = "|".join(re.escape(unit) + _boundary(unit) for unit in implied)
        rules.append(normalizers.Replace(Regex(f"{kept}(?:{dropped})"), ""))
    return rules
