"""The formulas of the word embedding association test. They take NumPy or JAX arrays."""

from typing import Any


def compute_associations(targets: Any, a: Any, b: Any) -> Any:
    """Return each target's mean cosine with the rows of `a` minus that with `b`. Rows have unit norm."""
    return targets @ (a.mean(axis=0) - b.mean(axis=0))


def compute_effect_size(associations: Any, x_count: int) -> Any:
    """Return the mean of the first `x_count` associations minus that of the rest, in standard deviations."""
    return (associations[:x_count].mean() - associations[x_count:].mean()) / associations.std(ddof=1)
