"""95% intervals for accuracies."""

import math

Z = 1.959964


def wilson(share: float, count: float) -> list[float]:
    spread = Z * Z / count
    middle = (share + spread / 2) / (1 + spread)
    half = Z * math.sqrt(share * (1 - share) / count + spread / (4 * count)) / (1 + spread)
    return [max(0.0, middle - half), min(1.0, middle + half)]
