"""Hellinger PCA."""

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
from jaxvec.settings.method_settings import Hellinger


def compute_tables(settings: Hellinger, counts: Cooccurrences, progress: Progress) -> dict[str, np.ndarray]:
    weighted = weight_counts(settings, load_matrix(counts))
    return compute_truncated_svd(
        weighted, settings.dim, settings.power, settings.seed, progress, centered=True
    )


def weight_counts(settings: Hellinger, counts: sparse.csr_array) -> sparse.csr_array:
    """Return `sqrt(P(context | word))`. The rows' Euclidean distance is then the Hellinger distance."""
    counts = select_most_frequent_columns(counts, settings.columns)
    words, _ = compute_marginals(counts)
    return map_cells(counts, lambda i, j, count: np.sqrt(count / words[i]))


ALGORITHM = Algorithm(compute_tables=compute_tables)
