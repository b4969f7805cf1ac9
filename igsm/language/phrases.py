"""Every fixed phrase of the problems."""

import enum
import string


class Phrase(enum.StrEnum):
    NOTHING = ""
    # Markers are single tokens: GPT-2's 222, 223, 224 and 50256, and three for the probes.
    PROBLEM = "<problem>"
    SOLUTION = "<solution>"
    ANSWER = "<answer>"
    END = "<end>"
    PROBE_START = "<start>"
    PROBE_MID = "<mid>"
    PROBE_END = "<probe>"

    STATE = " The number of each"
    EQUALS = " equals"
    FURTHER = ", each"
    FINAL = " and each"
    FULL_STOP = "."
    POSSESSIVE = "'s"
    HOW_MANY = " How many"
    DOES = " does"
    HAVE = " have?"
    DEFINE = " Define"
    AS = " as"
    THEN = ";"
    SO = "; so"
    IS = " ="
    PLUS = " +"
    MINUS = " -"
    TIMES = " *"
    BACK = " BACK."


MARKERS = {
    Phrase.PROBLEM: 222,
    Phrase.SOLUTION: 223,
    Phrase.ANSWER: 224,
    Phrase.PROBE_START: 225,
    Phrase.PROBE_MID: 226,
    Phrase.PROBE_END: 227,
    Phrase.END: 50256,
}
# What stands before a sentence's first input, by its joint and then by how the inputs combine.
LEAD_INS = [
    f"{joint}{combination} each"
    for joint in ("", " more than", " times as much as")
    for combination in ("", " the sum of", " the difference of")
]
LETTERS = [f" {letter}" for letter in string.ascii_letters]
WORD = r"<[a-z]+>|'s| ?\w+| ?\S"  # where GPT-2 splits this language before it merges bytes
