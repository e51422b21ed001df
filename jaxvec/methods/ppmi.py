"""Positive pointwise mutual information, reduced by SVD."""

import numpy as np
from scipy import sparse

from jaxvec.core.progress import Progress
from jaxvec.counts.cooccurrences import Cooccurrences
from jaxvec.counts.factoring import compute_marginals, compute_truncated_svd, load_matrix, map_cells
from jaxvec.methods.spec import Algorithm
from jaxvec.settings.method_settings import PPMI


def compute_tables(settings: PPMI, counts: Cooccurrences, progress: Progress) -> dict[str, np.ndarray]:
    weighted = weight_counts(settings, load_matrix(counts))
    return compute_truncated_svd(weighted, settings.dim, settings.power, settings.seed, progress)


def weight_counts(settings: PPMI, counts: sparse.csr_array) -> sparse.csr_array:
    """Return `max(0, log(P(context | word) / P(context) / shift))`."""
    words, contexts = compute_marginals(counts)
    probabilities = contexts**settings.smoothing / np.sum(contexts**settings.smoothing)
    return map_cells(
        counts, lambda i, j, x: np.log(np.maximum(x / (words[i] * probabilities[j] * settings.shift), 1))
    )


ALGORITHM = Algorithm(compute_tables=compute_tables)
