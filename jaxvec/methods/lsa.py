"""Latent semantic analysis."""

import numpy as np
from scipy import sparse

from jaxvec.core.errors import InputError
from jaxvec.core.progress import Progress
from jaxvec.counts.factoring import compute_marginals, compute_truncated_svd, map_cells
from jaxvec.counts.term_document import count_documents
from jaxvec.methods.spec import Algorithm
from jaxvec.settings.method_settings import LSA
from jaxvec.text.corpus import Corpus


def compute_tables(settings: LSA, corpus: Corpus, progress: Progress) -> dict[str, np.ndarray]:
    counts = count_documents(corpus, settings.document_length)
    if counts.shape[1] < 2:
        raise InputError(
            "lsa compares documents, and the corpus is a single document. "
            "Put a document on each line, or split the line with --document-length."
        )
    return compute_truncated_svd(weight_counts(counts), settings.dim, settings.power, settings.seed, progress)


def weight_counts(counts: sparse.csr_array) -> sparse.csr_array:
    """Apply log-entropy weighting, which is `log(1 + count)` times a weight for the word.

    The weight is 1 for a word that occurs in one document, and 0 for one that is spread evenly over all.
    """
    totals, _ = compute_marginals(counts)
    terms = map_cells(counts.copy(), lambda i, j, count: count / totals[i] * np.log(count / totals[i]))
    entropy_weights = (1 + compute_marginals(terms)[0] / np.log(counts.shape[1])).round(6)
    return map_cells(counts, lambda i, j, count: np.log1p(count) * entropy_weights[i])


ALGORITHM = Algorithm(compute_tables=compute_tables)
