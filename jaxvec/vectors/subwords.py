"""The rows of character n-grams, from which an unseen word gets its vector."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxvec.text.ngrams import Ngrams

SUBWORD_TABLE_NAMES = "ngram_buckets", "ngrams"
_WORDS_PER_BLOCK = 1 << 12


class NgramSums(NamedTuple):
    """The summed n-gram vectors of some words.

    Attributes:
        vector_sums: `[words, dim]`, the sum of each word's n-gram vectors.
        ngram_counts: `[words]`, the number of n-grams in each word.
        found: `[words]`, whether any of the word's n-grams has a row in the table.
    """

    vector_sums: np.ndarray
    ngram_counts: np.ndarray
    found: np.ndarray


class Subwords(NamedTuple):
    """The vectors of character n-grams, each of which is hashed to a bucket.

    Attributes:
        ngrams: How a word is split into n-grams, and how those are hashed.
        buckets: The buckets that have a row, in ascending order. Any other counts as a vector of zeros.
        table: `[buckets, dim]`, the vector of each of those buckets.
    """

    ngrams: Ngrams
    buckets: np.ndarray
    table: np.ndarray

    @classmethod
    def from_settings(
        cls, settings: Mapping[str, Any], tables: Mapping[str, np.ndarray]
    ) -> "Subwords | None":
        """Return the subwords in a model's `tables`, or None if it was trained without n-grams."""
        ngrams = Ngrams.from_settings(settings)
        return cls(ngrams, *(tables[name] for name in SUBWORD_TABLE_NAMES)) if ngrams else None

    def tables(self) -> dict[str, np.ndarray]:
        return dict(zip(SUBWORD_TABLE_NAMES, self[1:], strict=True))

    def rows(self, buckets: np.ndarray) -> np.ndarray:
        """Return each bucket's row in `table`, or -1 if it has none."""
        if len(self.buckets) in (0, self.ngrams.buckets):
            return buckets if len(self.buckets) else np.full_like(buckets, -1)
        rows = np.searchsorted(self.buckets, buckets)
        return np.where(self.buckets.take(rows, mode="clip") == buckets, rows, -1)

    def sum_ngram_vectors(self, words: Sequence[str]) -> NgramSums:
        vector_sums = np.zeros((len(words), self.table.shape[1]), np.float32)
        ngram_counts = np.zeros(len(words), np.float32)
        found = np.zeros(len(words), bool)
        for start in range(0, len(words), _WORDS_PER_BLOCK):
            block = slice(start, start + _WORDS_PER_BLOCK)
            segment_ids, buckets = self.ngrams.hash_words(words[block])
            rows = self.rows(buckets)
            word_count = len(ngram_counts[block])
            known_counts = np.bincount(segment_ids[rows >= 0], minlength=word_count)
            vector_sums[block] = sum_rows(self.table, rows[rows >= 0], known_counts)
            ngram_counts[block] = np.bincount(segment_ids, minlength=word_count)
            found[block] = known_counts > 0
        return NgramSums(vector_sums, ngram_counts, found)


def sum_rows(table: np.ndarray, row_indices: np.ndarray, segment_lengths: np.ndarray) -> np.ndarray:
    """Sum `table[rows]` over consecutive segments, whose lengths are `segment_lengths`."""
    from scipy.sparse import csr_array  # Slow to import.

    if not table.flags.aligned:  # SciPy would copy all of an unaligned table, such as a memory-mapped one.
        table = table[row_indices]
        row_indices = np.arange(len(row_indices))
    ones = np.ones(len(row_indices), np.float32)
    offsets = np.cumsum(np.append(0, segment_lengths))
    return csr_array((ones, row_indices, offsets), (len(segment_lengths), len(table))) @ table
