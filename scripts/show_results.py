"""Prints the tables of docs/results.md and docs/planning.md, and draws their figures.

python scripts/show_results.py docs
"""

import argparse

from etils import epath
from results_page import figures, ladder, longer, planning, shipped, whole
from results_page.lines import by_distractors, read

from igsm.compilation import cache_compilations
from igsm.figures import save_figure


def draw_headline(docs: epath.Path) -> None:
    rungs = ladder.rungs(read(docs, "ladder"))
    experiments = {
        "Whole solutions, 31M tokens": by_distractors(read(docs, "whole"), "whole"),
        "Planning alone, 12M tokens": by_distractors(rungs[8_000], "planning"),
        "Planning alone, 49M tokens": by_distractors(rungs[32_000], "planning"),
    }
    save_figure(figures.distractors_figure(experiments), docs / "figures/results-distractors.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=epath.Path)
    docs = parser.parse_args().docs
    cache_compilations()
    for experiment in (whole, shipped, ladder, longer, planning):
        experiment.show(docs)
    draw_headline(docs)


if __name__ == "__main__":
    main()
