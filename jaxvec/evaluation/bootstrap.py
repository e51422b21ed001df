"""Correlations, and bootstrap intervals that show how much a score depends on the choice of test items."""

from collections.abc import Callable

import numpy as np

Interval = tuple[float, float]
_RESAMPLE_COUNT = 1000


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    return compute_pearson(_compute_ranks(first), _compute_ranks(second))


def compute_pearson(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation, or NaN if either array is constant."""
    if len(first) < 2 or not np.ptp(first) or not np.ptp(second):
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Rank the values, giving ties their mean rank. This avoids `scipy.stats`, which is slow to import."""
    _, inverse_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[inverse_indices]


def compute_interval(score_fn: Callable[[np.ndarray], float], item_count: int) -> Interval:
    """Return the 95% percentile interval of `score_fn`, which takes the indices of resampled items."""
    rng = np.random.default_rng(0)
    scores = np.array(
        [
            score_fn(rng.integers(item_count, size=item_count))
            for _ in range(_RESAMPLE_COUNT if item_count > 1 else 0)
        ]
    )
    if np.isnan(scores).all():
        return np.nan, np.nan
    low, high = np.nanpercentile(scores, [2.5, 97.5])
    return float(low), float(high)


def format_interval(bounds: Interval, format_spec: str = ".3f") -> str:
    return "" if np.isnan(bounds[0]) else " to ".join(format(bound, format_spec) for bound in bounds)
