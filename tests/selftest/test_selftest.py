"""Each check passes here, and fails when what it checks is broken."""

import functools
import getpass
import json
import socket
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from igsm import selftest
from igsm.cli.main import main
from igsm.evaluation.decoding import decode
from igsm.evaluation.searches import Beams
from igsm.runs import checkpoints, files
from igsm.selftest import checks, decoding_checks, measurements
from igsm.selftest.setting import Failure, NotApplicable, Setting
from igsm.training import step
from models import attention


@pytest.fixture
def setting():
    return Setting.here()


@pytest.mark.slow
def test_the_command_passes_here_and_other_tokens_would_fail(tmp_path, setting, monkeypatch):
    assert main(["selftest", f"--out={tmp_path}/out.json", f"--workdir={tmp_path}/work"]) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert statuses.pop("fused attention") == "skipped"
    assert list(statuses.values()) == ["passed"] * 9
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
    assert checks.fused_attention(on_a_tpu).startswith("on 4 device(s), splash and its gradients")
    monkeypatch.setattr(
        attention, "splash_attention", lambda q, k, v: splash(q, jax.lax.stop_gradient(k), v)
    )
    with pytest.raises(Failure, match="by 1,"):
        checks.fused_attention(on_a_tpu)

    def last_device_errs(q, k, v):
        scale = jnp.where(jax.lax.axis_index(("data", "fsdp")) == 3, 1.03, 1).astype(q.dtype)
        return scale * attention.plain_attention(q, k, v)

    monkeypatch.setattr(attention, "splash_attention", last_device_errs)
    with pytest.raises(Failure, match=r"by 0\.03"):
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


@pytest.fixture
def accelerators_blocks(monkeypatch):
    """The cache is read as on an accelerator, by a program that is traced anew."""
    real = attention._block_shape

    def block_shape(*sizes):
        with mock.patch.object(jax, "default_backend", lambda: "gpu"):
            return real(*sizes)

    monkeypatch.setattr(attention, "_block_shape", block_shape)
    decode.clear_cache()
    yield
    decode.clear_cache()


@pytest.mark.slow
@pytest.mark.usefixtures("accelerators_blocks")
def test_a_cache_whose_second_block_is_not_read_fails(setting, monkeypatch):
    def first_block(q, block_at, size, slots, last, real=attention._by_blocks):
        return real(q, block_at, size, slots, jnp.minimum(last, size - 1))

    for check in (decoding_checks.cached_decoding, decoding_checks.beam_search):
        check(setting)
    decode.clear_cache()
    monkeypatch.setattr(attention, "_by_blocks", first_block)
    with pytest.raises(Failure, match="fall short"):
        decoding_checks.cached_decoding(setting)
    with pytest.raises(Failure, match="other texts"):
        decoding_checks.beam_search(setting)


@pytest.mark.slow
@pytest.mark.usefixtures("accelerators_blocks")
def test_beams_that_see_each_others_slots_fail(setting, monkeypatch):
    def mixed_up(self, *rest, real=Beams.advance):
        beams, cache = real(self, *rest)
        return beams._replace(sees=beams.sees[:, ::-1]), cache

    monkeypatch.setattr(Beams, "advance", mixed_up)
    with pytest.raises(Failure, match="other texts"):
        decoding_checks.beam_search(setting)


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

    for name in ("generator", "sharded_step"):
        monkeypatch.setattr(checks, name, lambda _: "fine")
    for name in ("cached_decoding", "beam_search"):
        monkeypatch.setattr(decoding_checks, name, lambda _: "fine")
    monkeypatch.setattr(checks, "saving", broken)
    monkeypatch.setattr(measurements, "ALL", {})
    assert main(["selftest"]) == 1
    printed = capsys.readouterr()
    statuses = [check["status"] for check in json.loads(printed.out)["checks"]]
    assert statuses == ["passed", "skipped", "passed", "passed", "passed", selftest.FAILED]
    assert secret in printed.err and str(tmp_path) not in printed.out
