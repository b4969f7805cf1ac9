"""Figures, drawn from result lines or text alone."""

import io

from etils import epath
from matplotlib.figure import Figure

from igsm.runs.files import write_atomically
from igsm.runs.runtime import is_main_process


def save_figure(figure: Figure, path: epath.Path) -> None:
    """In the format of the path's suffix. Only the main process writes."""
    if is_main_process():
        image = io.BytesIO()
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
        write_atomically(path, image.getvalue())
