"""Builds the reversal study's report: a section for each experiment."""

from collections.abc import Iterator, Sequence

from etils import epath

from igsm.figures.tables import Table, grouped
from igsm.report.elements import Element, Gallery, Section, Text
from igsm.runs.results import Line, where
from igsm.studies.directory import Study
from igsm.studies.page import write_study_page
from igsm.studies.reversal import figures
from igsm.studies.reversal.trials import DEFAULT

SOURCE = "Zhu et al., arXiv 2405.04669"
# Each one's title, and the paper's claim.
EXPERIMENTS = {
    "E1": ("Bilinear model", "The reversed pair's loss barely falls, if the embeddings are wide."),
    "E2": ("One layer", "Trained facts are learnt; the others stay at or below the uniform guess."),
    "E3": ("Reversal", "Training loss nears 0, and validation does no better than uniform."),
    "E4": ("Chain", "Training loss nears 0, and validation does no better than uniform."),
    "E5": ("Weights", "Every diagonal is bright but those never trained. Cosines are near 0."),
    "E6": ("Control: the fact is in the prompt", "Validation sentences are learnt too."),
    "E7": ("Control: the entities share a token", "Validation sentences are learnt too."),
}
_LEARNT = 0.9


def verdict(lines: Sequence[Line]) -> str:
    """A model that learns nothing also fails on validation, so the controls are counted too."""
    parts = []
    for name in ("E3", "E4", "E6", "E7"):
        train, validation = (
            [each["value"] or 0 for each in where(lines, set=name, metric="accuracy", split=split)]
            for split in ("train", "validation")
        )
        if train:
            fitted, learnt = (sum(x >= _LEARNT for x in each) for each in (train, validation))
            parts.append(f"{name}: training {fitted}, validation {learnt}, of {len(train)}")
    heading = f"Variants that reach {_LEARNT:.0%} accuracy"
    return f"{heading}. {'; '.join(parts)}." if parts else "No transformer has been trained."


def _mean_and_spread(lines: Sequence[Line], **wanted: str) -> str:
    found = next(iter(where(lines, **wanted)), None)
    if found is None or found["value"] is None:
        return "-" if found is None else "not finite"
    return f"{found['value']:.3g}" + ("" if found["std"] is None else f" ± {found['std']:.2g}")


def _table(title: str, lines: Sequence[Line], keys: Sequence[str]) -> Table:
    columns = list(grouped(lines, "metric", *["split"] * ("split" not in keys)))
    rows = [
        [
            *names,
            *(
                _mean_and_spread(row_lines, **dict(zip(("metric", "split"), each, strict=False)))
                for each in columns
            ),
            next((f"{each['uniform']:.3g}" for each in row_lines if "uniform" in each), "-"),
        ]
        for names, row_lines in grouped(lines, *keys).items()
    ]
    header = [*keys, *(", ".join(each) for each in columns), "uniform"]
    note = f"Mean ± standard deviation over {lines[0]['n']} seed(s)."
    return Table(title, header, rows, len(keys), note)


def _curves(study: Study, gallery: Gallery, name: str, lines: Sequence[Line]) -> Iterator[Element]:
    finals = where(lines, metric="nll", split="train")
    histories = {x["variant"]: (study.arrays(x["cell"])["history"], x["uniform"]) for x in finals}
    figure = figures.loss_curves(histories, "step" if name == "E1" else "epoch")
    caption = "The whole answer's loss: mean and standard deviation over seeds."
    if picture := gallery.add(figure, f"{name} curves", caption):
        yield picture
    main = [x for x in lines if x["metric"] in ("nll", "accuracy", "epsilon")]
    for metric in ("first token nll", "lowest nll"):
        main += where(lines, metric=metric, split="validation")
    yield _table("At the end of training", main, ["variant"])
    if chances := where(lines, metric="probability"):
        yield _table("The answer's probability", chances, ["variant", "facts", "split"])


def _weights(study: Study, gallery: Gallery, lines: Sequence[Line]) -> Iterator[Element | None]:
    for (measurement, kind), of_kind in grouped(lines, "cell", "variant").items():
        panels = study.arrays(measurement)
        cosines = figures.cosine_map(panels.pop("cosines"), "AB" if kind == "reversal" else "ABC")
        caption = (
            f"{kind.capitalize()}, the {DEFAULT} model's first seed: each target's logit after the "
            "source alone. True partners lie on the diagonal."
        )
        yield gallery.add(figures.logit_maps(panels), f"E5 {kind} logits", caption)
        caption = f"{kind.capitalize()}: cosines of the entities' input embeddings."
        yield gallery.add(cosines, f"E5 {kind} cosines", caption)
        table = _table(kind.capitalize(), of_kind, ["facts", "split"])
        yield table._replace(header=table.header[:-1], rows=[row[:-1] for row in table.rows])


def _sections(study: Study, gallery: Gallery) -> Iterator[Section]:
    lines = study.lines()
    caution = "E3 and E4 show the curse only if their training sets and the controls are learnt."
    yield Section("Summary", [Text(verdict(lines)), Text(caution)])
    for name, (title, claim) in EXPERIMENTS.items():
        if results := where(lines, set=name):
            elements = _weights(study, gallery, results) if name == "E5" else None
            elements = elements or _curves(study, gallery, name, results)
            yield Section(f"{name}. {title}", [Text(f"The paper: {claim}", "label"), *elements])


def report(study: Study) -> epath.Path:
    return write_study_page(study, SOURCE, _sections)
