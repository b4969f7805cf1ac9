"""Trains, evaluates and probes a grid of models. docs/sweeps.md explains the names here."""

from igsm.runs.cells import State, status
from igsm.runs.mesh.processes import Cluster
from igsm.sweep.chains import follow_up, ladder
from igsm.sweep.grid import Cell, Sweep, axis, grid, load_sweep
from igsm.sweep.runner import Summary, run_sweep
from igsm.sweep.shapes import matched_shape
from igsm.sweep.slots import Slot

__all__ = [
    "Cell",
    "Cluster",
    "Slot",
    "State",
    "Summary",
    "Sweep",
    "axis",
    "follow_up",
    "grid",
    "ladder",
    "load_sweep",
    "matched_shape",
    "run_sweep",
    "status",
]
