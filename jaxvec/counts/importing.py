"""Import externally computed co-occurrence counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.threads import map_with_prefetch
from jaxvec.counts.cooccurrences import Cooccurrences, Header
from jaxvec.counts.sorting import CELLS_PER_BATCH, Cells, merge_runs, sort_cells
from jaxvec.settings.groups import DEFAULT_MEMORY_GB

MAX_COUNT = 1e30  # Sums of these still fit the float32 that training uses.


def counts_from_matrix(matrix: Any, words: Iterable[str]) -> Cooccurrences:
    """Create counts from an externally computed matrix.

    Args:
        matrix: A SciPy sparse matrix or a dense array, `[words, words]`, of raw counts from 0 to 1e30.
        words: Distinct strings, in order. Row and column `i` belong to `words[i]`.

    Returns:
        The counts, which `train` accepts instead of a corpus.
    """
    from scipy import sparse  # Slow to import.

    if isinstance(words, Mapping | Set):
        raise InputError("the words must be a list in order of row, such as sorted(ids, key=ids.get)")
    words = list(words)
    try:
        coo_matrix = sparse.coo_array(matrix)
    except TypeError, ValueError:
        raise InputError(f"expected a matrix of numbers, not this {type(matrix).__name__}") from None
    if coo_matrix.shape != (len(words), len(words)) or coo_matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{len(words):,} words need a real matrix with a row and a column each, "
            f"not {coo_matrix.dtype} of shape {coo_matrix.shape}"
        )

    def read_batches() -> Iterator[Cells]:
        for start in range(0, coo_matrix.nnz, CELLS_PER_BATCH):
            cell_slice = slice(start, start + CELLS_PER_BATCH)
            yield Cells(
                coo_matrix.row[cell_slice],
                coo_matrix.col[cell_slice],
                coo_matrix.data[cell_slice].astype(np.float64),
            )

    return import_cells(read_batches, words, [0] * len(words), "the matrix", DEFAULT_MEMORY_GB)


def import_cells(
    read_batches: Callable[[], Iterable[Cells]], words: list[str], counts: list[int], name: str, memory: float
) -> Cooccurrences:
    """Validate and sort the cells, sum duplicates and drop zeros. `read_batches` is called twice."""
    _check_words(words, name)
    has_nonzero_count = False
    checksum = 0
    for cells in read_batches():
        _check_values(cells, words, name)
        has_nonzero_count = has_nonzero_count or bool(cells.values.any())
        checksum += _compute_asymmetry_checksum(cells)
    if not has_nonzero_count:
        raise InputError(f"{name} has no count above zero, so there is no training data")
    symmetric = checksum % 2**64 == 0
    stored_cells = (
        batch.where((batch.values > 0) & ((batch.columns <= batch.rows) | (not symmetric)))
        for batch in read_batches()
    )
    header = Header([str(word) for word in words], counts, sum(counts), symmetric, {})
    return Cooccurrences.write(header, merge_runs(map_with_prefetch(sort_cells, stored_cells), memory))


def _check_words(words: Sequence[Any], name: str) -> None:
    for word, occurrence_count in Counter(
        word if isinstance(word, str) else (repr(word),) for word in words
    ).items():
        if not isinstance(word, str):
            raise InputError(f"the words of {name} include {word[0]}. Convert each with str().")
        if occurrence_count > 1:
            raise InputError(
                f"the words of {name} include {word!r} {occurrence_count} times. Give each row its own word."
            )


def _check_values(cells: Cells, words: list[str], name: str) -> None:
    is_invalid = ~((cells.values >= 0) & (cells.values <= MAX_COUNT))
    if is_invalid.any():
        row, column, value = cells.where(int(is_invalid.argmax()))
        raise InputError(
            f"in {name}, the count of ({words[row]!r}, {words[column]!r}) is {value}. "
            f"Counts must be from 0 to {MAX_COUNT:g}: give raw counts, not logarithms or PMI."
        )


def _compute_asymmetry_checksum(cells: Cells) -> int:
    """Compute a checksum whose sum over a symmetric matrix is 0, modulo 2**64.

    Cells `(i, j)` and `(j, i)` contribute opposite terms if their values are equal in float32.
    """
    bits = cells.values.astype(np.float32).view(np.uint32).astype(np.uint64)
    hashes = np.maximum(*cells[:2]).astype(np.uint64) << 32 | np.minimum(*cells[:2]).astype(np.uint64)
    for addend in (0, bits):
        hashes = (hashes + addend) * 0x9E3779B97F4A7C15
        hashes ^= hashes >> 29
    signs = np.sign(cells.rows.astype(np.int64) - cells.columns) * (cells.values > 0)
    return int(np.sum(hashes.view(np.int64) * signs))
