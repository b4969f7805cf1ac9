import json
import subprocess
import sys

import pytest

from igsm.cli.main import main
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
