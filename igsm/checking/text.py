"""Normalises text for comparison, and shortens values for error messages."""

# Keeps `int()` cheap, whatever a model writes.
MAX_DIGITS = 18
# As the authors' code writes it, and as their paper prints it.
RETRY_WORDS = ("BACK", "[BACK]")


def tidy(text: str) -> str:
    """Turns each run of white space into one space, and curly apostrophes into straight ones."""
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if text.isprintable() and "  " not in text:  # the usual case, and much the quicker
        return text.strip()
    return " ".join(text.split())


def excerpt(value: object, limit: int = 120) -> str:
    """A value quoted for a one-line message."""
    quoted = repr(value)
    return quoted if len(quoted) <= limit else f"{quoted[:limit]}..."
