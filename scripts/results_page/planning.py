"""Planning alone at one length of training: four shapes, and the changes beyond the paper."""

from etils import epath

from igsm.figures import save_figure
from igsm.runs.results import Line, where
from igsm.tasks.heights import TALL, WHEN_TALL
from results_page import figures, tables
from results_page.lines import DEEP, SHALLOW, of_pair, read, sizes, verdicts

PAIRS = ((DEEP, SHALLOW), (DEEP, "4-layers"), ("4-layers", "2-layers"), (SHALLOW, "2-layers"))


def print_leads(lines: list[Line]) -> None:
    leads = {
        f"{' against '.join(pair)}, {name}": of_pair(lines, pair, metric=WHEN_TALL, set=name)
        for name in figures.SETS
        for pair in PAIRS
    }
    met = verdicts(where(lines, metric="met in training"))
    is_new = met[:, sizes("planning")["height"] >= TALL].sum(0) == 0
    main = next(iter(leads.values()))
    leads["The first, on problems that no seed met in training"] = [x[:, is_new] for x in main]
    tables.print_leads("Height 4 and up", leads)


def show(docs: epath.Path) -> None:
    planning, beyond = read(docs, "planning"), read(docs, "beyond")
    print_leads(planning)
    tall, entry = where(planning + beyond, metric=WHEN_TALL), tables.mean_with_interval
    tables.print_across("Height 4 and up", tall, ("shape", "seed"), "set", entry)
    for metric in (WHEN_TALL, "accuracy"):
        tables.print_across(metric, where(planning, metric=metric), ("shape",), "set", entry)
    tables.print_first_layers(planning + beyond)
    tables.print_rewiring(planning + beyond)
    save_figure(figures.heights_figure(planning), docs / "figures/results-heights.png")
    save_figure(figures.rewiring_figure(planning), docs / "figures/results-rewiring.png")
