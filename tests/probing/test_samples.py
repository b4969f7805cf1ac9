import csv
import re

import jax
import numpy as np
import optax
import pytest
from scipy import stats

from igsm.checking import parse_problem
from igsm.data import ProblemSet, Vocabulary, World
from igsm.data.records import records_of, slot_names
from igsm.evaluation import evaluated
from igsm.evaluation.sets import plain_set
from igsm.probing import streams, vprobe
from igsm.probing.definitions import paper_probes
from igsm.probing.features import features
from igsm.probing.queries import HARD_NEGATIVES, Among, _distinct
from igsm.probing.samples import in_batches
from igsm.probing.vprobe_steps import take_steps
from igsm.runs.config import load_config
from igsm.runs.mesh import make_mesh, place_one_each
from igsm.runs.mesh.memory.probing import Branch
from igsm.runs.weights import model_shapes
from igsm.selftest.measurements import blank_assignment
from igsm.tasks.baselines import baselines
from igsm.tasks.probing import named_probes, sharing_samples
from models import ModelConfig, Transformer
from tests.support import LARGEST, SHARED, SMALL_WORLD, distances, load_oracle, needs_shared


@pytest.fixture
def largest(monkeypatch):
    monkeypatch.setattr(evaluated, "shared_capacity", lambda *_: LARGEST)


def alone(samples, row, number):
    """One sample's tokens, as the paper feeds them."""
    start = samples.ends[row, number - 1] if number else samples.shared[row]
    tokens = samples.tokens[row]
    return np.r_[tokens[: samples.cuts[row, number]], tokens[start : samples.ends[row, number]]]


@needs_shared
@pytest.mark.parametrize("order", ["pq", pytest.param("qp", marks=pytest.mark.slow)])
def test_inputs_end_where_the_paper_says_and_labels_are_the_oracles(order, largest):
    oracle, config, words = (
        load_oracle(),
        load_config("med", {"data.format": order}),
        Vocabulary(World()),
    )
    (chunk,) = evaluated.draw(config, ProblemSet(15, 20, format=order), 60)
    for group in sharing_samples(named_probes(config)):
        drawn = streams.labelled_among(config, group, chunk, Among())
        samples = streams.samples_of(config, group[0], chunk, drawn)
        for row, record in enumerate(records_of(World(), chunk)):
            problem = oracle.Problem(record)
            truth = oracle.labels(
                problem, record["layers"], oracle.replay(problem, record["solution"])
            )
            parts = {"p": f" {record['problem']}", "q": f" {record['question']}"}
            posed = "<end><problem>" + "".join(parts[part] for part in order)
            sentences = [f" {each}" for each in re.findall(r"Define[^.]+\.", record["solution"])]
            texts = [
                words.decode(alone(samples, row, n)) for n in np.flatnonzero(samples.valid[row])
            ]
            assert len(set(texts)) == len(texts) >= min(10, len(slot_names(record["layers"])))
            for text, labels in zip(texts, samples.labels[row][samples.valid[row]], strict=True):
                seen, a, b = re.fullmatch(r"(.+)<start> (.+?)(?:<mid> (.+))?<probe>", text).groups()
                steps = seen.count("Define")
                expected = {
                    "question": posed,
                    "problem": posed.removesuffix(parts["q"]),
                    "solution": f"{posed}<solution>{''.join(sentences[:steps])}",
                }
                assert seen == expected[group[0].place] and a != b
                known, can_next = a in list(truth["value"])[:steps], a in truth["can_next"][steps]
                label = {
                    "nece": a in truth["distance"],
                    "dep": b in truth["dep"].get(a, []),
                    "known": known,
                    "value": truth["value"][a] if known else 23,
                    "can_next": can_next,
                    "nece_next": can_next and a in truth["distance"],
                }
                assert labels.tolist() == [label[probe.name] for probe in group]


@needs_shared
@pytest.mark.slow
def test_majority_guesses_are_the_papers(largest):
    with (SHARED / "spec" / "paper-figures.csv").open() as file:
        paper = {
            (row["metric"], row["set"]): float(row["value"]) / 100
            for row in csv.DictReader(file)
            if (row["figure"], row["model"], row["data"]) == ("7", "majority", "med")
        }
    lines = list(baselines(load_config("med", {"probe.ops": "20"}), 40_000))
    ours = {
        (line["metric"], line["set"]): line["value"] for line in lines if line["metric"] != "value"
    }
    assert len(ours) == 15 and ours == pytest.approx({key: paper[key] for key in ours}, abs=0.03)


def test_samples_by_kind_and_distance():
    config, nece = load_config("smoke"), paper_probes(7)["nece"]
    (chunk,) = evaluated.draw(config, plain_set(config), 100)
    kinds = (
        Among("needed", 1),
        Among("needed", 2),
        Among("unneeded in graph"),
        Among("unmentioned"),
        Among(HARD_NEGATIVES),
    )
    drawn = [jax.device_get(streams.labelled_among(config, [nece], chunk, kind)) for kind in kinds]
    for row, record in enumerate(records_of(SMALL_WORLD, chunk, labels=True)):
        names, distance = slot_names(record["layers"]), record["labels"]["distance"]
        stated = {n for n in names.values() if f"of each {n} equals" in record["problem"]}
        totals = {n for n in names.values() if n.split("'s ")[1] in record["layers"]}
        pools = [{name for name in distance if distance[name] == far} for far in (1, 2)]
        pools += [(stated | totals) - set(distance), set(names.values()) - stated - totals]
        problem = parse_problem(record)
        reached = {name for each in stated for name in problem.parameters[each].inputs}
        reached.add(problem.question)
        used = {name for each in reached for name in distances(problem.parameters, each)}
        pools.append(used - set(distance))
        for each, pool in zip(drawn, pools, strict=True):
            chosen = {names[slot] for slot in each.queries.a[row][each.valid[row]]}
            assert chosen <= pool and len(chosen) == min(10, len(pool))
            guesses = zip(
                each.queries.a[row], each.by_rule[row, :, 0], each.valid[row], strict=True
            )
            assert all(guess == (names[slot] in used) for slot, guess, valid in guesses if valid)


def test_every_subset_of_samples_is_as_likely():
    keys = jax.random.split(jax.random.key(0), 5000)
    drawn = np.sort(jax.vmap(lambda key: _distinct(key, 6, 3))(keys))
    subsets, counts = np.unique(drawn, axis=0, return_counts=True)
    assert len(subsets) == 20 and stats.chisquare(counts).pvalue > 1e-3


@pytest.fixture(scope="module")
def probed():
    config = load_config("smoke")
    samples = streams.fitting_samples(config, [paper_probes(7)["can_next"]], 0, 4)
    shape = ModelConfig(Vocabulary(SMALL_WORLD).size, layers=2, heads=2, head_dim=8)
    model = jax.tree.map(
        lambda w: w * 10 if w.ndim == 3 else w, Transformer(shape, jax.random.key(0))
    )
    random = np.random.default_rng(0)
    first = vprobe.first_weights(shape, rank=8, classes=2, seed=0)
    weights = jax.tree.map(lambda w: random.normal(0, 0.1, w.shape).astype("f4"), first)
    return model, weights, samples


def test_sharing_the_text_changes_neither_logits_nor_gradients(probed):
    model, weights, samples = probed
    (batch,) = in_batches(samples, 4, multiple=1)
    texts = [alone(batch, *place) for place in np.argwhere(batch.valid)]
    tokens = np.array([np.pad(text, (0, 128 - len(text))) for text in texts])

    def plain(weights):
        embeddings = model.embedding[...] + weights.update.down_VR @ weights.update.up_RD
        last = model.states(embeddings[tokens])[
            2, np.arange(len(texts)), [len(t) - 1 for t in texts]
        ]
        last = (last - last.mean(1, keepdims=True)) / (last.var(1, keepdims=True) + 1e-5) ** 0.5
        logits = last @ weights.head_DC + weights.bias_C
        labels = batch.labels[batch.valid][:, 0]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum(), logits

    gradient, logits = jax.jit(jax.grad(plain, has_aux=True))(weights)
    shared = jax.jit(vprobe.logits, static_argnums=3)(weights, model, batch, 2)
    np.testing.assert_allclose(shared[batch.valid], logits, atol=1e-4)
    ours = jax.jit(jax.grad(vprobe.loss), static_argnums=3)(weights, model, batch, 2)
    for mine, theirs in zip(jax.tree.leaves(ours), jax.tree.leaves(gradient), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4 * np.abs(theirs).max())


def test_features_do_not_depend_on_batch_or_padding(probed):
    model, _, samples = probed
    (batch,) = in_batches(samples, 4, multiple=3)
    single = batch.select(slice(1, 2))
    single = single._replace(tokens=np.pad(single.tokens, ((0, 0), (0, 37)), constant_values=5))
    together, apart = (
        jax.jit(features, static_argnums=2)(model, each, 2) for each in (batch, single)
    )
    np.testing.assert_allclose(together[:, 1], apart[:, 0], atol=1e-4)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_probes_steps_lower_for_accelerators(platform):
    config, mesh = load_config("smoke"), make_mesh()
    model, branches = model_shapes(config, mesh), (Branch(64, 8, False), Branch(128, 3, True))
    placed = place_one_each([blank_assignment(config, 128, steps=3)] * mesh.size, mesh)
    traced = take_steps.trace(placed, model, model, branches, 2, mesh)
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "dot_general" in program and "callback" not in program


def test_without_markers_a_sample_ends_at_its_parameter():
    words, nece = Vocabulary(SMALL_WORLD), paper_probes(7)["nece"]
    marked, bare = (
        streams.fitting_samples(load_config("smoke", {"probe.markers": markers}), [nece], 0, 20)
        for markers in (True, False)
    )
    for place in np.argwhere(marked.valid):
        expected = re.sub("<start>|<probe>", "", words.decode(alone(marked, *place)))
        assert words.decode(alone(bare, *place)) == expected


def test_the_labels_are_those_that_the_text_gives():
    """The checker reads the problem's text, and knows nothing of the generator's arrays."""
    config, words, count = load_config("smoke"), Vocabulary(SMALL_WORLD), 0
    (chunk,) = evaluated.draw(config, plain_set(config), 80)
    for group in sharing_samples(named_probes(config)):
        drawn = streams.labelled_among(config, group, chunk, Among())
        samples = streams.samples_of(config, group[0], chunk, drawn)
        for row, record in enumerate(records_of(SMALL_WORLD, chunk)):
            parsed = parse_problem(record)

            def inputs(name, graph=parsed.parameters):
                return set(graph[name].inputs) if name in graph else set()

            def chain(name, inputs=inputs):
                return inputs(name).union(*map(chain, inputs(name)))

            for number in np.flatnonzero(samples.valid[row]):
                text = words.decode(alone(samples, row, number))
                seen, a, b = re.fullmatch(r"(.+)<start> (.+?)(?:<mid> (.+))?<probe>", text).groups()
                known = set(re.findall(r"Define (.+?) as", seen))
                can_next = a not in known and inputs(a) <= known
                truth = {
                    "nece": a in parsed.needed,
                    "dep": b in chain(a),
                    "known": a in known,
                    "value": parsed.values[a] if a in known else 7,
                    "can_next": can_next,
                    "nece_next": can_next and a in parsed.needed,
                }
                assert samples.labels[row, number].tolist() == [truth[x.name] for x in group]
                count += 1
    assert count > 1_500
