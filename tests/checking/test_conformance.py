"""The checker against data made by the paper's released code."""

import json
from pathlib import Path

import pytest

from igsm.checking import Kind, check, infer_layers, parse_problem

CONFORMANCE = Path(__file__).resolve().parents[3] / "shared" / "conformance"
pytestmark = pytest.mark.skipif(not CONFORMANCE.is_dir(), reason="../shared/conformance is absent")

MISTAKES_BY_EDIT = {
    "arithmetic slip": {"arithmetic", "misquoted value", "wrong formula"},
    "cut off": {"malformed"},
    "needed step dropped": {"not ready"},
    "step not ready": {"not ready"},
    "stops early": {"stops early"},
    "unknown parameter": {"unknown parameter"},
    "unneeded step with a wrong number": {"wrong formula"},
    "wrong operator, same residue": {"wrong formula"},
}


def read(name):
    records = [json.loads(line) for line in (CONFORMANCE / name).read_bytes().splitlines()]
    assert records
    return records


def test_agrees_with_every_verdict():
    for record in read("verdicts.jsonl"):
        verdict = check(record, record["output"])
        assert verdict.correct == record["correct"], record
        assert verdict.correct_by_paper == record["correct_by_paper"], record
        assert verdict.unnecessary_parameters == record.get("unnecessary_parameters"), record
        assert verdict.mistake in MISTAKES_BY_EDIT.get(record["edit"], {None}), record


def test_accepts_the_released_solutions_and_finds_their_sizes():
    for record in read("problems.jsonl"):
        problem = parse_problem(record)
        assert (problem.answer, problem.op) == (record["answer"], record["op"])
        assert sum(p.kind is Kind.INSTANCE for p in problem.parameters.values()) == record["ip"]
        verdict = check(record, f"{record['solution']} Answer: {record['answer']}")
        assert verdict.correct and verdict.correct_by_paper
        assert (verdict.unnecessary_parameters, verdict.unnecessary_operations) == (0, 0)


def test_graph_matches_the_released_labels():
    for record in read("labels.jsonl"):
        problem, labels = parse_problem(record), record["labels"]
        assert {name: problem.values[name] for name in problem.needed} == labels["value"]
        ancestors = {}
        for name in problem.values:
            inputs = problem.parameters[name].inputs
            ancestors[name] = set(inputs).union(*(ancestors[source] for source in inputs))
        assert {name: ancestors[name] for name in labels["dep"]} == {
            name: set(sources) for name, sources in labels["dep"].items()
        }


def test_inferred_layers_give_the_same_problem():
    for record in read("problems.jsonl"):
        layers = infer_layers(record["problem"], record["question"], [record["layers"]])
        assert list(layers) == list(record["layers"])
        assert check(record | {"layers": layers}, record["solution"]).correct
