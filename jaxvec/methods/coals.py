"""COALS, the correlated occurrence analogue to lexical semantics."""

import numpy as np
from scipy import sparse

from jaxvec.core.progress import Progress
from jaxvec.counts.cooccurrences import Cooccurrences
from jaxvec.counts.factoring import (
    compute_marginals,
    compute_truncated_svd,
    load_matrix,
    map_cells,
    select_most_frequent_columns,
)
from jaxvec.methods.spec import Algorithm
from jaxvec.settings.method_settings import COALS


def compute_tables(settings: COALS, counts: Cooccurrences, progress: Progress) -> dict[str, np.ndarray]:
    weighted = weight_counts(settings, load_matrix(counts))
    return compute_truncated_svd(weighted, settings.dim, settings.power, settings.seed, progress)


def weight_counts(settings: COALS, counts: sparse.csr_array) -> sparse.csr_array:
    """Return the square root of each positive correlation between a word and a context."""
    counts = select_most_frequent_columns(counts, settings.columns)
    words, contexts = compute_marginals(counts)
    total = words.sum()

    def compute_root_correlation(i: np.ndarray, j: np.ndarray, count: np.ndarray) -> np.ndarray:
        word_probability, context_probability = words[i] / total, contexts[j] / total
        covariance, variance = (
            count / total - word_probability * context_probability,
            word_probability * (1 - word_probability) * context_probability * (1 - context_probability),
        )
        is_positive = (covariance > 0) & (variance > 0)
        return np.divide(covariance**2, variance, out=np.zeros_like(count), where=is_positive) ** 0.25

    return map_cells(counts, compute_root_correlation)


ALGORITHM = Algorithm(compute_tables=compute_tables)
