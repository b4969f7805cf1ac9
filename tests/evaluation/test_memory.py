"""Decoding and probes take as many rows as fit, by the formula and then by the compiler."""

import collections
import re

import jax
import numpy as np
import pytest

from igsm.errors import UserError
from igsm.evaluation.decoding import decode
from igsm.evaluation.evaluated import solver
from igsm.evaluation.queues import Queues
from igsm.evaluation.searches import Decoder, Texts
from igsm.probing import linear, streams, vprobe_fitting
from igsm.probing.definitions import paper_probes
from igsm.probing.vprobe_steps import take_steps
from igsm.runs.config import load_config, with_overrides
from igsm.runs.mesh import make_mesh, memory, place_one_each
from igsm.runs.mesh.hardware import GIB, Hardware, named_hardware
from igsm.runs.mesh.memory import probing as probing_memory
from igsm.runs.mesh.memory.decoding import rows_to_decode
from igsm.runs.mesh.memory.probing import Branch
from igsm.runs.upgrade import config_values
from igsm.runs.weights import model_shapes, random_model
from igsm.selftest.measurements import blank_assignment
from igsm.training.monitor import accuracy_monitor
from tests.support import evaluated_model

MED_SLOTS = 2 * 12 * 768 * 2048 * 2  # bytes of one row's keys and values
NECE = paper_probes(7)["nece"]


@pytest.fixture
def compilations():
    """By the program's name. One that is read from the cache on disk counts too."""
    counts = collections.Counter()

    def count(event, _, fun_name="", **__):
        counts[fun_name] += event.endswith("backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(count)
    yield counts
    jax.monitoring.unregister_event_duration_listener(count)


@pytest.fixture
def sizes(monkeypatch):
    """What the compiler has said of each program, in turn."""
    said = []

    def noted(*arguments, real=memory._program_bytes):
        said.append(real(*arguments))
        return said[-1]

    monkeypatch.setattr(memory, "_program_bytes", noted)
    return said


def planned(device, decoder, problems=4096, devices=1, **overrides):
    config = load_config("med", {f"eval.{key}": value for key, value in overrides.items()})
    hardware = named_hardware(config, device, devices)
    return rows_to_decode(config, hardware, Decoder(decoder), problems)


def test_an_accelerator_takes_as_many_rows_as_fit_and_have_work():
    assert 20 * GIB < planned("h100", "greedy") * MED_SLOTS < 24 * GIB
    assert 20 * GIB < planned("h100", "beam") * 4 * MED_SLOTS < 24 * GIB
    assert planned("h100", "greedy", context=128) == 512
    assert planned("h100", "greedy", problems=100, devices=8) == 13
    assert planned("h100", "greedy", rows_per_device=40) == 40
    assert rows_to_decode(load_config("med"), Hardware("cpu", "cpu", 99 * GIB), Decoder(), 99) == 32


def test_a_tpus_heads_of_64_take_the_room_of_128():
    assert 8 * GIB < planned("v5e", "beam") * 4 * 2 * MED_SLOTS < 10 * GIB
    config = load_config("med", {"model.heads": 6, "model.head_dim": 128})
    rows = rows_to_decode(config, named_hardware(config, "v5e", 1), Decoder("beam"), 4096)
    assert 8 * GIB < rows * 4 * MED_SLOTS < 10 * GIB


def test_the_default_has_the_hash_of_the_32_rows_that_stored_runs_have():
    auto, stored = (config_values(load_config("med", {"eval.rows_per_device": n})) for n in (0, 32))
    assert auto == stored


def test_the_largest_size_on_any_process_decides_and_a_compilers_refusal_counts(monkeypatch):
    class Program:
        def lower(self, rows):
            if rows > 20:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
            self.rows = rows
            return self

        def compile(self):
            return self.rows * GIB

    def chosen(gib, **overrides):
        config, hardware = load_config("smoke", overrides), Hardware("one", "tpu", gib * GIB)
        size = lambda rows: memory.program_bytes(Program(), rows)  # noqa: E731
        return memory.first_compiled_to_fit(config, hardware, memory.halvings(25), size, "", "")

    monkeypatch.setattr(memory, "compiled_bytes", lambda size: size)
    assert [chosen(gib) for gib in (99, 12, 1)] == [13, 7, 1]
    assert chosen(1, **{"mesh.fit_memory": False}) == 25
    monkeypatch.setattr(memory, "exchange", lambda own: [own, 2 * own])
    assert chosen(12) == 4
    with pytest.raises(UserError, match=r"needs at least 2\.0 GiB"):
        chosen(1)


def test_decoding_splits_further_than_planned_and_compiles_nothing_twice(
    one_device, sizes, compilations, monkeypatch
):
    config = load_config("smoke", {"eval.context": 100, "model.init_std": 0.3})
    prompts = list(np.random.default_rng(0).integers(1, 20, (12, 9)))
    model = random_model(config, one_device)
    whole = solver(config, model, one_device, Decoder(), 8)
    expected = whole.continued(prompts, 6)
    config = with_overrides(config, {"mesh.memory_gib": (sizes[0] - 1) / GIB})
    for _ in range(2):
        split = solver(config, model, one_device, Decoder(), 8)
        np.testing.assert_equal(split.continued(prompts, 6), expected)
    assert (whole.rows_per_device, split.rows_per_device) == (8, 4)
    assert compilations["jit(decode)"] == 2

    # Eight rows would just fit, but for the trainer's state.
    config = with_overrides(config, {"mesh.memory_gib": sizes[0] / GIB})
    monkeypatch.setattr(Queues, "device_bytes", lambda *_: sizes[0])
    assert solver(config, model, one_device, Decoder(), 8).rows_per_device == 8
    assert accuracy_monitor(config, one_device, 8)(model) == {}  # nobody asked for it
    with pytest.raises(UserError, match="greedy decoding does not fit"):
        accuracy_monitor(with_overrides(config, {"train.eval_every": 5}), one_device, 8)(model)


def test_a_probe_reads_in_parts_what_does_not_fit_whole(workdir, sizes, compilations, monkeypatch):
    for name in ("_models_bytes", "_block_bytes", "_states_bytes"):  # a formula that is too hopeful
        monkeypatch.setattr(probing_memory, name, lambda *_: 0)
    monkeypatch.setattr(memory, "forward_bytes", lambda *_: 0)
    roomy = evaluated_model(workdir, devices=2, probe__batch_size=140)
    samples = streams.fitting_samples(roomy.config, [NECE], 0, 14)
    expected = linear.states_at_ends(roomy, roomy.model, samples)
    gib = (sizes[0] - 1 + 4 * roomy.model.config.parameters()) / GIB
    tight = evaluated_model(workdir, devices=2, probe__batch_size=140, mesh__memory_gib=gib)
    states, labels = linear.states_at_ends(tight, tight.model, samples)
    assert len(sizes) == 3 and sizes[2] < 0.7 * sizes[0]  # 4 rows a device, of 7
    np.testing.assert_allclose(states, expected[0], atol=1e-5)
    np.testing.assert_array_equal(labels, expected[1])
    assert compilations["jit(_features)"] == 2


@pytest.mark.slow
def test_a_v_probe_splits_further_than_planned_and_learns_the_same(
    workdir, sizes, compilations, monkeypatch
):
    def fitted(**settings):
        evaluated = evaluated_model(workdir, devices=1, probe__batch_size=120, **settings)
        job = vprobe_fitting.Job(
            NECE, 2, True, evaluated.probe_file(settings | {"method": "v-probe"}), np.ones(2, "f")
        )
        return vprobe_fitting.fit(evaluated, [job])[0].learner.weights

    monkeypatch.setattr(probing_memory, "fitting_bytes", lambda *_: 0)
    expected, ours = fitted(), fitted(mesh__memory_gib=(sizes[0] - 1) / GIB)
    assert len(sizes) == 3 and sizes[2] < 0.7 * sizes[0]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), ours, expected)
    assert compilations["jit(take_steps)"] == 2


def test_devices_with_uneven_work_do_not_wait_for_each_other():
    config, mesh = load_config("smoke"), make_mesh()
    model, blank = model_shapes(config, mesh), np.zeros((8, 16), np.int32)
    placed = place_one_each([blank_assignment(config, 64, steps=1)] * mesh.size, mesh)
    for program in (
        decode.lower(model, Texts(blank, blank[:, 0]), blank[:, :2], Decoder(), 0, mesh),
        take_steps.lower(placed, model, model, (Branch(64, 8, False),), 1, mesh),
    ):
        collective = r" (all-(reduce|gather|to-all)|collective-|reduce-scatter)[\w-]*\("
        assert not re.search(collective, program.compile().as_text())
