"""The one spelling in which problems, names and outputs are compared."""

# Keeps `int()` cheap, whatever a model writes.
MAX_DIGITS = 18


def tidy(text: str) -> str:
    """Turns each run of white space into one space, and curly apostrophes into straight ones."""
    return " ".join(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())


def excerpt(value: object, limit: int = 120) -> str:
    """A value quoted for a one-line message."""
    quoted = repr(value)
    return quoted if len(quoted) <= limit else f"{quoted[:limit]}..."
