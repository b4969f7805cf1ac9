"""Each check passes here, and fails when what it checks is broken."""

import functools
import getpass
import json
import socket

import jax
import jax.numpy as jnp
import pytest

from igsm import selftest
from igsm.cli.main import main
from igsm.runs import checkpoints, files
from igsm.selftest import checks, measurements
from igsm.selftest.setting import Failure, NotApplicable, Setting
from igsm.training import step
from models import attention, cache


@pytest.fixture
def setting():
    return Setting.here()


@pytest.mark.slow
def test_the_command_passes_here_and_other_tokens_would_fail(tmp_path, setting, monkeypatch):
    assert main(["selftest", f"--out={tmp_path}/out.json", f"--workdir={tmp_path}/work"]) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert statuses.pop("fused attention") == "skipped"
    assert list(statuses.values()) == ["passed"] * 8
    training = report["measurements"]["training"]
    assert 0 < training["compiled_step_gib"] <= training["planned_step_gib"]
    assert not list((tmp_path / "work").iterdir())

    def last_device_errs(source, indices, *rest, real=checks.generate_rows):
        return real(source, indices + (jnp.arange(len(indices)) == 3 * len(indices) // 4), *rest)

    monkeypatch.setattr(checks, "generate_rows", last_device_errs)
    with pytest.raises(Failure, match="device 3 makes other tokens"):
        checks.generator(setting)


@pytest.mark.slow
def test_a_fused_kernel_with_a_wrong_gradient_fails(setting, monkeypatch):
    with pytest.raises(NotApplicable):
        checks.fused_attention(setting)
    on_a_tpu = setting._replace(hardware=setting.hardware._replace(platform="tpu"))
    splash = functools.partial(attention.splash_attention, interpret=True)
    monkeypatch.setattr(attention, "splash_attention", splash)
    assert checks.fused_attention(on_a_tpu).startswith("splash and its gradients differ")
    monkeypatch.setattr(
        attention, "splash_attention", lambda q, k, v: splash(q, jax.lax.stop_gradient(k), v)
    )
    with pytest.raises(Failure, match="by 1,"):
        checks.fused_attention(on_a_tpu)


@pytest.mark.slow
def test_a_gradient_that_is_not_summed_over_the_devices_fails(setting, monkeypatch):
    def of_the_first_device(config, model, rows, *rest, real=step._gradient):
        if jax.typeof(rows.roles).sharding.mesh.size > 1:
            rows = rows._replace(roles=rows.roles.at[2:].set(0))
        return real(config, model, rows, *rest)

    monkeypatch.setattr(step, "_gradient", of_the_first_device)
    with pytest.raises(Failure, match="on 4 devices differ"):
        checks.sharded_step(setting)


@pytest.mark.slow
def test_a_cache_that_loses_a_slot_fails(setting, monkeypatch):
    def forgetful(q, stored, layer, mask, rows, real=cache.cached_attention):
        return real(q, stored, layer, mask & (jnp.arange(mask.shape[-1]) != 1), rows)

    checks.decode.clear_cache()
    monkeypatch.setattr(cache, "cached_attention", forgetful)
    with pytest.raises(Failure, match="fall short"):
        checks.cached_decoding(setting)
    checks.decode.clear_cache()


def test_a_stale_listing_or_other_weights_fail_and_leave_nothing(setting, tmp_path, monkeypatch):
    def negated(*arguments, real=checkpoints.restore):
        return jax.tree.map(jnp.negative, real(*arguments))

    monkeypatch.setattr(checkpoints, "restore", negated)
    with pytest.raises(Failure, match="restored weights differ"):
        checks.saving(setting, files.resolve(tmp_path))
    monkeypatch.setattr(checkpoints, "list_steps", functools.cache(checkpoints.list_steps))
    with pytest.raises(Failure, match="after the save of step 2"):
        checks.saving(setting, files.resolve(tmp_path))
    assert not list(tmp_path.iterdir())


def test_a_broken_check_fails_the_command_and_its_message_stays_out(tmp_path, monkeypatch, capsys):
    secret = f"{getpass.getuser()}@{socket.gethostname()}:{tmp_path}"

    def broken(*_):
        raise PermissionError(secret)

    for name in ("generator", "sharded_step", "cached_decoding"):
        monkeypatch.setattr(checks, name, lambda _: "fine")
    monkeypatch.setattr(checks, "saving", broken)
    monkeypatch.setattr(measurements, "ALL", {})
    assert main(["selftest"]) == 1
    printed = capsys.readouterr()
    statuses = [check["status"] for check in json.loads(printed.out)["checks"]]
    assert statuses == ["passed", "skipped", "passed", "passed", selftest.FAILED]
    assert secret in printed.err and str(tmp_path) not in printed.out
