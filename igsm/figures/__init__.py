"""Saves and loads figures. The package holds the plotting helpers that tasks and reports share."""

import io

from etils import epath
from matplotlib.figure import Figure
from matplotlib.image import imread

from igsm.runs.files import write_atomically
from igsm.runs.mesh.processes import is_main_process

_DPI = 150


def image_of(figure: Figure, path: epath.Path) -> bytes:
    """In the format of the path's suffix."""
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=_DPI)
    return image.getvalue()


def save_figure(figure: Figure, path: epath.Path) -> None:
    """Only the main process writes."""
    if is_main_process():
        write_atomically(path, image_of(figure, path))


def as_figure(path: epath.Path) -> Figure:
    """A PNG that `save_figure` wrote, as a figure again."""
    pixels = imread(io.BytesIO(path.read_bytes()))
    figure = Figure(figsize=(pixels.shape[1] / _DPI, pixels.shape[0] / _DPI))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(pixels)
    axes.set_axis_off()
    return figure
