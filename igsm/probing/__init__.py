"""Probes of a frozen model. The names here are what a probe of your own needs."""

from igsm.data.labels import Facts
from igsm.probing.tasks import Probe, Query

__all__ = ["Facts", "Probe", "Query"]
