"""Keeps a failed read or write of a checkpoint to the one error that names its cause.

Orbax gives up at the first array that fails. Each of the others then ends in a traceback of its
own, whenever TensorStore or the garbage collector gets to it.
"""

import logging
import sys
import traceback
from collections.abc import Callable


def hide_aftermath() -> Callable[[], None]:
    """Returns the function that undoes it. Call that only if nothing has failed."""
    usual_hook, logger = sys.unraisablehook, logging.getLogger("asyncio")

    def show_others(event: "sys.UnraisableHookArgs") -> None:
        frames = [frame for frame, _ in traceback.walk_tb(event.exc_traceback)]
        in_orbax = any(x.f_globals.get("__name__", "").startswith("orbax.") for x in frames)
        if not in_orbax and str(event.exc_value) != "Event loop is closed":
            usual_hook(event)

    def is_shown(record: logging.LogRecord) -> bool:
        return "exception was never retrieved" not in record.getMessage()  # of a future or a task

    def undo() -> None:
        sys.unraisablehook = usual_hook
        logger.removeFilter(is_shown)

    sys.unraisablehook = show_others
    logger.addFilter(is_shown)
    return undo
