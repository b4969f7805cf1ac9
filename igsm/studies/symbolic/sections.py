"""Builds the symbolic study's report: a section for each experiment."""

from collections.abc import Iterator, Sequence

from etils import epath

from igsm.figures.maps import score_maps
from igsm.figures.tables import Table, grouped
from igsm.report.elements import Element, Gallery, Section, Text
from igsm.runs.results import Line, where
from igsm.studies.directory import Study
from igsm.studies.page import write_study_page
from igsm.studies.symbolic import figures, paper

_TOO_FEW = "Not measured: the model solved too few prompts, or its tokenizer spells too few."
# Each one's title, method, and the keys of its table's rows and columns.
_ANALYSES = {
    "attention": (
        "Attention",
        "Inferred method. The targets: for abstraction, from a third item to its earlier copy; for "
        "induction, from the last position to the third items; for retrieval, to the answer.",
        (("kind", "heads", "uniform"), "rule"),
    ),
    "similarity": (
        "Representational similarity",
        "How the cosines between prompts correlate with having the same variable, or token.",
        (("kind", "heads", "part"), "template"),
    ),
    "ablation": (
        "Cumulative ablation",
        "The top heads by mediation score are set to zero. The controls take as many of each "
        "layer's lowest, or random heads.",
        (("kind", "ablated"), "count"),
    ),
    "prefix": (
        "Prefix matching",
        "Inferred method. The correlation over all heads with each mediation score.",
        (("kind",), "metric"),
    ),
    "vectors": (
        "Function vectors",
        "Inferred method. The correlation over all heads with each mediation score.",
        (("kind",), "place"),
    ),
    "decoder": (
        "Linear decoder",
        "Inferred method. ABA against ABB from the heads' outputs, on tokens that it has not seen.",
        (("kind", "heads"), "metric"),
    ),
    "errors": (
        "Error analysis",
        "Similarity with the variable's template, on correct and on wrong prompts.",
        (("kind", "heads"), "prompts"),
    ),
}
_ANALOGIES = {"letters": "Letter strings", "words": "Verbal analogies"}


def _number(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else "-" if value is None else str(value)


def _pivot(title: str, lines: Sequence[Line], keys: Sequence[str], across: str) -> Table:
    columns, rows = list(dict.fromkeys(line[across] for line in lines)), []
    for names, row_lines in grouped(lines, *keys).items():
        values = {line[across]: line["value"] for line in row_lines}
        rows.append(
            [*map(_number, names), row_lines[0]["n"], *(_number(values.get(x)) for x in columns)]
        )
    return Table(title, [*keys, "n", *map(str, columns)], rows, len(keys))


def _accuracy_table(study: Study, lines: Sequence[Line]) -> Table:
    in_paper, rows = paper.figures_of(study.config.model).accuracy, []
    others = ("ABA accuracy", "ABB accuracy", "next token accuracy")
    for line in where(lines, metric="accuracy"):
        values = [where(lines, cell=line["cell"], metric=metric)[0]["value"] for metric in others]
        measured = (_number(line["value"]), "{:.3f} to {:.3f}".format(*line["interval"]))
        published = in_paper.get(line["shots"], "-")
        rows.append([line["shots"], line["n"], *measured, published, *map(_number, values)])
    header = ["shots", "n", "accuracy", "95%", "the paper", "ABA", "ABB", "next token"]
    return Table("Accuracy, with the terminator", header, rows, 0)


def _heads_table(study: Study, lines: Sequence[Line]) -> Table:
    in_paper, rows = paper.figures_of(study.config.model).heads, []
    for line in where(lines, metric="significant heads"):
        found = sorted(
            where(lines, cell=line["cell"], metric="head score"), key=lambda x: -x["value"]
        )
        best = ", ".join(f"{x['layer']}.{x['head']} ({x['value']:.2f})" for x in found[:5])
        published = (
            in_paper.get(line["kind"]) if line["set"] == f"shots={paper.HEAD_SHOTS}" else None
        )
        numbers = (line["n"], line["value"], published, line.get("threshold"))
        rows.append([line["set"], line["kind"], best or "-", *map(_number, numbers)])
    header = ["set", "kind", "best: layer.head (score)", "pairs", "heads", "the paper", "threshold"]
    note = (
        "Layers and heads count from 0. Fewer pairs find fewer heads, and under 5 can find none. "
        "Shifted: patched one token late, as the authors' code does for GPT-2."
    )
    return Table("Significant heads", header, rows, 3, note)


def summary(study: Study) -> list[Table]:
    tables = (table(study, study.lines()) for table in (_accuracy_table, _heads_table))
    return [table for table in tables if table.rows]


def _head_maps(study: Study, gallery: Gallery, lines: Sequence[Line]) -> Iterator[Element | None]:
    for (name,), of_set in grouped(where(lines, metric="significant heads"), "set").items():
        arrays = {line["kind"]: study.arrays(line["cell"]) for line in of_set if line["n"]}
        if not arrays:
            yield Text(f"{name}: no pair was solved, so no head was scored.", "warning")
            continue
        scores = {kind: each["scores"].mean(0) for kind, each in arrays.items()}
        marked = {kind: each["significant"] for kind, each in arrays.items()}
        caption = f"{name}: each head's mediation score. A dot marks a significant one."
        yield gallery.add(score_maps(scores, "head", marked), f"mediation {name}", caption)


def _picture(study: Study, gallery: Gallery, name: str, lines: Sequence[Line]) -> Element | None:
    arrays, shots = study.arrays(name), study.config.mediation.shots[0]
    if name == "ablation":
        return gallery.add(figures.ablation(lines), name, "On solved prompts.")
    if name == "attention":
        labels = {f"AB{x}": list(f"A^B^{x}/" * shots + "A^B^") for x in "AB"}
        caption = "The heads' attention, weighted by score. A slash is a new line."
        return gallery.add(figures.attention_maps(arrays, labels), name, caption)
    if not arrays:
        return None
    kinds = dict.fromkeys(line["kind"] for line in lines)
    scores = {kind: study.arrays(f"shots={shots}, {kind}")["scores"].mean(0) for kind in kinds}
    pairs = {
        (f"{kind} score", other): (scores[kind], arrays[other])
        for other in arrays
        for kind in kinds
    }
    return gallery.add(figures.scatters(pairs), name, "A point for each head.")


def _sections(study: Study, gallery: Gallery) -> Iterator[Section]:
    lines, config = study.lines(), study.config
    yield Section("Summary", [Text(f"The model: {config.model}."), *summary(study)])
    if graded := [line for line in lines if "shots" in line]:
        figure = figures.accuracy(graded, paper.figures_of(config.model).accuracy)
        yield Section("Accuracy", [gallery.add(figure, "accuracy", "The band is Wilson's 95%.")])
    identity = [line for line in lines if line["set"].startswith("shots=")]
    elements = list(_head_maps(study, gallery, identity))
    if where(lines, cell="layers") and (maps := study.arrays("layers")):
        figure = score_maps({f"{kind} pairs": each for kind, each in maps.items()}, "position")
        elements.append(gallery.add(figure, "layers", "All that one layer adds at one position."))
    if elements:
        yield Section("Causal mediation", elements)
    for name, (title, method, keys) in _ANALYSES.items():
        if results := where(lines, cell=name):
            elements = [Text(f"{method} With {config.mediation.shots[0]} shots.")]
            if any(line.get("heads") == "substitutes" for line in results):
                elements.append(
                    Text("Substitutes are the top heads where none is significant.", "label")
                )
            if measured := [line for line in results if line["n"]]:
                elements += [_picture(study, gallery, name, measured), _pivot("", measured, *keys)]
            yield Section(
                title, elements + [Text(_TOO_FEW, "warning")] * (len(measured) < len(results))
            )
    for name, title in _ANALOGIES.items():
        if results := where(lines, set=name):
            table = _pivot("", where(results, cell=f"{name}, accuracy"), ["metric"], "set")
            yield Section(
                title, [Text("Inferred method."), table, *_head_maps(study, gallery, results)]
            )


def report(study: Study) -> epath.Path:
    return write_study_page(study, paper.SOURCE, _sections)
