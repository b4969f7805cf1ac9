"""The defaults of the model's options, for the config keys, from the one list in `ModelConfig`.

That module is loaded by its path. So reading a config imports no JAX, and works beside a user's
own `models.py`.
"""

import importlib.util
import pathlib
import sys
from typing import Any

_PATH = pathlib.Path(__file__).parents[2] / "models" / "config.py"
_spec = importlib.util.spec_from_file_location(f"{__name__}_source", _PATH)
assert _spec and _spec.loader
_source = sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_source)

DEFAULTS: dict[str, Any] = _source.ModelConfig.defaults()
FOR_SPEED_ALONE = tuple(_source.ModelConfig.defaults(_source.Decides.SPEED))
