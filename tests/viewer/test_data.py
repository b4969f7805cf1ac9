"""What the viewer's page holds, against the model, the checker and the generator themselves."""

import itertools
import json

import jax
import numpy as np
import pytest

from igsm.checking import parse_problem
from igsm.cli.main import main
from igsm.data import ProblemSet
from igsm.data.records import records_of, slot_names
from igsm.data.text.vocabulary import vocabulary
from igsm.evaluation.evaluated import draw
from igsm.evaluation.sets import plain_set
from igsm.evaluator import evaluate
from igsm.export import export
from igsm.importer import import_model
from igsm.probing import streams
from igsm.probing.continuations import Continuation, probabilities
from igsm.probing.probe_group import ProbeGroup, probes_of
from igsm.probing.queries import Among
from igsm.runs.run import Run
from igsm.viewer import write_viewer
from igsm.viewer.beliefs import Beliefs, by_distance
from igsm.viewer.problems import Shown, problem_data
from tests.support import ROOT, evaluated_model, records
from tests.viewer.pages import data_of


def chance_of(model, text, continuation):
    """By one plain pass over the two."""
    tokens = np.array([*text, *continuation])
    each = jax.nn.softmax(model(np.pad(tokens, (0, 256 - len(tokens)))[None])[0])
    return float(np.prod(np.asarray(each)[np.arange(len(text), len(tokens)) - 1, continuation]))


def test_a_graph_at_op_32_has_the_problems_edges_and_no_node_hides_another():
    for record in records(ProblemSet(32, 28, exact_op=True), 8, labels=True):
        data, graph = problem_data(Shown.of("", record)), parse_problem(record).parameters
        nodes = data["nodes"]
        edges = {tuple(nodes[end]["name"] for end in edge["ends"]) for edge in data["edges"]}
        assert edges == {(x, node["name"]) for node in nodes for x in graph[node["name"]].inputs}
        needed = {x["name"]: x["distance"] for x in nodes if x["distance"] is not None}
        assert needed == record["labels"]["distance"]
        *stated, _ = data["sentences"]
        assert all(
            x["text"].startswith(f"The number of each {nodes[x['node']]['name']} ") for x in stated
        )
        assert {x["name"] for x in nodes if not x["implicit"]} == {
            nodes[x["node"]]["name"] for x in stated
        }
        for a, b in itertools.combinations(nodes, 2):
            across, down = np.abs(np.subtract(a["centre"], b["centre"]))
            assert across >= (a["width"] + b["width"]) / 2 or down >= a["height"]
        for source, user in (edge["ends"] for edge in data["edges"]):
            assert nodes[source]["centre"][1] < nodes[user]["centre"][1]


def test_a_layer_beats_the_control_only_by_more_than_chance():
    """Layer 1 guesses as the untrained model does, and layer 2 is right up to distance 1."""
    rng, cases = np.random.default_rng(0), [[1, 2, None, None]] * 300 + [[3]] * 5
    odds = [rng.normal(size=(2, 2, len(each))) for each in cases]
    for each in odds[:300]:
        each[0, 1] = [1, -1, -1, -1]
    near, far = by_distance(cases, odds, range(1, 4))
    assert (near["accuracy"][1], near["beats"], near["n"]) == (1, [False, True], 300)
    assert (far["accuracy"][1], far["beats"]) == (0.5, [False, False])
    assert near["control"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out=page.png"], "must end in .html"),
        (["--count=1000"], "from 1 to 128"),
        (["--problem=Hello."], "no question"),
        (
            ["--problem=The number of each A's B equals 3. How many B does A have?"],
            "unknown name 'A'",
        ),
        ([f"--beside={ROOT}/trained/deep"], "writes solutions mod 7 and"),
        (["--beside=nowhere"], "nowhere"),
        (["--split=dev"], "split"),
        (["--step=3"], "3"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    workdir, flags, cause, capsys, monkeypatch
):
    monkeypatch.chdir(workdir)
    assert main(["view", f"--workdir={workdir}", *flags]) == 2
    assert cause in capsys.readouterr().err
    assert not [*workdir.glob("*.html"), *workdir.glob("*.png"), *workdir.glob("eval")]


@pytest.mark.slow
def test_continuations_are_as_likely_as_in_a_plain_pass(workdir):
    evaluated, rng = evaluated_model(workdir), np.random.default_rng(0)
    texts = [rng.integers(50, size=length).tolist() for length in (30, 5, 70)]
    each = [
        [
            Continuation(rng.integers(1, len(text) + 1), rng.integers(50, size=n % 6 + 1).tolist())
            for n in range(count)
        ]
        for text, count in zip(texts, (4, 0, 45), strict=True)  # the last take two rows
    ]
    for text, own, found in zip(texts, each, probabilities(evaluated, texts, each), strict=True):
        plain = [chance_of(evaluated.model, text[: x.cut], x.tokens) for x in own]
        np.testing.assert_allclose(found, plain, rtol=1e-3)


@pytest.mark.slow
def test_the_shipped_pairs_page_has_their_verdicts_and_probabilities(shipped, one_device):
    data, run = data_of(shipped / "pair.html"), Run.open(shipped / "deep")
    assert [x["source"] for x in data["problems"]][:3] == [
        "typed",
        *(f"op<=12, index {n}" for n in (0, 1)),
    ]
    evaluate(run.path, ["accuracy"], overrides={"eval.problems": 8, "eval.ops": ()})
    outputs = (run.path / "eval/8000/outputs/op-le-12.test.greedy.jsonl").read_text().splitlines()
    words, model = vocabulary(plain_set(run.config).world), run.load(one_device).model
    for record, shown in zip(
        map(json.loads, outputs), data["models"][0]["solutions"][1:], strict=False
    ):
        texts = [step["text"] for step in shown["steps"]]
        assert (" ".join(texts).strip(), shown["mistake"]) == (record["output"], record["mistake"])
        assert len(shown["choices"]) == (record["sentence"] or len(texts))
        after, problem = len(shown["choices"]) // 2, parse_problem(record)
        known = {text[:-1] for text in texts[:after]}
        ready = {x for x in problem.mentioned if known >= set(problem.parameters[x].inputs)} - known
        assert {x["name"] for x in shown["choices"][after] if x["status"] == "ready"} == ready
        text = words.encode(
            " ".join(["<end>", record["problem"], record["question"], *texts[:after]])
        )
        for choice in shown["choices"][after]:
            plain = chance_of(model, text, words.encode(f" {choice['name']}."))
            assert choice["chance"] == pytest.approx(plain, abs=2e-4)


@pytest.mark.slow
def test_the_deep_models_beliefs_follow_what_is_needed_only_in_later_layers(shipped):
    data = data_of(shipped / "pair.html")
    near, unneeded = [], []
    for problem, solution in zip(data["problems"], data["models"][0]["solutions"], strict=True):
        if problem["source"].startswith("op=32"):  # these have no unneeded parameter
            continue
        for node, by_layer in zip(problem["nodes"], np.transpose(solution["beliefs"]), strict=True):
            {1: near, 2: near, None: unneeded}.get(node["distance"], []).append(by_layer)
    gaps = np.mean(near, 0) - np.mean(unneeded, 0)
    assert gaps[0] < 40 and gaps[3:7].min() > 55  # these distances settle at layer 4


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "v-probe"])
def test_a_probe_that_is_asked_by_name_says_what_it_says_in_its_task(workdir, method):
    evaluated = evaluated_model(workdir, probe__layer_method=method)
    config, nece = evaluated.config, probes_of(evaluated.config)["nece"]
    (chunk,) = draw(config, plain_set(config), 1)
    drawn = streams.labelled_among(config, [nece], chunk, Among("unneeded in graph"))
    (batch,) = streams.batches(evaluated, streams.samples_of(config, nece, chunk, drawn))
    group = ProbeGroup(evaluated, method, [nece], [1, 2])
    logits = group.readers[0](batch)[:, batch.valid, 0] + np.log(group.rarities[0])
    (record,) = records_of(plain_set(config).world, chunk)
    slots = np.asarray(drawn.queries.a)[np.asarray(drawn.valid)]
    asked = [slot_names(record["layers"])[slot] for slot in slots.tolist()]
    (odds,) = Beliefs(evaluated).log_odds([Shown.of("", record)], [asked * 3])
    np.testing.assert_allclose(odds[0], np.tile(logits[..., 1] - logits[..., 0], 3), atol=1e-3)


@pytest.mark.slow
def test_what_was_not_computed_is_not_shown_as_a_number(workdir, tmp_path):
    """No prompt fits the context, and 16 problems leave most heads unfitted."""
    overrides = {"eval.context": 8, "probe.head_problems": 16}
    page = write_viewer(workdir, tmp_path / "v.html", count=12, overrides=overrides)
    solutions = data_of(page)["models"][0]["solutions"]
    assert {x["chance"] for each in solutions for x in each["choices"][0]} == {None}
    assert all("eval.context" in each["explanation"] for each in solutions)
    assert None in [belief for each in solutions for belief in each["beliefs"][0]]


@pytest.mark.slow
def test_an_imported_model_has_the_page_of_the_run_that_it_was_exported_from(workdir, tmp_path):
    folder = export(workdir, tmp_path / "exported")
    markers = {"start": "<end>"} | {x: f"<{x}>" for x in ("problem", "solution", "answer", "end")}
    imported = import_model(folder, tmp_path / "imported", markers=markers)
    assert Run.open(imported.path).config.imported.tokenizer
    overrides = {"probe.head_problems": 256}
    page = write_viewer(
        workdir, tmp_path / "v.html", beside=imported.path, count=4, overrides=overrides
    )
    ours, theirs = (model["solutions"] for model in data_of(page)["models"])
    for first, second in zip(ours, theirs, strict=True):
        assert [x["name"] for x in first["choices"][0]] == [x["name"] for x in second["choices"][0]]
        np.testing.assert_allclose(first["beliefs"], second["beliefs"], atol=2)
