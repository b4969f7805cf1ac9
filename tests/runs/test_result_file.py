"""Stored results survive other settings, other writers, kills and torn files."""

import concurrent.futures
import errno
import itertools
import os

import pytest

from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.result_file import ResultFile
from igsm.runs.results import read_lines
from igsm.runs.reuse import cached
from tests.support import Killed, killed_at_write


@pytest.fixture
def path(tmp_path):
    return files.resolve(tmp_path) / "task.jsonl"


def measure(path, count, name="a", checkpoint="first", recompute=False, text="x"):
    def compute():
        line = {"n": count, "text": text, "outputs": f"outputs/{name}.jsonl"}
        return [line | {"metric": x} for x in "pqr"], {line["outputs"]: text.encode() * count}

    return cached(path, name, checkpoint, {"count": count}, compute, recompute)


def stored(path):
    """Each measurement's count, once its outputs are known to be its own."""
    lines = [own[0] for own in ResultFile(path).every().values()]
    for line in lines:
        assert (path.parent / line["outputs"]).read_text() == line["text"] * line["n"]
    return [line["n"] for line in lines]


def test_other_settings_and_weights_are_kept_beside_the_latest(path):
    large = measure(path, 4096)
    measure(path, 16)
    assert [line["n"] for line in read_lines(path)] == [16] * 3 and stored(path) == [4096, 16]
    assert measure(path, 4096) == (large.lines, True) and read_lines(path) == large.lines
    assert not measure(path, 4096, recompute=True, text="y").reused and stored(path) == [16, 4096]
    measure(path, 7, name="b", checkpoint="second")
    assert len(read_lines(path)) == 3 and stored(path) == [16, 4096, 7]


@pytest.mark.parametrize(
    "second", [{"count": 5}, {"count": 9}, {"count": 3, "recompute": True, "text": "y"}]
)
def test_a_kill_at_any_write_loses_nothing_and_mismatches_nothing(tmp_path, second):
    for turn in itertools.count():
        path = files.resolve(tmp_path / str(turn)) / "task.jsonl"
        measure(path, 9), measure(path, 3)
        try:
            with killed_at_write(turn):
                measure(path, **second)
            break
        except Killed:
            assert {9, 3} <= set(stored(path))
            assert measure(path, **second).lines == read_lines(path)
            assert sorted(stored(path)) == sorted({9, 3, second["count"]})
    assert turn > 4


def test_writers_side_by_side_lose_no_line(path):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: measure(path, n, name=f"n{n % 8}"), range(1, 17)))
    assert sorted(stored(path)) == list(range(1, 17)) and len(read_lines(path)) == 3 * 8


@pytest.mark.parametrize(
    ("damage", "has_counts", "reused"),
    [
        (lambda text: text[:-9], True, False),
        (lambda text: text[:-9], False, False),
        (lambda text: text[: text.rindex("{")], True, False),
        (lambda text: text + '{"metric": "p', True, True),
        (lambda text: text + '{"metric": "p"}', True, True),
        (lambda text: text.rstrip(), False, True),
    ],
)
def test_a_torn_measurement_is_made_again_and_the_others_stay(path, damage, has_counts, reused):
    first, second = measure(path, 2), measure(path, 3, name="b")
    path.write_text(damage(path.read_text()))
    if not has_counts:
        (path.parent / "settings/task.counts.json").unlink()
    assert measure(path, 2) == (first.lines, True)
    assert measure(path, 3, name="b") == (second.lines, reused)


def test_damage_further_up_is_named(path):
    measure(path, 2)
    path.write_text("{oops\n" + path.read_text())
    with pytest.raises(UserError, match=r"line 1 of .*task\.jsonl"):
        measure(path, 2)


def test_a_read_only_folder_gives_what_it_has_and_refuses_the_rest_at_once(path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    measure(path, 9), measure(path, 3)
    monkeypatch.setattr(os, "replace", refuse)
    assert [measure(path, n).lines[0]["n"] for n in (3, 9)] == [3, 9]
    with pytest.raises(UserError, match="is read-only"):
        cached(path, "a", "first", {}, compute=None)
