import jax
import pytest

from igsm.runs.config import load_config
from igsm.runs.mesh import make_mesh
from igsm.runs.run import Run
from igsm.training.loop import train


@pytest.fixture(scope="session")
def one_device():
    return make_mesh(1, jax.devices()[:1])


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, one_device):
    """The smoke preset, trained in one go on one device. Tests must not change it."""
    workdir = tmp_path_factory.mktemp("unbroken")
    train(load_config("smoke"), workdir, mesh=one_device)
    return Run.open(workdir)
