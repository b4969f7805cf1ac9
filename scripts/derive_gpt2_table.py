"""Writes igsm/data/gpt2.json: how GPT-2 segments each word that a problem can hold.

Run it after changing the names or the wording, and raise DATA_VERSION. It downloads the tokenizer.
"""

import json
import re
from pathlib import Path

from tokenizers import Tokenizer

from igsm.data.settings import MAX_MODULUS, World
from igsm.data.text.phrasebook import phrasebook
from igsm.data.text.wording import MARKERS, WORD


def main() -> None:
    gpt2 = Tokenizer.from_pretrained("openai-community/gpt2")
    texts = phrasebook(World(modulus=MAX_MODULUS)).texts
    words = sorted({word for text in texts for word in re.findall(WORD, text)} - set(MARKERS))
    ids: dict[str, int] = {}
    split_words = {}
    for word in words:
        parts = [(gpt2.decode([token]), token) for token in gpt2.encode(word).ids]
        ids.update(parts)
        if len(parts) > 1:
            split_words[word] = [text for text, _ in parts]
    table = Path(__file__).parents[1] / "igsm" / "data" / "text" / "gpt2.json"
    table.write_text(json.dumps({"ids": ids, "words": split_words}, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
