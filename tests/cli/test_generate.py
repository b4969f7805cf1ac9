import gzip
import json

import numpy as np
import pyarrow.parquet
import pytest
from matplotlib.image import imread

from igsm.checking import check, parse_problem
from igsm.cli.main import main
from igsm.data import ProblemSet, Vocabulary, generate
from igsm.figures.problem import draw_problem
from tests.support import SMALL_WORLD

SMALL = ["--max-op=3", "--max-ip=4", "--modulus=7", "--hierarchies=1", "--category-size=4"]
SMALL += ["--ordered-letters", "--tokens=parameter"]


def test_records_tokens_and_the_api_agree(tmp_path, capsysbinary):
    which = ["--count=1030", "--start=7", "--seed=3"]
    assert main(["generate", *SMALL, *which]) == 0
    records = [json.loads(line) for line in capsysbinary.readouterr().out.splitlines()]
    assert records == list(generate(ProblemSet(3, 4, world=SMALL_WORLD), 1030, seed=3, start=7))
    assert [each["index"] for each in records] == list(range(7, 1037))

    assert main(["generate", *SMALL, *which, f"--out={tmp_path}/ids.npy"]) == 0
    words = Vocabulary(SMALL_WORLD)
    for row, record in zip(np.load(tmp_path / "ids.npy"), records, strict=True):
        assert f"{record['question']}<solution> {record['solution']}<answer>" in words.decode(row)


def test_a_files_name_says_how_it_is_written(tmp_path):
    for name in ("p.jsonl", "p.jsonl.gz", "p.parquet"):
        assert main(["generate", *SMALL, "--count=20", f"--out={tmp_path / name}"]) == 0
    plain = (tmp_path / "p.jsonl").read_bytes()
    assert gzip.decompress((tmp_path / "p.jsonl.gz").read_bytes()) == plain
    rows = pyarrow.parquet.read_table(tmp_path / "p.parquet").to_pylist()
    for row, line in zip(rows, plain.splitlines(), strict=True):
        layers = {name: items for name, items in row["layers"].items() if items is not None}
        assert row | {"layers": layers} == json.loads(line)


def test_prompts_hold_the_background_and_training_examples(tmp_path):
    assert main(["generate", *SMALL, "--split=test", "--shots=3", f"--out={tmp_path}/p.jsonl"]) == 0
    for record in map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines()):
        *opening, posed = record["prompt"].split("\n\n")
        assert "modulo 7" in opening[0]
        assert posed.endswith(f"{record['problem']} {record['question']}\nSolution:")
        assert all(
            f"{name}: {', '.join(items)}." in posed for name, items in record["layers"].items()
        )
        assert sum("\nSolution: Define" in part for part in opening) == 3
        reply = record["solution"].replace(". ", ".\n") + f"\n\nAnswer: {record['answer']}"
        assert check(record, reply).correct


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--op=53 --max-ip=48", "52 letters"),
        ("--op=8 --max-ip=2", "out of reach"),
        ("--op=3 --max-ip=4 --count=-1", "negative"),
        ("--op=3 --max-ip=4 --seed=-1", "seed"),
        ("--op=3 --max-op=3 --max-ip=4", "not allowed with"),
        ("--op=3 --max-ip=4 --cuont=3", "--cuont"),
        ("--op=3 --max-ip=4 --tokens=parameter", "category_size <= 20"),
    ],
)
def test_a_mistake_gets_one_line_and_spares_the_old_file(flags, cause, tmp_path, capsys):
    (tmp_path / "old.jsonl").write_text("precious")
    assert main(["generate", *flags.split(), f"--out={tmp_path}/old.jsonl"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_show_marks_the_needed_parameters(tmp_path, capsys):
    assert main(["show", *SMALL, "--index=4", f"--out={tmp_path}/p.png"]) == 0
    (record,) = generate(ProblemSet(3, 4, world=SMALL_WORLD), 1, start=4, labels=True)
    assert record["question"] in capsys.readouterr().out
    assert imread(tmp_path / "p.png").std() > 0

    texts = draw_problem(parse_problem(record), record["question"]).axes[1].texts
    boxes = [text for text in texts if text.get_text()]
    coloured = [box for box in boxes if len(set(box.get_bbox_patch().get_facecolor()[:3])) > 1]
    expected = {f"{name} = {value}" for name, value in record["labels"]["value"].items()}
    assert {box.get_text().replace("\n", " ") for box in coloured} == expected
