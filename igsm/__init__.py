"""A laboratory for how language models reason."""
