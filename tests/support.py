"""What several test modules share."""

import contextlib
import importlib.util
import itertools
import os
import re
import shlex
from pathlib import Path
from unittest import mock

import jax
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from igsm.data import World
from igsm.data.records import chunks, records_of
from igsm.data.source import Capacity
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.probing.probe_files import ProbeFiles
from igsm.runs.config import load_config
from igsm.runs.mesh import make_mesh
from igsm.runs.run import Checkpoint, Run
from igsm.runs.weights import random_model

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

# Compiling the generator is most of the tests' time, so they all use this capacity or smoke's.
LARGEST = Capacity(op=52, ip=48, solution=52, reask=True, retries=0)
SMALL_WORLD = World(
    modulus=7, hierarchies=1, category_size=4, ordered_letters=True, tokens="parameter"
)


_COMMAND = re.compile(r"^(?:    |\$ )(?:\.venv/bin/)?(igsm|python (train|eval)\.py) (.+)$", re.M)


def commands(page):
    """The arguments of each `igsm` command that a page shows."""
    for _, script, rest in _COMMAND.findall(page.read_text().replace("\\\n", "")):
        for line in f"{script} {rest}".split("&& igsm"):
            yield shlex.split(
                line.partition(" > ")[0].partition(" | ")[0].rstrip(" &"), comments=True
            )


def example_files():
    """The files that docs/extending.md prints, by name."""
    page = (ROOT / "docs/extending.md").read_text()
    return dict(re.findall(r"```python\n# (\S+)\n(.+?)```", page, re.S))


def load_oracle():
    spec = importlib.util.spec_from_file_location("oracle", SHARED / "conformance" / "oracle.py")
    oracle = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(oracle)
    return oracle


def records(problems, count, labels=False, capacity=LARGEST, **which):
    drawn = chunks(problems, count, capacity=capacity, **which)
    return [record for chunk in drawn for record in records_of(problems.world, chunk, labels)]


def evaluated_model(workdir, devices=4, **overrides):
    config = load_config(
        "smoke", {key.replace("__", "."): value for key, value in overrides.items()}
    )
    mesh = make_mesh(1, jax.devices()[:devices])
    checkpoint = Checkpoint(20, "id", random_model(config, mesh))
    files = ProbeFiles(Run.open(workdir).results_folder(20), checkpoint.id)
    return EvaluatedModel(config, mesh, checkpoint, files)


def needs_torch(test):
    """Among the slow tests, before which CI installs it."""
    skip = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
    return pytest.mark.slow(skip(test))


def needs_downloads(test):
    skip = pytest.mark.skipif(
        not os.environ.get("IGSM_TEST_DOWNLOADS"), reason="set IGSM_TEST_DOWNLOADS=1"
    )
    return pytest.mark.slow(skip(test))


def skip_unless_served(model):
    """A mirror of the hub may have only some models."""
    try:
        hf_hub_download(model, "config.json")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{model} cannot be had: {type(error).__name__}")


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at_write(turn):
    """From that write on, no file takes its name, and the writer gets `Killed`."""
    turns, real = itertools.count(), os.replace

    def replace(draft, path):
        is_ours = os.fspath(draft).endswith(".tmp") and "lease" not in os.path.basename(path)
        if is_ours and next(turns) >= turn:
            raise Killed
        real(draft, path)

    with mock.patch.object(os, "replace", replace):
        yield


def distances(graph, question):
    found, reached = {}, [question]
    for distance in range(len(graph)):
        found = dict.fromkeys(reached, distance) | found
        reached = list({source for name in reached for source in graph[name].inputs})
    return found
