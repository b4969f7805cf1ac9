"""The files that `igsm report` writes."""

import base64
import csv
import html.parser
import re

import pytest
from etils import epath
from matplotlib.figure import Figure

from igsm.cli.main import main
from igsm.evaluation.intervals import share_line
from igsm.evaluation.sets import plain_set
from igsm.report.elements import Gallery
from igsm.runs.config import load_config
from igsm.tasks import rewiring
from tests.report.synthetic import add_accuracy, add_layers, add_lines, evaluated_model, make_run

NAME = "=1+1<img src=x onerror=alert(1)>"
OUTPUT = '@SUM(A1) <script>alert("{{ 7 * 7 }}")</script>,\n=2'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of two evaluated runs, one that is still training, one damaged, and one not begun."""
    folder = tmp_path_factory.mktemp("sweep")
    for name, layers, solved in ((NAME, 4, 12), ("shallow", 1, 4)):
        run = make_run(folder / name, load_config("smoke", {"model.layers": layers}))
        for step in (10, 20):
            right = set(range(solved * step // 20))
            add_accuracy(evaluated_model(run, step=step), lambda *_, right=right: right, OUTPUT)
        if layers == 4:
            add_layers(evaluated_model(run), distances=3)
    make_run(folder / "young", load_config("smoke"), [{"step": 3, "loss": 4.0}])
    (make_run(folder / "damaged", load_config("smoke")).path / "config.json").write_text("{")
    (folder / "sweep.json").write_text('{"later": "plan"}')
    (folder / "report/figures").mkdir(parents=True)
    (folder / "report/figures/setting-9-curves.png").touch()
    assert main(["report", str(folder)]) == 0
    return folder / "report"


def rows_of(report, **wanted):
    with (report / "results.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def test_names_and_outputs_stay_text(report):
    page = Page(report / "index.html")
    assert NAME in page.texts and " ".join(OUTPUT.split()) in page.text
    assert "script" not in dict(page.tags) and not page.values("onerror")
    wrong = rows_of(report, task="sample", value="0", run=f"'{NAME}")
    assert [row["text"] for row in wrong] == ["'" + " ".join(OUTPUT.split())] * 2
    texts = [value for row in rows_of(report) for value in row.values()]
    assert not any(text.startswith(("=", "+", "@")) for text in texts)


def test_the_page_holds_every_figure_and_each_is_also_a_file(report):
    page, files = Page(report / "index.html"), sorted((report / "figures").iterdir())
    embedded = {base64.b64decode(source.partition("base64,")[2]) for source in page.values("src")}
    assert len(embedded) == 8 and embedded == {file.read_bytes() for file in files[1::2]}
    assert all(file.read_bytes().startswith(b"%PDF") for file in files[::2])
    links = sorted(report / link for link in page.values("href") if link[0] != "#")
    assert links == [*files, report / "results.csv"]


def test_the_page_opens_with_its_answer_and_a_figure_and_then_its_contents(report):
    page = Page(report / "index.html")
    (answer,) = [text for text in page.texts if " points on " in text]
    assert re.fullmatch(
        r"4 layers \(.*\) against 1 layer \(.*\): \+50.0 points on test problems of op<=3 "
        r"\(75.0 against 25.0%; 95% interval \+19.0 to \+69.9, over problems\), but with one.*",
        answer,
    )
    order = [tag for tag, _ in page.tags if tag in ("img", "nav", "table")]
    assert order[:2] == ["img", "nav"] and page.text.index(answer) < page.text.index("Contents")
    anchors = [link[1:] for link in page.values("href") if link[0] == "#"]
    assert len(anchors) > 4 and set(anchors) <= set(page.values("id"))


def test_rewiring_is_among_the_answers(tmp_path):
    run = make_run(tmp_path, load_config("planning", {"model.layers": 3}))
    lines = []
    for distance, shares in ((1, (0.1, 0.6, 1)), (2, (0, 0.4, 1))):
        own = [share_line(name, 0.9, 50) for name in ("right", rewiring.WHOLE)]
        own += [share_line(rewiring.SHARE, x, 50) | {"layer": n} for n, x in enumerate(shares, 1)]
        lines += [line | {"distance": distance} for line in own]
    add_lines(evaluated_model(run), "rewiring", plain_set(run.config, "test"), "", {}, lines.copy)
    assert main(["report", str(tmp_path)]) == 0
    opening = Page(tmp_path / "report/index.html").text.partition("Contents")[0]
    assert (
        "1 from the question is half chosen by layer 2, and one at distance 2 by layer 3" in opening
    )
    assert (tmp_path / "report/figures/setting-1-rewiring.pdf").exists()


def test_a_figures_file_name_tells_up_to_an_op_from_exactly_that_op(tmp_path):
    gallery = Gallery(epath.Path(tmp_path))
    for name in ("op<=12", "op=12"):
        gallery.add(Figure(), name, "")
    assert {file.stem for file in tmp_path.iterdir()} == {"op-le-12", "op-12"}


def test_the_page_says_what_is_missing_and_that_the_setting_is_not_the_papers(report):
    text = Page(report / "index.html").text
    assert "3 of 5 run(s) are not finished" in text and "damaged is left out" in text
    assert "Not in the comparison at step 20: young" in text
    assert "Not the paper's setting" in text and "data.modulus is 7, not 23" in text
    assert not any(row["paper"] for row in rows_of(report))


def test_the_csv_has_the_stored_figures_and_the_differences(report):
    accuracies = rows_of(report, run="shallow", metric="accuracy", set="op=4", compared="1")
    assert {row["step"]: row["value"] for row in accuracies} == {"10": "0.125", "20": "0.25"}
    (row,) = rows_of(report, metric="paired difference", set="op=4")
    assert (row["layers"], row["against"], row["value"]) == ("4", "GPT2-1-2 head 16", "0.5")
    assert [row["value"] for row in rows_of(report, metric="read-out layer")] == ["2", "4", ""]


def test_a_new_key_of_a_built_in_tasks_line_gets_a_column(tmp_path):
    run = make_run(tmp_path, load_config("smoke"))
    lines = [share_line("planning", 0.5, 100) | {"chance": 0.4, "computable": 1.0, "distance": 0}]
    lines[0]["entropy"] = 1.5
    add_lines(evaluated_model(run), "planning", plain_set(run.config, "test"), "", {}, lines.copy)
    assert main(["report", str(tmp_path)]) == 0
    (row,) = rows_of(tmp_path / "report", task="planning")
    assert row["entropy"] == "1.5" and float(row["low"]) < 0.5 < float(row["high"])
    assert not {"interval", "made_with", "cell"} & row.keys()


def test_a_single_run_has_a_report_and_an_empty_folder_has_none(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no run and no sweep" in capsys.readouterr().err and not any(tmp_path.iterdir())
    run = make_run(tmp_path, load_config("smoke"), [{"step": 10, "loss": 4.0}])
    add_accuracy(evaluated_model(run, step=10), lambda *_: {0, 1})
    assert main(["report", str(tmp_path)]) == 0
    page = Page(tmp_path / "report/index.html")
    assert "the accuracies are of step 10 of 20" in page.text and "12.5" in page.texts
    assert "solves 12.5% of test problems of op<=3 (95% interval 3.5 to 36.0" in page.text
    assert "mark" in dict(page.tags)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("loops", "did you mean 'model.loops'"),
        ("seed", "over seeds"),
        ("model.remat", "changes nothing"),
    ],
)
def test_a_key_that_compares_nothing_is_refused(report, key, cause, capsys):
    assert main(["report", str(report.parent), "--by", key]) == 2
    assert cause in capsys.readouterr().err
