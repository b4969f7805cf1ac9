"""Tests see four simulated CPU devices, and share one compilation cache with their children."""

import os
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax")
)

import jax

from igsm.compilation import cache_compilations

jax.config.update("jax_num_cpu_devices", 4)
cache_compilations()
