"""The probes of the models in trained/."""

from etils import epath

from igsm.figures import save_figure
from igsm.figures.tables import grouped
from igsm.runs.results import Line, where
from igsm.tasks.probing import table_of_v_probes
from results_page import figures, tables
from results_page.lines import read

# Each plot's model, method and set.
_PLOTS = {
    "Whole solutions, V-probe, op=8": ("whole-deep", "v-probe", "op=8"),
    "Whole solutions, heads, op<=8": ("whole-deep", "needed-set", "op<=8"),
    "Planning alone, heads, op<=12": ("deep", "needed-set", "op<=12"),
}


def print_probes(lines: list[Line]) -> None:
    for (model,), own in grouped(lines, "shape").items():
        print(f"{model}: {table_of_v_probes(own).text()}\n")


def show(docs: epath.Path) -> None:
    shipped = read(docs, "shipped")
    for task in ("probes", "mistakes"):
        print_probes(where(shipped, task=task))
    print_probes(where(read(docs, "longer-fits"), task="probes"))
    tables.print_first_layers(layers := where(shipped, task="layers"))
    plots = {
        title: where(layers, shape=model, method=method, set=problems)
        for title, (model, method, problems) in _PLOTS.items()
    }
    save_figure(figures.layers_figure(plots), docs / "figures/results-layers.png")
