"""Count the pairs of words that share a window.

A chunk of the corpus is indexed by word, and each word's windows are gathered together. Sorting a few
words' neighbors at a time fits in the CPU cache, and completes those words' rows for the chunk.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxvec.core.progress import ProgressCallback
from jaxvec.core.threads import map_with_prefetch
from jaxvec.counts.sorting import Cells, SortedRun, compute_chunk_size, merge_runs, sum_duplicates
from jaxvec.settings.groups import Weighting
from jaxvec.text.corpus import Corpus
from jaxvec.text.runs import LINE_END

_MAX_SORTED_NEIGHBORS = 1 << 19  # At most this many neighbors are sorted at once.


def count_windows(
    corpus: Corpus,
    window: int,
    weighting: Weighting,
    one_sided: bool,
    memory: float,
    update: ProgressCallback,
) -> Iterator[Cells]:
    """Yield the counts as sorted cells.

    If `one_sided`, a cell counts its column's word after its row's word. Otherwise the matrix is symmetric,
    and only the cells with `column <= row` are yielded.
    """
    weights, denominator = compute_distance_weights(window, weighting)
    for cells in merge_runs(_generate_sorted_runs(corpus, weights, one_sided, memory, update), memory):
        yield cells._replace(values=cells.values / denominator)


def compute_distance_weights(window: int, weighting: Weighting) -> tuple[np.ndarray, int]:
    """Return the weight of each distance, as numerators and a common denominator.

    The numerators are integers where possible, since those sum exactly in any order.
    """
    distances = np.arange(1, window + 1)
    denominator = math.lcm(*distances[:18].tolist()) if weighting == "harmonic" else 1
    weights = {"harmonic": denominator / distances, "flat": np.ones(window), "ramped": distances[::-1] * 1.0}
    return weights[weighting], denominator


def _generate_sorted_runs(
    corpus: Corpus, weights: np.ndarray, one_sided: bool, memory: float, update: ProgressCallback
) -> Iterator[SortedRun]:
    window = len(weights)
    vocabulary_size = len(corpus.vocabulary.words)
    chunk_size = compute_chunk_size(memory, 40, 1 << 30)
    batch_size = max(compute_chunk_size(memory, 256, _MAX_SORTED_NEIGHBORS) // (2 * window), 1)
    for start in range(0, corpus.length, chunk_size):
        ids = corpus.read(start - window, min(start + chunk_size, corpus.length) + window)
        occurrences = _sort_by_word(ids[window:-window])
        windows = sliding_window_view(_encode_line_and_word(ids, vocabulary_size, window), 2 * window + 1)
        batches = [
            occurrences[offset : offset + batch_size] for offset in range(0, len(occurrences), batch_size)
        ]
        end_positions = start + np.linspace(0, len(windows), len(batches) + 1)[1:]
        runs = map_with_prefetch(partial(_count_pairs, windows, vocabulary_size, weights, one_sided), batches)
        for run, position in zip(runs, end_positions, strict=True):
            update(int(corpus.size * position / (corpus.length + 1)), "")
            yield run
        del ids, occurrences, windows, batches


def _sort_by_word(ids: np.ndarray) -> np.ndarray:
    """Return the sorted keys `word << 32 | position` of the words in `ids`."""
    occurrences = ids.astype(np.int64)
    occurrences <<= 32
    occurrences |= np.arange(len(ids), dtype=np.int32)
    occurrences.sort()
    return occurrences[np.searchsorted(occurrences, 0) :]


def _encode_line_and_word(ids: np.ndarray, vocabulary_size: int, window: int) -> np.ndarray:
    """Encode each word as `line * vocabulary_size + id`, which may overflow and wrap around.

    After subtracting a center's `line * vocabulary_size`, only the words on the center's line are below
    `vocabulary_size`.
    """
    is_line_end = ids == LINE_END
    encoded: np.ndarray = np.cumsum(
        is_line_end, dtype=np.uint32 if 4 * (window + 1) * vocabulary_size < 2**32 else np.uint64
    )
    encoded *= 2
    encoded -= is_line_end  # A line end counts as a separate line, so it never decodes to a word.
    encoded *= vocabulary_size
    return np.add(encoded, ids, out=encoded, where=~is_line_end, casting="unsafe", dtype=encoded.dtype)


def _count_pairs(
    windows: np.ndarray, vocabulary_size: int, weights: np.ndarray, one_sided: bool, occurrences: np.ndarray
) -> SortedRun:
    """Count the pairs in the windows around `occurrences`, a slice of the result of `_sort_by_word`."""
    window = len(weights)
    first_row = occurrences[0] >> 32
    rows = (occurrences >> 32).astype(windows.dtype)[:, None]
    neighbors = windows[occurrences & 0xFFFFFFFF, window if one_sided else 0 :]
    center = 0 if one_sided else window
    neighbors -= neighbors[:, center, None] - rows
    mask = neighbors < vocabulary_size if one_sided else neighbors <= rows
    mask[:, center] = False
    # One integer holds the row, the column and the distance. 32 bits sort twice as fast as 64.
    distance_bits = (window - 1).bit_length()
    column_bits = (vocabulary_size - 1).bit_length()
    row_bits = int(rows[-1, 0] - first_row).bit_length()
    key_dtype = np.uint32 if distance_bits + column_bits + row_bits <= 32 else np.uint64
    keys: np.ndarray = neighbors.astype(key_dtype, copy=False)
    keys |= (rows - first_row).astype(key_dtype) << column_bits
    keys <<= distance_bits
    keys |= (np.abs(np.arange(neighbors.shape[1]) - center) - 1).astype(key_dtype)
    keys = np.compress(mask.ravel(), keys.ravel())
    keys.sort()
    cells, values = sum_duplicates(keys >> distance_bits, weights.take(keys & (1 << distance_bits) - 1))
    cells = cells.astype(np.int64)
    return SortedRun((cells >> column_bits) + first_row << 32 | cells & (1 << column_bits) - 1, values)
