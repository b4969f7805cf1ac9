"""The probes' majority guesses, which depend on the data alone."""

from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from igsm.probing import streams
from igsm.probing.queries import Among
from igsm.runs.results import Line
from igsm.tasks.probing import (
    named_probes,
    probe_sets,
    sharing_samples,
)


def baselines(config: ConfigDict, count: int) -> Iterator[Line]:
    """The share of the commonest label among `count` samples. It needs no model."""
    for problems in probe_sets(config):
        for group in sharing_samples(named_probes(config)):
            totals = [np.zeros(probe.classes, np.int64) for probe in group]
            for _, drawn in streams.test_labels(config, group, problems, Among(), count):
                labels = np.asarray(drawn.labels)[np.asarray(drawn.valid)]
                for total, column in zip(totals, labels.T, strict=True):
                    total += np.bincount(column, minlength=len(total))
            for probe, total in zip(group, totals, strict=True):
                which = {"metric": probe.name, "set": problems.name, "split": problems.split}
                yield which | {"value": float(total.max() / total.sum()), "n": int(total.sum())}
