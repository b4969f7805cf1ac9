"""The words that both the generator and the checker know. It needs only the standard library."""
