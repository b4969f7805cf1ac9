"""95% intervals for accuracies and means."""

import math
from typing import Any

import numpy as np

Z = 1.959964


def wilson(share: float, count: float) -> list[float]:
    spread = Z * Z / count
    middle = (share + spread / 2) / (1 + spread)
    half = Z * math.sqrt(share * (1 - share) / count + spread / (4 * count)) / (1 + spread)
    return [max(0.0, middle - half), min(1.0, middle + half)]


def share_line(metric: str, share: float, count: int) -> dict[str, Any]:
    """The result line of a share of independent cases."""
    return {"metric": metric, "value": share, "n": count, "interval": wilson(share, count)}


def mean_line(metric: str, values: np.ndarray, **more: object) -> dict[str, Any]:
    """The result line of a mean of independent values."""
    mean, count = float(values.mean()), len(values)
    line = {"metric": metric, "value": mean, "n": count, **more}
    if count > 1:
        half = Z * float(values.std(ddof=1)) / count**0.5
        line["interval"] = [mean - half, mean + half]
    return line
