"""Compute cosines, and find the rows with the highest scores."""

import numpy as np

# The shape of a block of scores, small enough to fit in the CPU's cache.
QUERIES_PER_BLOCK = 512
WORDS_PER_BLOCK = 2048


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the L2 norm of the last axis. A zero vector gets 1, so that its cosines are 0 and not NaN."""
    norms = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))
    if np.isinf(norms).any():  # The squares overflowed float32.
        norms = np.sqrt(np.einsum("...d,...d->...", vectors, vectors, dtype=np.float64)).astype(vectors.dtype)
    return np.where(norms == 0, 1, norms)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to norm 1. A zero vector stays zero."""
    return vectors / compute_norms(vectors)[..., None]


def compute_cosmul(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Compute 3CosMul (Levy and Goldberg 2014) from each term's cosines, stacked on axis 0."""
    return np.prod((1 + positive) / 2, axis=0) / (np.prod((1 + negative) / 2, axis=0) + 1e-6)


def find_top_k(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest `scores` above -inf, in stable descending order."""
    # The top scores of a sample give a threshold that few others pass. That is faster than partitioning all.
    sample = scores[:: max(len(scores) // (256 * count), 1)]
    threshold = np.partition(sample, -count)[-count] if len(sample) > count else -np.inf
    indices = np.flatnonzero(scores >= threshold if threshold > -np.inf else scores > threshold)
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]


def find_top_columns(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and values of each row's top `count` `scores`, in descending order."""
    count = min(count, scores.shape[1])
    columns = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1)
    values = np.take_along_axis(scores, columns, axis=1)
    order = np.argsort(-values, axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(values, order, axis=1)


def find_nearest_rows(queries: np.ndarray, matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit query's `count` nearest rows and their cosines, in bounded memory."""
    rows = np.zeros((len(queries), count), np.int64)
    cosines = np.full(rows.shape, -np.inf, np.float32)
    block_width = max(WORDS_PER_BLOCK, 2 * count)
    for start in range(0, len(matrix), block_width):
        unit_rows = normalize_rows(matrix[start : start + block_width])
        for query_start in range(0, len(queries), QUERIES_PER_BLOCK):
            query_slice = slice(query_start, query_start + QUERIES_PER_BLOCK)
            _merge_block(rows[query_slice], cosines[query_slice], queries[query_slice] @ unit_rows.T, start)
    return rows, cosines


def _merge_block(rows: np.ndarray, cosines: np.ndarray, scores: np.ndarray, start: int) -> None:
    """Merge `scores` for the words from row `start` into the running top-k `rows` and `cosines`, in place."""
    count = rows.shape[1]
    is_candidate = (
        scores > cosines[:, -1:] if start else scores >= np.partition(scores, -count)[:, -count, None]
    )
    query_indices, column_indices = np.divmod(np.flatnonzero(is_candidate), scores.shape[1])
    updated_queries = np.unique(query_indices)
    segment_ids = np.concatenate([updated_queries.repeat(count), query_indices])
    values = np.concatenate([cosines[updated_queries].ravel(), scores[query_indices, column_indices]])
    order = np.lexsort((-values, segment_ids))
    top_indices = order[np.searchsorted(segment_ids[order], updated_queries)[:, None] + np.arange(count)]
    rows[updated_queries] = np.concatenate([rows[updated_queries].ravel(), start + column_indices])[
        top_indices
    ]
    cosines[updated_queries] = values[top_indices]
