"""Writes a study's report, with the page template of runs and sweeps."""

from collections.abc import Callable, Iterable

from etils import epath

from igsm.report.elements import Gallery, Section, Text
from igsm.report.page import write_page
from igsm.report.tidy import as_csv
from igsm.runs.cells import REPORT
from igsm.runs.config import describe
from igsm.studies.directory import Study


def write_study_page(
    study: Study, source: str, sections: Callable[[Study, Gallery], Iterable[Section | None]]
) -> epath.Path:
    folder, label = study.path / REPORT, Text("The paper's sizes.", "label")
    if departures := study.departures():
        label = Text(f"Reduced: not the paper's setting. Its {describe(departures)}.", "warning")
    body = [section for section in sections(study, Gallery(folder / "figures")) if section]
    notes = [label]
    if stale := "; ".join(study.stale()):
        notes.append(Text(f"Left out, since other code measured them: {stale}.", "warning"))
    return write_page(folder, f"the {study.name} study", notes, body, source, as_csv(study.lines()))
