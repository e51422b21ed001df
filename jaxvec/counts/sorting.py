"""Sum and sort the cells of a sparse matrix that need not fit in memory."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxvec.core.scratch import TemporaryArrayFile
from jaxvec.core.threads import map_with_prefetch

CELLS_PER_BATCH = 1 << 19
"""The number of cells in a batch of a sorted matrix. It is fixed, so results do not depend on `memory`."""
_INDEX_STRIDE = 256  # The sparse index of a run stores every `_INDEX_STRIDE`th key.


class Cells(NamedTuple):
    """A subset of the cells of a sparse matrix, in coordinate format.

    Attributes:
        rows: `[cells]`, the int32 row of each cell.
        columns: `[cells]`, the int32 column of each cell.
        values: `[cells]`, the float64 value of each cell.
    """

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def where(self, index: np.ndarray | slice | int) -> Cells:
        """Select a subset of the cells.

        Args:
            index: Any NumPy index, such as a `[cells]` mask or a slice.

        Returns:
            The selected cells.
        """
        return Cells(*(array[index] for array in self))


class SortedRun(NamedTuple):
    """Cells sorted by key, with unique keys."""

    keys: np.ndarray  # row << 32 | column
    values: np.ndarray


def compute_chunk_size(memory: float, bytes_per_item: int, maximum: int) -> int:
    """Return how many items fit in `memory` GB at `bytes_per_item` each, clipped to [1, `maximum`]."""
    return max(min(int(memory * 1e9 / bytes_per_item), maximum), 1)


def sum_duplicates(keys: np.ndarray, values: np.ndarray) -> SortedRun:
    """Sum the `values` that have equal `keys`. The keys must be sorted."""
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    starts = np.flatnonzero(is_first)
    return (
        SortedRun(keys, values)
        if len(starts) == len(keys)
        else SortedRun(keys[starts], np.add.reduceat(values, starts))
    )


def sort_cells(cells: Cells) -> SortedRun:
    keys = cells.rows.astype(np.int64) << 32 | cells.columns
    order = np.argsort(keys)
    return sum_duplicates(keys[order], cells.values[order])


def merge_runs(runs: Iterable[SortedRun], memory: float) -> Iterator[Cells]:
    """Sum `runs`, and yield the cells sorted by row and then column. A temporary file stores the runs."""
    temporary_file = TemporaryArrayFile()
    offsets, lengths, sparse_indexes = [], [], []
    for run in runs:
        if len(run.keys):
            offsets.append([temporary_file.write(array) for array in run])
            lengths.append(len(run.keys))
            sparse_indexes.append(np.append(run.keys[::_INDEX_STRIDE], run.keys[-1]))
    if not sparse_indexes:
        return
    min_keys, max_keys = np.array([index[[0, -1]] for index in sparse_indexes]).T

    def read_key_range(run_index: int, low: int, high: int) -> SortedRun:
        first_entry, last_entry = np.searchsorted(sparse_indexes[run_index], [low, high]).tolist()
        start, stop = (
            max(first_entry - 1, 0) * _INDEX_STRIDE,
            min(last_entry * _INDEX_STRIDE, lengths[run_index]),
        )
        keys = temporary_file.read_into(np.empty(stop - start, np.int64), offsets[run_index][0] + 8 * start)
        values = temporary_file.read_into(np.empty(stop - start), offsets[run_index][1] + 8 * start)
        in_range = slice(*np.searchsorted(keys, [low, high]))
        return SortedRun(keys[in_range], values[in_range])

    def merge_key_range(key_range: tuple[int, int]) -> Cells:
        low, high = key_range
        run_slices = [
            read_key_range(run, low, high)
            for run in np.flatnonzero((min_keys < high) & (max_keys >= low)).tolist()
        ]
        keys, values = map(np.concatenate, zip(*run_slices, strict=True))
        order = np.argsort(keys, kind="stable")  # Fast on already sorted subsequences.
        keys, values = sum_duplicates(keys[order], values[order])
        return Cells((keys >> 32).astype(np.int32), keys.astype(np.int32), values)

    split_keys = np.sort(np.concatenate(sparse_indexes))[
        :: max(compute_chunk_size(memory, 512, CELLS_PER_BATCH) // _INDEX_STRIDE, 1)
    ]
    yield from map_with_prefetch(merge_key_range, pairwise([*np.unique(split_keys), max_keys.max() + 1]))


def rebatch_cells(chunks: Iterable[Cells]) -> Iterator[Cells]:
    """Yield the cells of `chunks` in batches of a fixed size. The last batch may be smaller."""
    pending: list[Cells] = []
    remaining_capacity = CELLS_PER_BATCH
    for chunk in chunks:
        while len(chunk.rows) >= remaining_capacity:
            yield _concatenate_cells([*pending, chunk.where(slice(remaining_capacity))])
            pending = []
            chunk = chunk.where(slice(remaining_capacity, None))
            remaining_capacity = CELLS_PER_BATCH
        pending.append(chunk)
        remaining_capacity -= len(chunk.rows)
    if remaining_capacity < CELLS_PER_BATCH:
        yield _concatenate_cells(pending)


def _concatenate_cells(chunks: list[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*chunks, strict=True)))
