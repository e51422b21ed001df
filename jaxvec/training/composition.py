"""A table whose rows are each the mean of shared subword rows, as in fastText's word vectors.

The rows train as ordinary rows, so a step costs the same as without subwords. A periodic update applies their
accumulated changes to the subwords, and recomputes the rows.

The update's formulas take NumPy or JAX arrays. The host applies them to chunks of rows in threads, with
SciPy's sparse products. A device applies them to whole tables, with segment sums.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import sparse

from jaxvec.training.directions import estimate_principal_directions, limit_blas_threads, project_out
from jaxvec.training.merging import combine_updates, compute_squared_norms

SUBWORD_TABLE = "pieces"  # The name of the subword table.
PRINCIPAL_FRACTION = 0.16  # The number of principal directions, as a fraction of the dimensions.
_CHUNK_ROWS = 8192  # The number of rows that a thread processes at once.
_SAMPLE_ROWS = 16384  # The principal directions are estimated from this many of the most frequent rows.


class Composition(NamedTuple):
    table: str  # The name of the table whose rows are composed.
    membership_matrix: sparse.csr_array  # `[rows, subwords]`, with a 1 at each subword of a row.
    rates: np.ndarray  # The fraction of its rows' combined change that is applied to each subword.


class RowChanges(NamedTuple):
    """Each row's change since the last update, decomposed by the principal directions of all the changes."""

    coefficients: Any  # `[rows, directions]`
    residuals: Any  # `[rows, dim]`, orthogonal to the directions.
    squared_norms: Any  # The residuals' squared norms, `[rows]`.
    is_changed: Any  # 1 for each row that has changed and 0 for the others, `[rows]`.


def estimate_directions(rows: Any, composed: Any, dim: int) -> Any:
    changes = rows[:_SAMPLE_ROWS] - composed[:_SAMPLE_ROWS]
    return estimate_principal_directions(changes, math.ceil(PRINCIPAL_FRACTION * dim))


def decompose_changes(rows: Any, composed: Any, directions: Any) -> RowChanges:
    """Decompose `rows - composed`. NumPy's `rows` are overwritten with the residuals."""
    rows -= composed
    is_changed = rows.any(axis=1).astype(rows.dtype)
    coefficients, residuals = project_out(rows, directions)
    return RowChanges(coefficients, residuals, compute_squared_norms(residuals), is_changed)


def compute_subword_updates(subword_rows: Any, changes: RowChanges, directions: Any, rates: Any) -> Any:
    """Return each subword's update. The sparse `subword_rows` has a 1 at each row of each subword.

    Along the `directions`, the update is the mean over the subword's changed rows. Their residuals are
    reduced by `combine_updates`.
    """
    changed_row_counts = (subword_rows @ changes.is_changed).clip(1)
    updates = combine_updates(subword_rows @ changes.residuals, subword_rows @ changes.squared_norms, 1)
    updates += (subword_rows @ changes.coefficients / changed_row_counts[:, None]) @ directions
    updates *= rates[:, None]
    return updates


def compose_rows(membership_matrix: Any, subword_table: Any) -> Any:
    """Return the mean of each row's subword vectors."""
    means = membership_matrix @ subword_table
    means /= (membership_matrix.indptr[1:] - membership_matrix.indptr[:-1]).astype(means.dtype)[:, None]
    return means


def create_host_updater(
    composition: Composition, subword_table: np.ndarray, pool: Executor
) -> Callable[[Any], None]:
    """Return a function that takes the composed table, and updates it and `subword_table` in place."""
    row_chunks = _split_rows(composition.membership_matrix)
    subword_chunks = _split_rows(composition.membership_matrix.T.tocsr())
    composed = compose_rows(
        composition.membership_matrix, subword_table
    )  # The rows as they were after the last update.

    def update_subwords(rows: np.ndarray) -> None:
        with limit_blas_threads(), np.errstate(all="ignore"):
            directions = estimate_directions(rows, composed, rows.shape[1])
        coefficients = np.empty((len(rows), len(directions)), rows.dtype)
        changes = RowChanges(coefficients, rows, *np.empty((2, len(rows)), rows.dtype))

        @np.errstate(all="ignore")
        def decompose_chunk(span: slice, membership_matrix: sparse.csr_array) -> None:
            for array, chunk in zip(
                changes, decompose_changes(rows[span], composed[span], directions), strict=True
            ):
                array[span] = chunk

        @np.errstate(all="ignore")
        def update_subword_chunk(span: slice, subword_rows: sparse.csr_array) -> None:
            # Most subwords belong only to rare words, which no step has read since the last update.
            changed = np.flatnonzero(subword_rows @ changes.is_changed)
            rates = composition.rates[span][changed]
            subword_table[span][changed] += compute_subword_updates(
                subword_rows[changed], changes, directions, rates
            )

        def compose_chunk(span: slice, membership_matrix: sparse.csr_array) -> None:
            rows[span] = composed[span] = compose_rows(membership_matrix, subword_table)

        stages = (
            (decompose_chunk, row_chunks),
            (update_subword_chunk, subword_chunks),
            (compose_chunk, row_chunks),
        )
        for function, chunks in stages:
            with limit_blas_threads():
                list(pool.map(function, *chunks))

    return update_subwords


def _split_rows(matrix: sparse.csr_array) -> tuple[list[slice], list[sparse.csr_array]]:
    spans = [slice(start, start + _CHUNK_ROWS) for start in range(0, matrix.shape[0], _CHUNK_ROWS)]
    return spans, [matrix[span] for span in spans]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BinaryMatrix:
    """A sparse matrix of ones, as a pytree. XLA can partition its product by the dense operand's columns."""

    indptr: Any
    row_indices: Any
    column_indices: Any
    row_count: int = field(metadata={"static": True})

    def __matmul__(self, values: Array) -> Array:
        entries = values.at[self.column_indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jax.ops.segment_sum(entries, self.row_indices, self.row_count, indices_are_sorted=True)


class SubwordIndex(NamedTuple):
    membership_matrix: BinaryMatrix
    subword_rows: BinaryMatrix  # The transpose of `membership_matrix`.
    rates: Any


class DeviceSubwords(NamedTuple):
    subword_table: Any
    composed: Any  # The rows as they were after the last update.
    membership: SubwordIndex


def index_subwords(composition: Composition) -> SubwordIndex:
    def convert_matrix(matrix: sparse.csr_array) -> BinaryMatrix:
        row_indices = np.arange(matrix.shape[0], dtype=np.int32).repeat(np.diff(matrix.indptr))
        indptr, column_indices = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
        return BinaryMatrix(indptr, row_indices, column_indices, matrix.shape[0])

    membership_matrix = composition.membership_matrix
    return SubwordIndex(
        convert_matrix(membership_matrix), convert_matrix(membership_matrix.T.tocsr()), composition.rates
    )


def update_subwords_on_device(
    dim: int, rows: Array, subwords: DeviceSubwords
) -> tuple[Array, DeviceSubwords]:
    """Return the recomputed rows and updated subwords. Columns from index `dim` remain zero."""
    subword_table, composed, subword_index = subwords
    directions = estimate_directions(rows, composed, dim)
    changes = decompose_changes(rows, composed, directions)
    subword_table += compute_subword_updates(
        subword_index.subword_rows, changes, directions, subword_index.rates
    )
    composed = compose_rows(subword_index.membership_matrix, subword_table)
    return composed, DeviceSubwords(subword_table, composed, subword_index)
