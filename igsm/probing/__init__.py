"""Probes of a frozen model. The names here are what a probe of your own needs."""

from igsm.data.graphs.labels import Facts
from igsm.probing.definitions import Probe, Query

__all__ = ["Facts", "Probe", "Query"]
