"""Merge the rows that the workers trained into the one copy of the tables."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxvec.core.types import PADDING
from jaxvec.training.directions import estimate_principal_directions, limit_blas_threads, project_out

Arrays = dict[str, np.ndarray]
MergeRule = Callable[[np.ndarray, Callable], np.ndarray]
"""Returns each row's update, given all workers' changes and a function that sums them by row."""
_CHUNK_ELEMENTS = 1 << 20  # Values that a thread merges at once. With fewer, the threads wait for the GIL.
_PRINCIPAL_FRACTION = 0.085  # The number of principal directions, as a fraction of a table's width.
_SAMPLE_ROWS = 2048  # They are estimated from this many of the most frequent rows.


class WorkingSet(NamedTuple):
    """The part of the state that one worker trains in one round."""

    rows: Arrays  # For each table that is read by rows, their sorted ids.
    arrays: Arrays  # Those rows of each array that has them, and all of any other array.


def combine_updates(update_sum: Any, sum_of_squared_norms: Any, max_scale: float) -> Any:
    """Scale each row of `update_sum` by `min(max_scale, sum of squared norms / squared norm of the sum)`.

    The ratio is 1 for orthogonal updates, which add up. It is `1 / n` for `n` identical updates, whose sum
    would overshoot. The arrays are NumPy's or JAX's, and NumPy's `update_sum` is overwritten.

    >>> combine_updates(np.array([[2.0, 3.0], [4.0, 0.0]]), np.array([4.0 + 9.0, 4.0 + 4.0]), 1).tolist()
    [[2.0, 3.0], [2.0, 0.0]]
    """
    xp = update_sum.__array_namespace__()
    squared_norm_of_sum = compute_squared_norms(update_sum)
    is_reduced = squared_norm_of_sum * max_scale > sum_of_squared_norms
    ratios = sum_of_squared_norms / xp.where(is_reduced, squared_norm_of_sum, 1)
    update_sum *= xp.where(is_reduced, ratios, max_scale)[:, None]
    return update_sum


def compute_squared_norms(rows: Any) -> Any:
    return rows.__array_namespace__().einsum("ij,ij->i", rows, rows)


def merge_working_sets(
    arrays: Arrays,
    working_sets: Sequence[WorkingSet],
    parameters: Sequence[str],
    row_tables: dict[str, str],
    max_scale: float,
    pool: Executor,
) -> None:
    """Update `arrays` in place. Each job has a range of rows, so the thread count does not affect the result.

    The `parameters` are combined. The optimizer's state for a row is averaged over the workers that changed
    it, and the rest of its state is the first worker's.
    """
    with limit_blas_threads():
        jobs = []
        for table in parameters:
            names = [name for name in row_tables if row_tables[name] == table]
            # Two workers lose no quality by combining unprojected changes, which is faster.
            uses_projection = len(working_sets) > 2 and table in row_tables and arrays[table].ndim == 2
            directions = (
                _estimate_directions(arrays[table], working_sets[0], table) if uses_projection else None
            )
            rules: dict[str, MergeRule] = dict.fromkeys(names, _average_changes)
            rules[table] = partial(_combine_changes, directions, max_scale)
            jobs += [
                pool.submit(job) for job in _create_merge_jobs(arrays, working_sets, table, rules, max_scale)
            ]
        for name in working_sets[0].arrays.keys() - row_tables.keys() - set(parameters):
            arrays[name] = working_sets[0].arrays[name].copy()
        for job in jobs:
            job.result()


def _create_merge_jobs(
    arrays: Arrays,
    working_sets: Sequence[WorkingSet],
    table: str,
    rules: dict[str, MergeRule],
    max_scale: float,
) -> Iterator[Callable[[], None]]:
    """Yield a job for each row range of `table`. `rules` covers it and its optimizer state."""
    row_count = len(np.atleast_1d(arrays[table]))
    # The number of one worker's rows that a job merges.
    chunk_rows = max(_CHUNK_ELEMENTS * row_count // max(arrays[table].size * len(working_sets), 1), 1)
    if table not in working_sets[0].rows:
        for start in range(0, row_count, chunk_rows):
            yield partial(_merge_slice, arrays, working_sets, rules, slice(start, start + chunk_rows))
        return
    rows = [working_set.rows[table] for working_set in working_sets]
    split_ids = [0, *max(rows, key=len)[::chunk_rows][1:], PADDING]
    for bounds in pairwise(
        zip(*(np.searchsorted(row_ids, split_ids).tolist() for row_ids in rows), strict=True)
    ):
        yield partial(
            _merge_rows, arrays, working_sets, rules, rows, list(map(slice, *bounds, strict=True)), max_scale
        )


@np.errstate(all="ignore")  # A run that diverges is reported from its loss.
def _estimate_directions(initial_rows: np.ndarray, working_set: WorkingSet, table: str) -> np.ndarray:
    """Estimate the principal directions of one worker's changes to the most frequent rows."""
    ids = working_set.rows.get(table, np.arange(min(len(initial_rows), _SAMPLE_ROWS)))
    ids = ids[: np.searchsorted(ids, _SAMPLE_ROWS)]
    return estimate_principal_directions(
        working_set.arrays[table][: len(ids)] - initial_rows[ids],
        int(_PRINCIPAL_FRACTION * initial_rows.shape[1]),
    )


def _combine_changes(
    directions: np.ndarray | None, max_scale: float, changes: np.ndarray, sum_by_row: Callable
) -> np.ndarray:
    """Return a table's row updates by `combine_updates`, separately along any `directions`."""
    if directions is None:
        return combine_updates(sum_by_row(changes), sum_by_row(compute_squared_norms(changes)), max_scale)
    coefficients, changes = project_out(changes, directions)
    update_sum = _combine_changes(None, max_scale, changes, sum_by_row)
    update_sum += _combine_changes(None, max_scale, coefficients, sum_by_row) @ directions
    return update_sum


def _average_changes(changes: np.ndarray, sum_by_row: Callable) -> np.ndarray:
    """Return the optimizer state's mean change per row, over the workers that changed it."""
    return sum_by_row(changes) / np.maximum(sum_by_row(np.sign(compute_squared_norms(changes))), 1)[:, None]


@np.errstate(all="ignore")
def _merge_slice(
    arrays: Arrays, working_sets: Sequence[WorkingSet], rules: dict[str, MergeRule], span: slice
) -> None:
    """Merge a range of a table of which every worker has every row."""

    def sum_by_row(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(working_sets), len(values) // len(working_sets), *values.shape[1:]).sum(
            axis=0
        )

    for name, rule in rules.items():
        rows = np.atleast_1d(arrays[name])[span]
        changes = np.empty((len(working_sets), *rows.shape), np.float32)
        for working_set, change in zip(working_sets, changes, strict=True):
            np.subtract(np.atleast_1d(working_set.arrays[name])[span], rows, out=change, dtype=np.float32)
        update_sum = rule(changes.reshape(len(working_sets) * len(rows), -1), sum_by_row)
        np.add(rows, update_sum.reshape(rows.shape), out=rows, casting="unsafe")


@np.errstate(all="ignore")
def _merge_rows(
    arrays: Arrays,
    working_sets: Sequence[WorkingSet],
    rules: dict[str, MergeRule],
    rows: list[np.ndarray],
    spans: list[slice],
    max_scale: float,
) -> None:
    """Merge a table of which each worker has some `rows`. The `spans` select one range of ids."""
    ids = np.concatenate([row_ids[span] for row_ids, span in zip(rows, spans, strict=True)])
    if not len(ids):
        return
    min_id = ids.min()
    # The range is narrow, so counting is faster than sorting. A row that only one worker trained needs no
    # arithmetic, and in a large vocabulary that is the majority.
    needs_merging = np.bincount(ids - min_id) > (1 if max_scale == 1 else 0)
    merged_ids = min_id + np.flatnonzero(needs_merging)
    selected_indices = np.flatnonzero(needs_merging[ids - min_id])
    segment_ids = np.cumsum(needs_merging)[ids[selected_indices] - min_id] - 1
    ones = np.ones(len(segment_ids), np.float32)
    summation_matrix = sparse.csc_array(
        (ones, segment_ids, np.arange(len(segment_ids) + 1)), (len(merged_ids), len(segment_ids))
    )
    for name, rule in rules.items():
        array = arrays[name].reshape(len(arrays[name]), -1)
        initial_rows = array.take(merged_ids, axis=0)
        copies = np.concatenate([w.arrays[name][span] for w, span in zip(working_sets, spans, strict=True)])
        copies = copies.reshape(len(ids), -1)
        if len(selected_indices) < len(ids):
            _put_rows(array, ids, copies)
            copies = copies.take(selected_indices, axis=0)
        changes = copies.astype(np.float32, copy=False)
        changes -= initial_rows.take(segment_ids, axis=0)
        update_sum = rule(changes, summation_matrix.dot)
        update_sum += initial_rows
        _put_rows(array, merged_ids, update_sum)


def _put_rows(array: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> None:
    """`array[ids] = rows`. NumPy does that faster if each row is viewed as one element."""
    row_dtype = f"V{array[0].nbytes}"
    array.view(row_dtype)[:, 0][ids] = rows.astype(array.dtype, copy=False).view(row_dtype)[:, 0]
