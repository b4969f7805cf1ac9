"""V-probes that are fitted many steps at a time, side by side."""

import itertools

import jax
import numpy as np
import optax
import pytest

from igsm.probing import early_stopping, streams, vprobe, vprobe_fitting
from igsm.probing.definitions import Probe, paper_probes
from igsm.probing.vprobe_fitting import Job, fit
from igsm.runs.config import load_config
from igsm.runs.mesh.hardware import GIB
from igsm.runs.mesh.memory import probing as memory
from igsm.runs.snapshots import Snapshot
from tests.support import evaluated_model

KNOWN = paper_probes(7, balance=["dep"])
pytestmark = pytest.mark.slow


def job(evaluated, name, layer=2, on_trained=True, tag=""):
    probe = KNOWN.get(name, name)
    return Job(
        probe,
        layer,
        on_trained,
        evaluated.probe_file({"method": "v-probe", "": [probe.name, layer, on_trained, tag]}),
        streams.class_weights(evaluated.config, [probe])[0],
    )


def one_step_at_a_time(evaluated, job):
    """With Optax's own AdamW and schedule."""
    config, settings = evaluated.config, evaluated.config.probe
    model = evaluated.checkpoint.model if job.on_trained else evaluated.untrained
    weights = vprobe.first_weights(model.config, settings.rank, job.probe.classes, seed=0)
    rate = optax.linear_schedule(settings.learning_rate, 0, settings.steps)
    adamw = optax.adamw(rate, weight_decay=settings.weight_decay)
    state = adamw.init(weights)

    @jax.jit
    @jax.grad
    def gradient(weights, batch):
        logits, labels = vprobe.logits(weights, model, batch, job.layer), batch.labels[..., 0]
        targets = jax.nn.one_hot(labels, job.probe.classes) * job.class_weights
        return (optax.softmax_cross_entropy(logits, targets) * batch.valid).sum()

    for step in range(settings.steps):
        number, within = divmod(step, streams.steps_per_chunk(config))
        batch = streams.probe_batches(config, [job.probe], number)[job.probe].batches.select(within)
        batch = batch._replace(tokens=batch.tokens[:, :128])
        assert batch.ends.max() <= 128
        update, state = adamw.update(gradient(weights, batch), state, weights)
        weights = optax.apply_updates(weights, update)
    return weights


def test_probes_side_by_side_and_in_parts_end_as_each_would_alone(workdir):
    # Chunks of 3 steps, and too little memory for their 300 problems at once.
    settings = {"probe__batch_size": 3000, "probe__steps": 5, "mesh__memory_gib": 0.1}
    evaluated = evaluated_model(workdir, **settings)
    evaluated.__dict__["untrained"] = jax.tree.map(lambda x: -x, evaluated.checkpoint.model)
    assert 1 < memory.split_for_fitting(evaluated.config, evaluated.hardware, 128)[0] < 300
    assert evaluated.hardware.memory == 0.1 * GIB
    jobs = [
        job(evaluated, "nece", 1),
        job(evaluated, "value"),
        job(evaluated, "dep", on_trained=False),
    ]
    assert jobs[2].class_weights[1] > 3 * jobs[2].class_weights[0]
    for fitting in fit(evaluated, jobs):
        ours, theirs = fitting.learner.weights, one_step_at_a_time(evaluated, fitting.job)
        assert np.abs(ours.update.down_VR).max() > 1e-3
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), ours, theirs)


@pytest.mark.parametrize("patience", [0, 3])
def test_interrupted_probes_resume_to_the_same_weights_and_spare_the_model(
    workdir, monkeypatch, patience
):
    settings = {"probe__checkpoint_every": 2, "probe__steps": 8, "probe__patience": patience}
    evaluated = evaluated_model(workdir, **settings)
    before = jax.tree.map(np.array, evaluated.checkpoint.model)
    unbroken = fit(evaluated, [job(evaluated, "nece", layer) for layer in (1, 2)])
    jobs, saves = (
        [job(evaluated, "nece", layer, tag="again") for layer in (1, 2)],
        itertools.count(),
    )

    def save(self, *arguments, real=Snapshot.save):
        if next(saves) == 3:  # between those of the two probes, which are left at different steps
            raise KeyboardInterrupt
        real(self, *arguments)

    monkeypatch.setattr(Snapshot, "save", save)
    with pytest.raises(KeyboardInterrupt):
        fit(evaluated, jobs)
    assert [vprobe_fitting._load(evaluated, each).done for each in jobs] == [2, 4]
    for _ in range(2):
        for ours, theirs in zip(fit(evaluated, jobs), unbroken, strict=True):
            assert ours.done == theirs.done
            jax.tree.map(np.testing.assert_array_equal, ours.learner, theirs.learner)
        monkeypatch.setattr(vprobe_fitting, "take_steps", None)  # finished probes take no step
    jax.tree.map(np.testing.assert_array_equal, evaluated.checkpoint.model, before)


def test_a_probe_that_has_learnt_all_there_is_stops_early(workdir):
    settings = {"probe__steps": 5_000, "probe__patience": 20, "probe__learning_rate": 0.03}
    evaluated = evaluated_model(workdir, **settings)
    constant = Probe("constant", lambda facts, query: query.a >= 0)
    (fitting,) = fit(evaluated, [job(evaluated, constant)])
    assert 24 < fitting.done < 100 and fitting.stopping.best_loss < 0.01


def test_no_control_stops_before_its_probe_and_no_layer_before_a_later_one(workdir, monkeypatch):
    evaluated = evaluated_model(workdir, probe__steps=40, probe__patience=5)
    # The step of each fit's last gain. Alone, each would end 6 steps later.
    gains = {
        ("nece", 1, True): 2,
        ("nece", 2, True): 10,
        ("nece", 1, False): 20,
        ("nece", 2, False): 1,
        ("dep", 1, True): 12,
        ("dep", 2, True): 3,
        ("dep", 1, False): 1,
        ("dep", 2, False): 1,
    }

    def loss(todo, total):
        own = todo.fitting.job
        return 1 / min(todo.fitting.done, gains[own.probe.name, own.layer, own.on_trained])

    monkeypatch.setattr(vprobe_fitting, "_mean_loss", loss)
    together = fit(evaluated, [job(evaluated, *each) for each in gains])
    assert [each.done for each in together] == [16, 16, 26, 16, 18, 9, 18, 9]
    # A probe that was fitted earlier holds its control back just as long.
    probe, control = (job(evaluated, "nece", 2, each, "apart") for each in (True, False))
    fit(evaluated, [probe])
    assert fit(evaluated, [probe, control])[1].done == 16


def test_the_stop_comes_a_patience_after_the_last_gain_and_lets_the_rate_fall():
    settings = load_config("med", {"probe.steps": 1_000, "probe.patience": 50}).probe
    watch = early_stopping.first_state(settings)
    for step in range(10, 200, 10):
        watch = early_stopping.after_check(
            settings, watch, step, max(0.3, 1 - step / 100) - step * 1e-6
        )
    assert watch.last_step == 70 + 50 + 10
    rates = early_stopping.rates(settings, np.array([0, 120, 125]), watch.last_step)
    np.testing.assert_allclose(rates, [0.002, 0.002 * 0.88, 0.001 * 0.875], rtol=1e-6)
