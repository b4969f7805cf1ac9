import gzip
import io
import json
import subprocess
import sys

import pytest

from igsm.cli.main import main
from igsm.cli.record_files import write_parquet
from tests.checking.example import RECORD, SOLUTION

RIGHT = json.dumps(RECORD | {"output": SOLUTION}).encode()
WRONG = json.dumps(RECORD | {"output": f"{SOLUTION} Answer: 3"}).encode()


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *flags):
        path = tmp_path / "outputs.jsonl"
        path.write_bytes(content)
        status = main(["check", str(path), *flags])
        out, err = capsys.readouterr()
        verdicts = [json.loads(line) for line in out.splitlines()]
        return status, [(verdict["line"], verdict["correct"]) for verdict in verdicts], err

    return run


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_files_as_users_save_them(run, start, newline):
    status, verdicts, summary = run(start + newline.join([RIGHT, b"", b" ", WRONG]))
    assert (status, verdicts) == (0, [(1, True), (4, False)])
    assert "correct: 1 of 2 (50.00%)" in summary
    assert "wrong answer 1" in summary


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (RIGHT[:-9], "not JSON"),
        (b"[1]", "not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b"9" * 5000, "too long a number"),
        (b'{"output": "\xe9"}', "not UTF-8"),
        (json.dumps(RECORD).encode(), "`output`"),
        (b'{"output": ""}', "`problem`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_line_is_named_and_the_rest_graded(run, line, cause):
    status, verdicts, messages = run(b"\n".join([RIGHT, line, WRONG]))
    assert (status, verdicts) == (2, [(1, True), (3, False)])
    assert messages.startswith("igsm: line 2: ")
    assert cause in messages.splitlines()[0]
    assert "1 of 3 lines could not be graded" in messages


def test_another_key(run):
    line = json.dumps(RECORD | {"solution": SOLUTION}).encode()
    assert run(line, "--key", "solution")[:2] == (0, [(1, True)])


def test_no_records_is_a_mistake(run):
    status, verdicts, message = run(b"\n")
    assert (status, verdicts) == (2, [])
    assert "no records" in message


def test_reads_standard_input_without_importing_jax_or_numpy():
    script = (
        "import sys; from igsm.cli.main import main; status = main(['check', '-']); "
        "sys.exit(status or 'jax' in sys.modules or 'numpy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], input=RIGHT, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["correct"] is True


def as_parquet(records):
    file = io.BytesIO()
    write_parquet(file, records, ["Zone", *sorted(RECORD["layers"])])
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(RIGHT + b"\n" + WRONG),
        json.dumps([json.loads(RIGHT), json.loads(WRONG)], indent=2).encode(),
        as_parquet([json.loads(RIGHT), json.loads(WRONG)]),
    ],
    ids=["gzip", "array", "parquet"],
)
def test_other_kinds_of_file(run, content):
    assert run(content)[:2] == (0, [(1, True), (2, False)])
    status, _, message = run(content[:-9])
    assert status == 2 and ("damaged" in message or "JSON array" in message)


def test_a_csv_file_is_named(run):
    assert "is a CSV file" in run(b"id,problem,question,output\n1,a,b,c\n")[2]


def test_keys_are_carried_and_summed_up_by_with_pass_at_k(tmp_path, capsys):
    outputs = {"a": [SOLUTION, "Answer: 15", "", ""], "b": ["", ""]}
    records = [RECORD | {"output": x, "model": name, "correct": "?"} for name, x in outputs.items()]
    (tmp_path / "f").write_text("\n".join(map(json.dumps, records)))
    assert main(["check", str(tmp_path / "f"), "--by", "model"]) == 0
    out, err = capsys.readouterr()
    first = json.loads(out.splitlines()[0])
    assert (first["model"], first["correct"], first["sample"]) == ("a", True, 0)
    assert "problem" not in first and "answer correct: 2 of 6" in err
    of_a = err.partition('model="a"')[2].partition('model="b"')[0]
    assert "pass@2: 50.00% correct, 83.33% by answer" in of_a
    assert main(["check", str(tmp_path / "f"), "--by", "modle"]) == 2


@pytest.mark.parametrize(
    ("more", "warns"),
    [
        ({"answer": 3}, True),
        ({"solution": SOLUTION.replace("15", "3")}, True),
        ({"answer": 3, "modulus": 23}, False),
        ({"answer": "three", "solution": "Let me think."}, False),
        ({"answer": 15, "solution": SOLUTION}, False),
    ],
)
def test_a_dropped_modulus_gets_one_warning(run, more, warns):
    record = {key: value for key, value in json.loads(RIGHT).items() if key != "modulus"} | more
    status, verdicts, messages = run(b"\n".join([json.dumps(record).encode()] * 2))
    assert (status, verdicts) == (0, [(1, True), (2, True)])
    assert messages.count("2 record(s) have no `modulus`") == warns
