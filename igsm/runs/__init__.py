"""The run directory, which is the only link between stages, and the devices they run on."""

import importlib.util
import pathlib


def _require_our_models() -> None:
    """A `models.py` beside a user's script is found before our package, and hides it."""
    found = importlib.util.find_spec("models")
    if found is None:
        return
    folders = list(found.submodule_search_locations or ())
    if not any(pathlib.Path(folder, "walk.py").exists() for folder in folders):
        raise ImportError(
            f"{folders[0] if folders else found.origin} hides the package `models`, which is part "
            "of igsm; give yours another name, such as my_models"
        )


_require_our_models()
