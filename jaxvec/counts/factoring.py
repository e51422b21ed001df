"""The reduction that the count-based methods share: a truncated SVD of a weighted sparse matrix."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.limits import check_memory
from jaxvec.core.progress import Progress
from jaxvec.counts.cooccurrences import Cooccurrences

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import LinearOperator


def load_matrix(counts: Cooccurrences) -> "csr_array":
    """Load `counts` as a float32 matrix with a row for each word, after checking the available memory."""
    check_memory(32 * counts.cells)
    return counts.to_matrix(np.float32)


def map_cells(matrix: "csr_array", function: Callable[..., np.ndarray]) -> "csr_array":
    """Replace each stored value, in place, by `function(rows, columns, values)`, and drop the zeros."""
    for start in range(0, matrix.nnz, 1 << 20):
        cell_slice = slice(start, min(start + (1 << 20), matrix.nnz))
        rows = np.repeat(
            np.arange(matrix.shape[0]), np.diff(matrix.indptr.clip(cell_slice.start, cell_slice.stop))
        )
        matrix.data[cell_slice] = function(
            rows, matrix.indices[cell_slice], matrix.data[cell_slice].astype(np.float64)
        )
    matrix.eliminate_zeros()
    return matrix


def compute_marginals(matrix: "csr_array") -> tuple[np.ndarray, np.ndarray]:
    """Return the row sums and the column sums of `matrix`, in float64."""
    return matrix @ np.ones(matrix.shape[1]), np.ones(matrix.shape[0]) @ matrix


def select_most_frequent_columns(matrix: "csr_array", count: int) -> "csr_array":
    """Select the `count` columns with the largest sums. The words need not be sorted by frequency."""
    return matrix[:, np.sort(np.argsort(-compute_marginals(matrix)[1], kind="stable")[:count])]


def compute_truncated_svd(
    matrix: "csr_array", dim: int, power: float, seed: int, progress: Progress, centered: bool = False
) -> dict[str, np.ndarray]:
    """Compute `U S ** power` for the `dim` largest singular values `S`, with zeros beyond the rank.

    `centered` first subtracts each column's mean, as PCA does, without making the matrix dense.
    """
    row_count, column_count = matrix.shape
    check_memory(16 * matrix.nnz + 24 * dim * row_count)
    progress.log_message(f"Factoring a {row_count:,} by {column_count:,} matrix with {matrix.nnz:,} cells.")
    mean = (compute_marginals(matrix)[1] / row_count * (1.0 if centered else 0.0)).astype(matrix.dtype)
    with ThreadPoolExecutor(2) as pool:
        operator = _build_centered_operator(matrix, mean, pool)
        if row_count <= column_count:
            eigenvalues, left = _compute_top_eigenpairs(operator @ operator.T, dim, seed)
            scores = left * np.sqrt(eigenvalues)
        else:
            eigenvalues, right = _compute_top_eigenpairs(operator.T @ operator, dim, seed)
            scores = matrix @ right - mean @ right
    # Eigenvalues below this threshold are rounding error.
    rank = int(np.sum(eigenvalues > 2e-6 * (eigenvalues[0] + row_count * mean @ mean)))
    if not rank:
        raise InputError(
            "all the words have the same weighted counts, so none can be told apart. Give more text."
        )
    singular_values = np.sqrt(eigenvalues[:rank])
    scores = scores[:, :rank]
    scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(rank)]) * singular_values ** (power - 1)
    return {
        "inputs": np.pad(scores, [(0, 0), (0, dim - rank)]),
        "singular_values": np.pad(singular_values, (0, dim - rank)),
    }


def _build_centered_operator(
    matrix: "csr_array", mean: np.ndarray, pool: ThreadPoolExecutor
) -> "LinearOperator":
    """Return `matrix - mean` as an operator. Each product uses two threads, one per half of the cells."""
    from scipy.sparse.linalg import LinearOperator  # Slow to import.

    split_row = int(np.searchsorted(matrix.indptr, matrix.nnz // 2))
    halves = matrix[:split_row], matrix[split_row:]

    def multiply(right: np.ndarray) -> np.ndarray:
        return np.concatenate([*pool.map(lambda half: half @ right, halves)]) - mean @ right

    def multiply_transposed(left: np.ndarray) -> np.ndarray:
        first, second = pool.map(
            lambda half, segment: half.T @ segment, halves, np.split(left.ravel(), [split_row])
        )
        return first + second - mean * left.sum()

    return LinearOperator(matrix.shape, multiply, multiply_transposed, dtype=matrix.dtype)


def _compute_top_eigenpairs(gram: "LinearOperator", count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenvalues of `gram` and their eigenvectors.

    ARPACK needs many more rows than eigenvalues, so a small matrix is solved densely.
    """
    from scipy.sparse.linalg import eigsh

    size = gram.shape[0]
    initial_vector = np.random.default_rng(seed).standard_normal(size, gram.dtype)
    if size <= 4 * count:
        values, vectors = np.linalg.eigh(
            [gram @ basis_vector for basis_vector in np.eye(size, dtype=gram.dtype)]
        )
    elif (gram @ initial_vector).any():
        values, vectors = eigsh(gram, count, v0=initial_vector, tol=1e-6)
    else:
        values = np.zeros(1)
        vectors = initial_vector[:, None]
    return np.maximum(values[::-1][:count], 0), vectors[:, ::-1][:, :count]
