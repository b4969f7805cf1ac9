"""Tests see four simulated CPU devices, and share one compilation cache with their children."""

import os
import shutil
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax")
)

import jax
import pytest

from igsm.compilation import cache_compilations
from igsm.runs.config import load_config
from igsm.runs.mesh import make_mesh
from igsm.runs.run import Run
from igsm.training.loop import train

jax.config.update("jax_num_cpu_devices", 4)
cache_compilations()

_LONGEST_FIRST = (
    "training",
    "data",
    "probing",
    "docs",
    "sweep",
    "viewer",
    "selftest",
    "studies",
    "models",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share programs, so one worker takes them all."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
    ranks = {folder: rank for rank, folder in enumerate(_LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


@pytest.fixture(scope="session")
def one_device():
    return make_mesh(1, jax.devices()[:1])


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, one_device):
    """The smoke preset, trained in one go on one device. Tests must not change it."""
    workdir = tmp_path_factory.mktemp("unbroken")
    train(load_config("smoke"), workdir, mesh=one_device)
    return Run.open(workdir)


@pytest.fixture
def workdir(unbroken, tmp_path):
    """A copy of that run, with checkpoints at steps 10 and 20."""
    return Path(shutil.copytree(unbroken.path, tmp_path / "run"))


@pytest.fixture
def every_process_caches(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "children"), prepend=os.pathsep)
