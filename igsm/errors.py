"""The errors that the command line shows as one line, with no traceback."""


class UserError(ValueError):
    """A mistake in a user's input. The message names the cause and the remedy."""


class WorkFailed(RuntimeError):
    """The input was sound, but the work went wrong, as when a loss is not finite."""
