"""The iGSM problems: generator, tokens, labels and checker."""
