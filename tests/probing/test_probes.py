import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from igsm.checking import parse_problem
from igsm.cli.main import main
from igsm.data import Vocabulary
from igsm.errors import UserError
from igsm.evaluation.sets import plain_set
from igsm.evaluation.solving import Solver
from igsm.evaluator import evaluate
from igsm.probing import Probe, linear, streams, vprobe
from igsm.probing.features import features
from igsm.probing.probe_group import ProbeGroup, Scores
from igsm.probing.queries import Among
from igsm.probing.scoring import Guesses, Tally
from igsm.runs.results import read_lines, where
from igsm.tasks import BUILT_IN
from igsm.tasks.layers import read_out_layers
from tests.support import ROOT, SMALL_WORLD, evaluated_model

WORDS = Vocabulary(SMALL_WORLD)


def shuffled(facts, query):
    """True for 3 in 10, by a hash that no linear head can follow."""
    salt = ((facts.value + 2 + 9 * facts.in_graph) * jnp.arange(96) ** 2).sum()
    return jax.random.bernoulli(jax.random.key(salt * 96 + query.a), 0.3)


@pytest.mark.parametrize("method", ["linear", pytest.param("v-probe", marks=pytest.mark.slow)])
def test_a_planted_label_is_read_from_its_layer_on_and_noise_is_not(workdir, monkeypatch, method):
    def planted(model, samples, depth, update=None):
        from_layer_2 = (jnp.arange(1, depth + 1) >= 2)[:, None, None, None]
        signal = samples.labels * jnp.linspace(-3, 3, model.config.width)
        return features(model, samples, depth, update) + from_layer_2 * signal

    monkeypatch.setattr(linear, "features", planted)
    monkeypatch.setattr(vprobe, "features", planted)
    # No other test has this shape, so the planted programs are compiled for this one alone.
    shape = {"model__layers": 3, "model__head_dim": 6, "model__mlp_dim": 8}
    training = {"probe__linear_samples": 5000, "probe__steps": 80, "probe__learning_rate": 0.03}
    evaluated = evaluated_model(workdir, devices=1, **shape, **training)
    layers = [1, 2, 3] if method == "linear" else [1, 2]
    group = ProbeGroup(evaluated, method, [Probe("noise", shuffled)], layers)
    before, *after = group.test(plain_set(evaluated.config), Among(), 3000)
    assert before["majority"] == pytest.approx(0.7, abs=0.04)
    assert before["value"] == pytest.approx(before["majority"], abs=0.015)
    assert min(line["value"] for line in after) > 0.99


def test_the_command_runs_every_task_and_no_probe_serves_another_checkpoint(workdir, capsys):
    flags = [f"--workdir={workdir}", "--config.probe.names=nece,can_next"]
    assert main(["eval", *flags, "--tasks=accuracy,linear,probes,layers,mistakes"]) == 0
    printed = capsys.readouterr().out
    lines = read_lines(workdir / "eval/20/probes.jsonl")
    assert {(line["metric"], line["parameters"]) for line in lines} == {
        ("nece", "all"), ("can_next", "all"), ("can_next", "unneeded")
    }  # fmt: skip
    for line in lines:
        right = sum((line[kind] or 0) * line[f"n_{kind}"] for kind in ("positive", "negative"))
        assert line["n"] >= 64 and line["value"] == pytest.approx(right / line["n"])
        assert re.search(rf"{line['n']} +{100 * line['value']:.1f}", printed)

    shutil.copytree(workdir / "eval/20", workdir / "eval/10")
    stored = len(list((workdir / "eval/10/probes").iterdir()))
    evaluate(workdir, ["probes"], step=10, overrides={"probe.names": "nece"})
    assert len(list((workdir / "eval/10/probes").iterdir())) == stored + 2


def test_a_fit_that_may_stop_early_is_reused_only_below_the_same_layers(workdir):
    def file_of_layer(layer, layers, patience):
        evaluated = evaluated_model(workdir, probe__patience=patience)
        group = ProbeGroup(evaluated, "v-probe", [Probe("noise", shuffled)], layers)
        return group._v_probe_store("trained", layer)._path

    assert file_of_layer(1, [1], 5) != file_of_layer(1, [1, 2], 5)
    assert file_of_layer(2, [2], 5) == file_of_layer(2, [1, 2], 5)
    assert file_of_layer(1, [1], 0) == file_of_layer(1, [1, 2], 0)


def test_the_table_gives_the_steps_of_fits_that_could_stop_early():
    line = {"metric": "nece", "set": "op=8", "split": "test", "parameters": "all", "n": 10}
    line |= {"value": 0.9, "interval": [0.6, 1.0]}
    table = BUILT_IN["probes"].table([line | {"steps": 600, "untrained_steps": 800}, line])
    assert table.header[-2:] == ["steps", "untrained steps"]
    assert [row[-2:] for row in table.rows] == [[600, 800], ["-", "-"]]
    assert "steps" not in BUILT_IN["probes"].table([line]).header


def test_the_probe_of_the_docs_runs_and_an_edit_trains_it_anew(workdir, monkeypatch):
    (example,) = re.findall(r"```python\n(.+?)```", (ROOT / "docs/probes.md").read_text(), re.S)
    assert len(example.splitlines()) < 20
    example = example.replace('"runs/demo"', repr(str(workdir)))
    majorities = []
    for code in (example, example.replace("facts.inputs[query.a].any()", "query.a >= 0")):
        scope = {}
        exec(code, scope)
        majorities.append(scope["lines"][0]["majority"])
    assert 0.5 <= majorities[0] < 0.9 and majorities[1] == 1


def test_a_label_outside_the_classes_is_refused(workdir):
    with pytest.raises(UserError, match="'far' has 2 classes, but its labels run from -1"):
        evaluate(workdir, ["linear"], probes=[Probe("far", lambda f, q: f.distance[q.a])])


def test_mistakes_are_probed_where_the_model_made_them(workdir, monkeypatch):
    """Even problems get one unneeded step first. Odd ones skip their first step."""
    expected, seen = {"nece": set(), "can_next": set()}, {}

    def reply(record):
        parsed, prompt = (
            parse_problem(record),
            "<end><problem> {problem} {question}".format(**record),
        )
        sentences = re.findall(r"Define (.+?) as [^.]+\.", record["solution"])
        solution = record["solution"]
        if record["index"] % 2 == 0:
            spare = [
                n for n, p in parsed.parameters.items() if not p.inputs and n not in parsed.needed
            ]
            if spare:
                solution = f"Define {spare[0]} as z; so z = {parsed.values[spare[0]]}. {solution}"
                expected["nece"].add(f"{prompt}<start> {spare[0]}<probe>")
        else:
            solution = solution.partition(". ")[2]
            place = next(
                n for n, s in enumerate(sentences) if sentences[0] in parsed.parameters[s].inputs
            )
            read = "".join(f" {each}." for each in solution.split(". ")[: place - 1])
            expected["can_next"].add(f"{prompt}<solution>{read}<start> {sentences[place]}<probe>")
        text = f"{prompt}<solution> {solution}<answer> {record['answer']}<end>"
        return len(WORDS.encode(prompt)) + 1, np.array(WORDS.encode(text))

    def solve(self, records, prompts):
        return [self._grade(record, *reply(record)) for record in records]

    def add(self, chunk, drawn, real=Scores.add):
        group = self._group
        samples = streams.samples_of(group.evaluated.config, group.probes[0], chunk, drawn)
        texts = seen.setdefault(self._group.probes[0].name, [])
        texts.append(set())
        for row, number in np.argwhere(samples.valid):
            end, cut = samples.ends[row, number], samples.cuts[row, number]
            texts[-1].add(
                WORDS.decode(np.r_[samples.tokens[row, :cut], samples.tokens[row, end - 3 : end]])
            )
        real(self, chunk, drawn)

    monkeypatch.setattr(Solver, "solve", solve)
    monkeypatch.setattr(Scores, "add", add)
    lines = evaluate(workdir, ["mistakes"])["mistakes"]
    assert {name: seen[name][0] for name in expected} == expected
    special = {line["metric"]: line for line in lines if line["parameters"] != "all"}
    assert special["nece"]["n_negative"] == len(expected["nece"]) > 0
    assert special["can_next"]["n_negative"] == special["nece_next"]["n"] == 8


def test_intervals_cover_though_a_problems_samples_agree():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        right = random.random((100, 10)) < random.beta(0.8, 0.2, (100, 1))
        tally, ones = Tally(2), np.ones((100, 10), int)
        tally.add(ones, ones > 0, Guesses(right, right), Guesses(ones, ones))
        low, high = tally.line()["interval"]
        covered += low < 0.8 < high
    assert covered / 400 == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("fitted_balanced", [False, True])
def test_balanced_accuracy_and_the_rule_match_a_count_by_hand(fitted_balanced):
    labels, valid = np.array([[0, 0, 0, 0, 1, 1, 1]]), np.arange(7)[None] < 6
    odds = np.array([[0.1, 0.5, 2, 3, 2, 9, 9]]) / (1 if fitted_balanced else 4)
    logits = np.stack([np.zeros_like(odds), np.log(odds)], -1)
    tally, never = Tally(2), np.zeros_like(labels)
    tally.add(
        labels,
        valid,
        Guesses.of(logits, np.array([1.0, 4.0]), fitted_balanced),
        Guesses(never, never),
    )
    tally.add_rule(labels, valid, np.array([[1, 0, 0, 0, 1, 1, 0]]))
    expected = {"value": 5 / 6, "positive": 0.5, "negative": 1, "balanced": 0.75, "rule": 5 / 6}
    expected |= {"untrained": 4 / 6, "untrained_balanced": 0.5, "rule_balanced": 0.875}
    assert {key: tally.line()[key] for key in expected} == pytest.approx(expected)


def test_a_probe_that_only_knows_what_is_used_reads_nothing_out():
    common = {"method": "linear", "untrained": 0.5, "n": 9, "layer": 1}
    scores = {"unneeded in graph": 0.85, "unneeded but used": 0.0, "needed": 1.0}
    lines = [common | {"parameters": x, "value": y, "distance": 1} for x, y in scores.items()]
    for shown, layer, negatives in ((lines, None, 1), (lines[::2], 1, 0)):
        (found,) = read_out_layers(shown)
        assert (found["value"], found["negatives"]) == (layer, list(scores)[negatives])


def test_saying_yes_to_everything_reads_nothing_out():
    def line(layer, value, parameters="needed", **more):
        common = {"method": "linear", "untrained": 0.5, "n": 9}
        return {"layer": layer, "value": value, "parameters": parameters} | common | more

    lines = [line(n, share, "unneeded in graph") for n, share in ((1, 0.0), (2, 0.9), (3, 0.9))]
    for distance, shares in {1: (1, 0.95, 1), 2: (1, 0.5, 0.95), 3: (1, 0.5, 0.85)}.items():
        lines += [line(n, share, distance=distance) for n, share in enumerate(shares, 1)]
    assert [each["value"] for each in read_out_layers(lines)] == [2, 3, None]


@pytest.mark.slow
def test_probes_are_plotted_over_training_and_recompute_fits_them_anew(
    workdir, monkeypatch, capsys
):
    command = ["eval", f"--workdir={workdir}", "--tasks=linear,layers", "--config.probe.names=nece"]
    command.append("--config.probe.layer_method=linear")
    assert main([*command, "--step=all"]) == 0
    assert "linear-over-training.png" in capsys.readouterr().out
    lines = [x for step in (10, 20) for x in read_lines(workdir / f"eval/{step}/linear.jsonl")]
    (axes,) = BUILT_IN["linear"].plot_over_training(lines, None).axes
    expected = [[x["step"], x["value"]] for x in where(lines, set="op<=3", layer=2)]
    assert axes.lines[1].get_xydata().tolist() == expected and len(expected) == 2
    assert (workdir / "eval/layers-over-training.png").exists()

    fits, real = [], linear.fit_block
    monkeypatch.setattr(linear, "fit_block", lambda *args: fits.append(1) or real(*args))
    assert main([*command, "--recompute"]) == 0
    assert len(fits) == 2  # on both models, and once for the two tasks
