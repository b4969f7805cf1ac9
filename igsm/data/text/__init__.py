"""A problem's words and tokens. `sentences` spells out its graphs, and `vocabulary` has the ids."""
