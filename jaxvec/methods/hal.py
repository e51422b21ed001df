"""HAL, the hyperspace analogue to language."""

import numpy as np
from scipy import sparse

from jaxvec.core.errors import InputError
from jaxvec.core.progress import Progress
from jaxvec.counts.cooccurrences import Cooccurrences
from jaxvec.counts.factoring import compute_marginals, compute_truncated_svd, load_matrix, map_cells
from jaxvec.methods.spec import Algorithm
from jaxvec.settings.method_settings import HAL


def compute_tables(settings: HAL, counts: Cooccurrences, progress: Progress) -> dict[str, np.ndarray]:
    if counts.header.symmetric:
        raise InputError("hal distinguishes left from right context, so it requires --one-sided counts")
    weighted = weight_counts(settings, load_matrix(counts))
    return compute_truncated_svd(weighted, settings.dim, settings.power, settings.seed, progress)


def weight_counts(settings: HAL, counts: sparse.csr_array) -> sparse.csr_array:
    """Concatenate left and right counts, keep the highest-variance columns, and normalize each row."""
    word_count = counts.shape[0]
    counts.data /= counts.data.max()  # Squares must fit float32.
    means, squares = (
        np.concatenate(compute_marginals(matrix)) / word_count for matrix in (counts, counts.power(2))
    )
    selected_columns = np.sort(np.argsort(means**2 - squares, kind="stable")[: settings.columns])
    before, after = (
        counts[selected_columns[selected_columns < word_count]].T.tocsr(),
        counts[:, selected_columns[selected_columns >= word_count] - word_count],
    )
    concatenated = sparse.hstack([before, after], format="csr")
    norms = np.sqrt(compute_marginals(concatenated.power(2))[0])
    return map_cells(concatenated, lambda i, j, count: count / np.maximum(norms[i], count))


ALGORITHM = Algorithm(compute_tables=compute_tables)
