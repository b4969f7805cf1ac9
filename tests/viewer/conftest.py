import shutil

import pytest

from igsm.cli.main import main
from tests.support import ROOT
from tests.viewer.pages import QUICK_PROBE, TYPED


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """Copies of the planning pair, and `pair.html` of them, whose first problem is typed."""
    folder = tmp_path_factory.mktemp("shipped")
    for name in ("deep", "shallow"):
        shutil.copytree(ROOT / "trained" / name, folder / name)
    command = ["view", f"--workdir={folder}/deep", f"--beside={folder}/shallow", "--count=24"]
    command += [f"--out={folder}/pair.html", f"--problem={TYPED}", "--config.eval.ops=32"]
    assert main([*command, "--config.eval.context=256", *QUICK_PROBE]) == 0
    return folder
