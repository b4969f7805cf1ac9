"""The elements of a report's page: text, pictures and sections. The template escapes them."""

import base64
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from etils import epath
from matplotlib.figure import Figure

from igsm.figures import save_figure
from igsm.figures.tables import Table
from igsm.report.samples import Sample

FORMATS = ("png", "pdf")


class Text(NamedTuple):
    text: str
    style: str = ""  # or "answer", "note", "label", "warning"


class Picture(NamedTuple):
    stem: str
    caption: str
    png: str  # in base64
    inches: float  # wide


class Section(NamedTuple):
    title: str
    elements: Sequence["Element | None"]
    folded: bool = False


Element = Text | Table | Picture | Sample | Section


class Parts(NamedTuple):
    """What the sections of a report add to as they are built, besides themselves."""

    gallery: "Gallery"
    rows: list[dict[str, Any]]  # of the CSV
    answers: list[Element | None]  # which the page opens with


class Gallery:
    """Saves each figure as it comes, so that few are in memory at once."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._stems: set[str] = set()

    def add(self, figure: Figure | None, name: str, caption: str) -> Picture | None:
        if figure is None:
            return None
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower().replace("<=", "-le-"))[:200]
        while stem in self._stems:
            stem += "-"
        self._stems.add(stem)
        # Publishers refuse Matplotlib's default of Type 3 fonts.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            for suffix in FORMATS:
                save_figure(figure, self._folder / f"{stem}.{suffix}")
        png = base64.b64encode((self._folder / f"{stem}.png").read_bytes()).decode()
        return Picture(stem, caption, png, figure.get_figwidth())

    def remove_others(self) -> None:
        """An earlier report's figures may show results that have since been replaced."""
        for path in list(self._folder.iterdir()) if self._folder.exists() else []:
            is_generated = path.suffix[1:] in FORMATS and path.name.startswith("setting-")
            if is_generated and path.stem not in self._stems:
                path.unlink()
