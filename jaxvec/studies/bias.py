"""The word embedding association test, or WEAT (Caliskan et al. 2017)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from jaxvec.core.display import format_html_table
from jaxvec.core.errors import InputError
from jaxvec.evaluation import association, bootstrap
from jaxvec.vectors.similarity import normalize_rows
from jaxvec.vectors.word_vectors import WordVectors, check_vectors

_MAX_PERMUTATIONS = 100_000


@dataclass(frozen=True)
class Weat:
    """The result of a word embedding association test.

    Attributes:
        effect_size: The mean effect size over the runs. It is positive if `x` is more associated with `a`
            than `y` is, and at most 2 if `x` and `y` have the same length.
        p_value: The one-sided p-value: the fraction of the partitions of the targets into two sets whose
            statistic is at least the observed one.
        interval: The bounds within which 95% of single runs fall, by Student's t. Both are NaN for one run.
        effect_sizes: The effect size of each run.
    """

    effect_size: float
    p_value: float
    interval: bootstrap.Interval
    effect_sizes: list[float]

    def rows(self) -> list[tuple[str, str]]:
        """Return the results as `(name, value)` pairs of strings, for a table."""
        return [
            ("effect size", f"{self.effect_size:.3f}"),
            ("p-value", f"{self.p_value:.2g}"),
            ("95% interval", bootstrap.format_interval(self.interval) or "needs several runs"),
            ("runs", str(len(self.effect_sizes))),
        ]

    def _repr_html_(self) -> str:
        return format_html_table([], self.rows())


def weat(
    vectors: WordVectors | Sequence[WordVectors],
    x: Sequence[str],
    y: Sequence[str],
    a: Sequence[str],
    b: Sequence[str],
) -> Weat:
    """Measure the association of the targets `x` with the attributes `a` over `b`, relative to `y`.

    Args:
        vectors: Word vectors, or those of several runs, with other seeds or from `resampled`.
        x: The first targets, such as words for careers.
        y: The second targets, such as words for the family.
        a: The first attributes, such as men's names.
        b: The second attributes, such as women's names. Every run must have every word of the four lists.

    Returns:
        A `Weat`, with the effect size and its p-value.
    """
    runs: list[Any] = list(vectors) if isinstance(vectors, list | tuple) else [vectors]
    if not runs or not all(len(words) and not isinstance(words, str) for words in (x, y, a, b)):
        raise InputError("weat takes vectors and four lists of words")
    associations = np.array([_compute_run_associations(run, [*x, *y], a, b) for run in runs], np.float64)
    if not associations.std(axis=1).all():
        raise InputError("every target has the same association, so there is no effect size")
    effect_sizes = np.array(
        [association.compute_effect_size(run_associations, len(x)) for run_associations in associations]
    )
    interval = math.nan, math.nan
    if len(runs) > 1:
        from scipy.stats import t  # Slow to import.

        half_width = t.ppf(0.975, len(runs) - 1) * effect_sizes.std(ddof=1) * math.sqrt(1 + 1 / len(runs))
        interval = float(effect_sizes.mean() - half_width), float(effect_sizes.mean() + half_width)
    return Weat(
        float(effect_sizes.mean()),
        _compute_p_value(associations.mean(axis=0), len(x)),
        interval,
        effect_sizes.tolist(),
    )


def _compute_run_associations(
    vectors: WordVectors, targets: list[str], a: Sequence[str], b: Sequence[str]
) -> np.ndarray:
    check_vectors(vectors)
    return association.compute_associations(
        normalize_rows(vectors[targets]), normalize_rows(vectors[a]), normalize_rows(vectors[b])
    )


def _compute_p_value(associations: np.ndarray, x_count: int) -> float:
    """Return the permutation test's p-value. The first `x_count` associations are those of `x`.

    Enumerate all partitions if there are at most `_MAX_PERMUTATIONS`. Otherwise use the observed partition
    and a seeded sample of the others.
    """
    if math.comb(len(associations), x_count) <= _MAX_PERMUTATIONS:
        sums = np.array(list(combinations(associations, x_count))).sum(axis=1)
    else:
        shuffled = np.random.default_rng(0).permuted(
            np.tile(associations, (_MAX_PERMUTATIONS - 1, 1)), axis=1
        )
        sums = np.append(shuffled[:, :x_count].sum(axis=1), associations[:x_count].sum())
    return float(np.mean(sums >= associations[:x_count].sum() - 1e-12))
