"""Batched nearest-neighbor search: exact, or approximate with a FAISS inverted-file index."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxvec.core.errors import InputError, check_count
from jaxvec.vectors.similarity import find_nearest_rows, normalize_rows

if TYPE_CHECKING:
    from jaxvec.vectors.word_vectors import WordVectors

_MIN_INDEX_ROWS = 1000  # A smaller table is searched exactly, which is as fast.
_TARGET_RECALL = 0.965  # An index probes enough cells to find this fraction of the true neighbors.
_RECALL_SAMPLE_SIZE = 500  # The number of words on which the recall is measured.
_TRAINING_ROWS_PER_CELL = 40  # The clustering is fitted on this many rows for each cell.


def find_neighbors(
    vectors: WordVectors, queries: Any, topn: int, among: Any, exclude: Any, approximate: bool
) -> tuple[np.ndarray, np.ndarray]:
    """See `WordVectors.neighbors`."""
    check_count("the number of results", topn)
    if isinstance(queries, str) or isinstance(among, str):
        raise InputError("expected a list of words. Put a single word in a list, as in [word].")
    excluded_rows: list[list[int]]  # For each query, the rows to exclude from its results.
    if getattr(queries, "ndim", 0) == 2:
        query_vectors = np.asarray(queries, np.float32)
        excluded_rows = [[] for _ in range(len(queries))]
        if query_vectors.shape[1] != vectors.dim or not np.isfinite(query_vectors).all():
            raise InputError(
                f"each query needs {vectors.dim} finite values, and the shape is {query_vectors.shape}"
            )
    else:
        words = list(map(vectors.spelled, queries))
        query_vectors = vectors.lookup(words)[0]
        excluded_rows = [_find_known_rows(vectors, [word]) for word in words]
    if exclude is not None:
        exclude = list(exclude)
        if len(exclude) != len(excluded_rows) or any(isinstance(entry, str) for entry in exclude):
            raise InputError(f"exclude needs a list of words for each of the {len(excluded_rows):,} queries")
        excluded_rows = [
            query_rows + _find_known_rows(vectors, entry)
            for query_rows, entry in zip(excluded_rows, exclude, strict=True)
        ]
    candidates = (
        np.arange(len(vectors))
        if among is None
        else np.unique(np.array(_find_known_rows(vectors, among), int))
    )
    matrix = vectors.matrix if among is None else vectors.matrix[candidates]
    index = None
    if approximate and len(matrix) >= _MIN_INDEX_ROWS:
        index = (among is None and vectors.search_index) or _build_index(matrix)
        vectors.search_index = index if among is None else vectors.search_index

    rows = np.full((len(excluded_rows), topn), -1)
    cosines = np.full((len(excluded_rows), topn), np.nan, np.float32)
    # Bucket the queries by exclusion count, so that a long exclusion list does not slow the other queries.
    extra_counts = np.array([(1 << len(query_rows).bit_length()) - 1 for query_rows in excluded_rows], int)
    for extra_count in np.unique(extra_counts).tolist() if len(matrix) else []:
        query_indices = np.flatnonzero((extra_counts == extra_count) & query_vectors.any(axis=1))
        result_count = min(topn + extra_count, len(matrix))
        unit_queries = normalize_rows(query_vectors[query_indices])
        candidate_indices, scores = (
            index.search(unit_queries, result_count)[::-1]
            if index
            else find_nearest_rows(unit_queries, matrix, result_count)
        )
        result_rows = candidates[candidate_indices]
        excluded_keys = [
            n * len(vectors) + row
            for n, query in enumerate(query_indices.tolist())
            for row in excluded_rows[query]
        ]
        is_allowed = (candidate_indices >= 0) & ~np.isin(
            result_rows + len(vectors) * np.arange(len(query_indices))[:, None], excluded_keys
        )
        ranks = np.cumsum(is_allowed, axis=1) - 1
        selected = np.nonzero(is_allowed & (ranks < topn))
        rows[query_indices[selected[0]], ranks[selected]] = result_rows[selected]
        cosines[query_indices[selected[0]], ranks[selected]] = scores[selected]
    return rows, cosines


def _find_known_rows(vectors: WordVectors, words: Iterable[Any]) -> list[int]:
    return [vectors.index(word) for word in words if word in vectors]


def _build_index(matrix: np.ndarray) -> Any:
    """Cluster the rows into cells, and tune `nprobe` and `k_factor` to reach `_TARGET_RECALL`.

    A search scans the nearest cells with four bits for each dimension, and then reranks the top rows
    exactly. `nprobe` sets the number of cells scanned, and `k_factor` the number of rows reranked.
    """
    try:
        import faiss
    except ImportError:
        raise InputError(
            'approximate neighbors need the `faiss` extra: pip install "jaxvec[faiss]"'
        ) from None
    rng = np.random.default_rng(0)
    cell_count = min(int(2 * math.sqrt(len(matrix))), len(matrix) // _TRAINING_ROWS_PER_CELL)
    dim = matrix.shape[1]
    ivf_index: Any = faiss.index_factory(dim, f"IVF{cell_count},PQ{dim}x4fs", faiss.METRIC_INNER_PRODUCT)
    ivf_index.cp.min_points_per_centroid = ivf_index.pq.cp.min_points_per_centroid = 1
    index = faiss.IndexRefineFlat(ivf_index)
    index.train(normalize_rows(matrix[rng.permutation(len(matrix))[: cell_count * _TRAINING_ROWS_PER_CELL]]))
    for start in range(0, len(matrix), 1 << 16):
        index.add(normalize_rows(matrix[start : start + (1 << 16)]))
    sample_queries = normalize_rows(matrix[rng.permutation(len(matrix))[:_RECALL_SAMPLE_SIZE]])
    result_count = 11  # Ten neighbors, after the word itself.
    min_cosines = find_nearest_rows(sample_queries, matrix, result_count)[1][:, -1:] - 1e-5
    probe_count = 1
    while True:
        ivf_index.nprobe = min(probe_count, cell_count)
        index.k_factor = 4 + probe_count / 8
        if np.mean(
            index.search(sample_queries, result_count)[0][:, 1:] >= min_cosines
        ) >= _TARGET_RECALL or probe_count > len(matrix):
            return index
        probe_count = math.ceil(1.25 * probe_count)
