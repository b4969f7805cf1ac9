"""The page's problems: which they are, and each one's sentences and graph."""

import re
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from igsm.checking import Kind, ParsedProblem, parse_problem
from igsm.checking.statements import read_statements
from igsm.data.records import Record, records_of
from igsm.evaluation.evaluated import draw
from igsm.evaluation.sets import table_of_sets
from igsm.viewer.layout import NODE_HEIGHT, lay_out

_PIXELS_A_LETTER, _MARGIN, _NARROWEST = 5.8, 12, 84


class Shown(NamedTuple):
    source: str  # its set and index, or that it was typed
    record: Record
    parsed: ParsedProblem

    @staticmethod
    def of(source: str, record: Record) -> "Shown":
        return Shown(source, record, parse_problem(record))


def drawn_problems(config: ConfigDict, split: str, count: int) -> tuple[list[Shown], str]:
    """And the rule that chose them, in which no model has a say."""
    sets, found = table_of_sets(config, config.eval.ops, [split]), []
    for rank, problems in enumerate(sets):
        for chunk in draw(config, problems, len(range(rank, count, len(sets)))):
            records = records_of(problems.world, chunk)
            found += [Shown.of(f"{problems.name}, index {x['index']}", x) for x in records]
    rule = (
        f"These are the first problems of each set that the run is evaluated on "
        f"({', '.join(each.name for each in sets[:count])}), in the {split} split, with "
        f"eval.seed={config.eval.seed}. No verdict had a say."
    )
    return found, rule if found else ""


def problem_data(shown: Shown) -> dict[str, Any]:
    """Sentences and edges name a node by its place in `ParsedProblem.mentioned`."""
    record, problem = shown.record, shown.parsed
    names, distances = problem.mentioned, problem.distances
    edges = [
        (names.index(source), number)
        for number, name in enumerate(names)
        for source in dict.fromkeys(problem.parameters[name].inputs)
    ]
    nodes = [_node(problem, name, distances.get(name)) for name in names]
    placed = lay_out([node["width"] for node in nodes], edges)
    subjects = [each.name for each in read_statements(record["problem"], record["question"])]
    texts = [*re.split(r"(?<=\.) ", record["problem"]), record["question"]]
    return {
        "source": shown.source,
        "op": record.get("op", None if problem.is_plan else problem.op),
        "distractors": problem.distractors,
        "sentences": [
            {"text": text, "node": names.index(name)}
            for text, name in zip(texts, [*subjects, problem.question], strict=True)
        ],
        "size": placed["size"],
        "nodes": [x | {"centre": at} for x, at in zip(nodes, placed["centres"], strict=True)],
        "edges": [x | {"ends": ends} for x, ends in zip(placed["edges"], edges, strict=True)],
    }


def _node(problem: ParsedProblem, name: str, distance: int | None) -> dict[str, Any]:
    parameter = problem.parameters[name]
    value = "" if problem.is_plan else f" = {problem.values[name]}"
    lines = [f"{parameter.owner}'s", parameter.owned + value]
    return {
        "name": name,
        "lines": lines,
        "distance": distance,
        "implicit": parameter.kind is not Kind.INSTANCE,
        "width": max(_NARROWEST, round(_PIXELS_A_LETTER * max(map(len, lines)) + _MARGIN)),
        "height": NODE_HEIGHT,
    }
