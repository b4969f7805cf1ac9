import json
import subprocess
import sys

import pytest
from etils import epath

from igsm.errors import UserError
from igsm.runs import lease
from igsm.runs.lease import Lease, is_held


@pytest.fixture
def path(tmp_path):
    return epath.Path(tmp_path) / "lease.json"


def abandon(path, **changes):
    """Leaves a lease that nobody renews."""
    held = Lease(path)
    holder = json.loads(path.read_text())
    held.release()
    path.write_text(json.dumps(holder | changes))


def test_second_trainer_is_refused_until_the_first_lets_go(path):
    first = Lease(path)
    assert is_held(path)
    with pytest.raises(UserError, match="in use by a live trainer"):
        Lease(path)
    first.release()
    assert not is_held(path) and not path.exists()


def test_dead_process_on_this_host_is_not_waited_for(path, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", ""]) as child:
        child.wait()
    abandon(path, pid=child.pid)
    assert not is_held(path)
    sleeps = []
    monkeypatch.setattr(lease.time, "sleep", sleeps.append)
    second = Lease(path, period=3)
    assert is_held(path) and sum(sleeps) < 0.1
    second.release()


def test_other_host_that_renews_is_live(path, monkeypatch):
    first = Lease(path, period=0.3)
    monkeypatch.setattr(lease, "_alive", lambda holder: None)
    with pytest.raises(UserError, match="in use by a live trainer"):
        Lease(path)
    first.release()


def test_other_host_that_is_silent_loses_the_lease(path):
    abandon(path, host="elsewhere")
    assert is_held(path)
    second = Lease(path, period=0.2)
    assert json.loads(path.read_text())["host"] != "elsewhere"
    second.release()


def test_trainer_that_lost_the_lease_stops_and_leaves_it(path):
    first = Lease(path)
    taken = json.dumps(json.loads(path.read_text()) | {"token": "another"})
    path.write_text(taken)
    with pytest.raises(UserError, match="taken over"):
        first.confirm()
    first.release()
    assert path.read_text() == taken


def cut_short(monkeypatch, path, reads):
    """As a bucket gives a file that is replaced by a longer one while it is read."""
    real, left = type(path).read_bytes, iter(range(reads))
    monkeypatch.setattr(
        type(path),
        "read_bytes",
        lambda self: real(self)[: None if next(left, None) is None else -1],
    )


@pytest.mark.parametrize("reads", [1, 100])
def test_a_read_that_is_cut_short_is_no_takeover(path, monkeypatch, reads):
    held = Lease(path)
    cut_short(monkeypatch, path, reads)
    held.confirm()
    held.release()
    assert not path.exists()


def test_a_read_that_is_cut_short_does_not_free_the_lease(path, monkeypatch):
    held = Lease(path)
    cut_short(monkeypatch, path, 2)
    assert is_held(path)
    cut_short(monkeypatch, path, 2)
    with pytest.raises(UserError, match="in use by a live trainer"):
        Lease(path)
    held.release()


def test_a_takeover_is_seen_through_a_read_that_is_cut_short(path, monkeypatch):
    held = Lease(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"token": "another"}))
    cut_short(monkeypatch, path, 2)
    with pytest.raises(UserError, match="taken over"):
        held.confirm()
    held.release()
