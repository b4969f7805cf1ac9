"""The notebook runs from top to bottom, at a reduced size."""

import html
import re

import pytest

import igsm
from tests.support import ROOT

REDUCED = """
RUNS = Path({folder!r})
VIEW = {{"probe.head_problems": 256, "eval.ops": ()}}
RECIPE |= {{"train.steps": 20, "eval.problems": 64}}
"""


@pytest.mark.slow
def test_it_shows_a_problem_a_viewer_progress_and_its_own_comparison(tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    (cell,) = [x for x in notebook.cells if "parameters" in x.metadata.get("tags", ())]
    cell.source += REDUCED.format(folder=str(tmp_path))
    nbclient.execute(notebook, cwd=ROOT / "examples", timeout=900)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    viewer, report = (html.unescape(x["text/html"]) for x in shown if "srcdoc" in str(x))
    assert any("image/png" in each for each in shown) and "deep and shallow</title>" in viewer
    assert "20/20" in str(outputs)
    lines = [x for x in igsm.results(tmp_path / "mine") if x["metric"] == "accuracy"]
    deep, shallow = (100 * line["value"] for line in lines if "op" not in line)
    assert re.search(rf"layers .* against 2 layers .*\({deep:.1f} against {shallow:.1f}%", report)
