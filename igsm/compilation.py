"""Keeps compiled programs on disk, so that a second run starts sooner."""

import os
from pathlib import Path

import jax


def cache_compilations() -> None:
    """Turn JAX's persistent cache on, unless the user has chosen a place for it already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "igsm" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
