"""What the page says of a group, of its accuracies on one split, and of one model."""

from collections.abc import Iterator, Sequence

from igsm.figures.patching import first_step_maps
from igsm.figures.probes import nece_by_distance
from igsm.probing.layers import READ_OUT_ACCURACY
from igsm.report import by_distance, figures, paper
from igsm.report.blocks import Block, Gallery, Section, Text
from igsm.report.groups import Group, Panel
from igsm.report.models import Model
from igsm.report.paired import Difference, Interval
from igsm.report.samples import Sample
from igsm.report.tables import TABLES, Table, grouped, percent
from igsm.runs.config import describe

HOW_TO_READ = (
    "A difference is a shape's accuracy less another's, on the same problems. The first interval "
    "holds for these very models, and the second for training them anew. A shape is called better "
    "or worse only if both leave out zero, with no correction for the number of rows."
)


def title(group: Group) -> str:
    family, departures = paper.nearest(group.config)
    name = f"Setting {group.number}"
    if departures:
        return f"{name} (not the paper's)"
    return f"{name}: {family}_{group.config.data.format}"


def introduction(group: Group) -> Iterator[Text]:
    family, departures = paper.nearest(group.config)
    if departures:
        yield Text(
            "Not the paper's setting, so none of its figures is shown. "
            f"Against {family}: {describe(departures)}.",
            "label",
        )
    else:
        yield Text(
            f"Trained by the paper's recipe for {family}. The paper's figure stands beside ours "
            "where it has that shape and set, and where the finished model was evaluated as there. "
            "Item names, number formats and what the paper leaves open still differ.",
            "label",
        )
    if group.distinguishing:
        values = ", ".join(f"{key}={value}" for key, value in group.distinguishing.items())
        yield Text(f"What sets these runs apart: {values}.")
    for key, rates in group.own_rates.items():
        values = "; ".join(f"{rate} for {shape.name}" for shape, rate in rates.items())
        yield Text(f"Each shape has its own {key}: {values}.", "warning")
    steps = group.config.train.steps
    if not group.step:
        yield Text("No accuracy has been measured yet.", "warning")
    elif group.step < steps:
        yield Text(
            f"Unfinished: the accuracies are of step {group.step:,} of {steps:,}.", "warning"
        )
    missing = [model.name for model in group.models if model not in group.compared]
    if group.compared and missing:
        yield Text(
            f"Not in the comparison at step {group.step:,}: {', '.join(missing)}.", "warning"
        )
    yield from (Text(f"Left out of the comparison: {why}", "warning") for why in group.left_out)


def accuracy_section(panel: Panel, differences: Sequence[Difference], gallery: Gallery) -> Section:
    line, several = panel.scores()[0].line, len(panel.group.shapes) > 1
    how = [f"{line['n']:,} problems a set, the same for every model"]
    how += [
        f"eval.{key}={line['made_with'][key]}" for key in ("seed", "context") if line["made_with"]
    ]
    bars = "Points are means over seeds, and bars run from the worst seed to the best."
    drawn = {
        "mean": (several and figures.mean_heat_map, "A figure with no ± is of one seed."),
        "best": (
            several and figures.best_heat_map,
            "As the paper's Figure 9. A best-of grows with the number of tries.",
        ),
        "op": (panel.ops and figures.by_op, f"Accuracy against op. {bars}"),
        "planning": (
            by_distance.planning,
            f"How often the next parameter is a right one, after true steps alone. {bars}",
        ),
        "cost": (
            several and figures.by_cost,
            f"Along a line the width grows; from line to line, the depth. {bars}",
        ),
        "over training": (
            figures.over_training,
            "Each run's graded checkpoints. A curve that still climbs learns slowly, and one that "
            "has levelled off may not learn at all. The learning rate decays, which flattens both.",
        ),
    }
    blocks: list[Block | None] = [Text(f"{'; '.join(how)}.")]
    for name, (draw, caption) in drawn.items():
        if callable(draw):
            stem = f"setting {panel.group.number} {panel.split} {name}"
            blocks.append(gallery.add(draw(panel), stem, caption))
    blocks.append(Section("Means, spreads and best-of figures", [_seeds(panel)], folded=several))
    if differences:
        table = differences_table("Paired differences", differences, panel.decoder)
        blocks.append(Section("All paired differences", [table], folded=True))
    return Section(f"Accuracy on the {panel.split} buckets", blocks)


def differences_table(heading: str, differences: Sequence[Difference], decoder: str) -> Table:
    def interval(ends: Interval | None) -> str:
        return "-" if ends is None else f"{100 * ends[0]:+.1f} to {100 * ends[1]:+.1f}"

    rows = [
        [
            *(each.pair.question, each.pair.shape.name, each.pair.against.name, each.set),
            *("{}, {}".format(*each.seeds), f"{100 * each.value:+.1f}"),
            *(interval(each.over_problems), interval(each.over_seeds), each.reading),
        ]
        for each in differences
    ]
    header = ["question", "shape", "against", "set", "seeds", "difference"]
    header += ["95% over problems", "95% over seeds", "the shape is"]
    return Table(f"{heading}: points of strict accuracy, {decoder}", header, rows, 4, HOW_TO_READ)


def _seeds(panel: Panel) -> Table:
    rows = []
    for shape in panel.group.shapes:
        for name in panel.sets:
            if scores := panel.best(shape, name):
                each = [panel.values(shape, name, decoder) for decoder in panel.decoders]
                counts = "/".join(dict.fromkeys(str(len(values)) for values in each))
                rows.append(
                    [
                        *(shape.name, name, counts, *map(figures.mean_and_spread, each)),
                        *(percent(scores[0].line["value"]), len(scores)),
                        percent(paper.figure_9(scores)),
                    ]
                )
    header = ["shape", "set", "seeds", *panel.decoders, "best by paper", "tries", "Figure 9"]
    note = (
        "Under each decoder: strict accuracy, as mean ± standard deviation over seeds. The best is "
        f"by the paper's checker. The paper's is of {2 * paper.SEEDS} tries: {paper.SEEDS} seeds, "
        "greedy and with beams."
    )
    if all(row[-1] == "-" for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return Table("Accuracy, %", header, rows, 2, note)


def read_out_section(group: Group, gallery: Gallery) -> Section | None:
    """A table for each set of settings, so that every row of it was measured alike."""
    lines = [
        line | {"model": model}
        for model in group.models
        for line in model.latest("layers")
        if line["metric"] == "read-out layer"
    ]
    tables: list[Block | None] = []
    for (cell, step, hashed), alike in grouped(lines, "cell", "step", "settings").items():
        figure = by_distance.layers(group, cell=cell, step=step, settings=hashed)
        caption = "Means over seeds; bars run from the worst to the best. Guessing scores 50%."
        tables.append(gallery.add(figure, f"setting {group.number} layers {cell}", caption))
        distances, rows = sorted({line["distance"] for line in alike}), []
        for (model,), own in grouped(alike, "model").items():
            found = {
                line["distance"]: f"{line['value'] or 'none'}"
                + (f" ({line['untrained']})" if line["untrained"] else "")
                for line in own
            }
            rows.append([model.name, model.shape.layers, *(found.get(d, "-") for d in distances)])
        header = ["model", "layers", *(f"distance {distance}" for distance in distances)]
        tables.append(Table(f"{cell}; step {step:,}, settings {hashed}", header, rows, labels=1))
    explanation = Text(
        "The first layer from which nece tells the needed parameters at a distance from the "
        f"graph's unneeded ones, with a balanced accuracy of {READ_OUT_ACCURACY:.0%}. In brackets: "
        "the same for the untrained model, where it gets there at all."
    )
    return Section("Read-out layers (Result 8)", [explanation, *tables]) if tables else None


def model_section(
    group: Group, model: Model, samples: Sequence[Sample], gallery: Gallery, folded: bool
) -> Section:
    shape, blocks = model.shape, list[Block | None]()
    for task, tabulate in TABLES.items():
        for (method,), lines in grouped(model.latest(task), "method").items():
            if task == "layers":
                name = f"setting {group.number} {model.name} layers {method}"
                caption = (
                    "Result 8. Every label on the left is true, so read it with the right, where "
                    "every label is false."
                )
                blocks.append(gallery.add(nece_by_distance(lines), name, caption))
            if task == "patching":
                name = f"setting {group.number} {model.name} patching"
                caption = "A step at distance 0 is the asked parameter itself."
                blocks.append(gallery.add(first_step_maps(lines), name, caption))
            table = tabulate(lines)
            blocks.append(table._replace(title=f"{table.title}; step {lines[0]['step']:,}"))
    summary = (
        f"{shape.name}: depth {shape.layers}, width {shape.width}, {shape.parameters:,} parameters "
        f"outside the embeddings, seed {model.run.config.seed}."
    )
    return Section(model.name, [Text(summary), *blocks, *samples], folded)
