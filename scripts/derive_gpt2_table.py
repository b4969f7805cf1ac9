"""Writes igsm/data/text/gpt2.json: how GPT-2 segments each word that a problem can hold.

Run it after changing the names or the wording, and raise DATA_VERSION. It downloads the tokenizer.
"""

import json
import re
from pathlib import Path

from igsm.data.settings import MAX_MODULUS, World
from igsm.data.text.phrasebook import phrasebook
from igsm.language.lexicon import gpt2_table
from igsm.language.phrases import MARKERS, WORD


def main() -> None:
    texts = phrasebook(World(modulus=MAX_MODULUS)).texts
    words = sorted({word for text in texts for word in re.findall(WORD, text)} - set(MARKERS))
    table = Path(__file__).parents[1] / "igsm" / "data" / "text" / "gpt2.json"
    table.write_text(json.dumps(gpt2_table(words), sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
