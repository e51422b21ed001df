"""Count words, and select the vocabulary."""

from collections import defaultdict
from collections.abc import Collection
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxvec.core.errors import InputError
from jaxvec.text.runs import Run, wrap_indices

DROPPED = -2  # The id of a word that is excluded from the vocabulary.


class Vocabulary(NamedTuple):
    """Words by decreasing frequency, with ties in order of first occurrence. A word's id is its index."""

    words: list[str]
    counts: np.ndarray  # int64


class TokenCounter:
    """Assigns ids and counts words incrementally, for a caller that needs each run's ids immediately."""

    def __init__(self) -> None:
        self.ids: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})
        self.counts = np.zeros(1, np.int64)

    @property
    def tokens(self) -> int:
        return int(self.counts[1:].sum())

    def add(self, run: Run) -> np.ndarray:
        """Count the run's tokens. Return their ids, with `LINE_END` after each line."""
        ids = np.fromiter(map(self.ids.__getitem__, run.words), np.int32, len(run.words))
        if len(self.ids) > len(self.counts):
            self.counts = np.pad(self.counts, (0, len(self.ids)))
        np.add.at(self.counts, ids, np.bincount(run.ids + 1, minlength=len(ids) + 1)[1:])
        return run.map_tokens(ids)


class WordCounts(NamedTuple):
    """All the distinct words of a corpus, in no particular order."""

    words: pa.Array
    counts: np.ndarray
    first_occurrences: np.ndarray  # Sorting by these puts the words in order of first occurrence.
    provisional_ids: np.ndarray  # The ids that the stored tokens have for the words.
    provisional_id_count: int


def select_vocabulary(
    word_counts: WordCounts, min_count: int, max_vocab: int | None, known: Collection[str] = ()
) -> tuple[Vocabulary, np.ndarray]:
    """Return the vocabulary, and for each provisional id its final id or `DROPPED`.

    `known` words are kept regardless of `min_count`, and all of them count toward `max_vocab`.
    """
    words, counts = word_counts.words, word_counts.counts
    is_known = np.zeros(len(words), bool)
    if known:
        is_known[:] = [word in known for word in words.to_pylist()]
    frequent = np.flatnonzero((counts >= min_count) | is_known)
    if len(frequent) < 2:
        raise InputError(_describe_small_vocabulary(counts, len(frequent), min_count))
    selected = frequent[np.lexsort((word_counts.first_occurrences[frequent], -counts[frequent]))]
    if max_vocab:
        is_new = ~is_known[selected]
        selected = selected[~is_new | (np.cumsum(is_new) <= max_vocab - len(known))]
    final_ids = np.full(word_counts.provisional_id_count, DROPPED, np.int32)
    final_ids[word_counts.provisional_ids[selected]] = np.arange(len(selected))
    return Vocabulary(words.take(wrap_indices(selected)).to_pylist(), counts[selected]), final_ids


def look_up_final_ids(word_counts: WordCounts, vocabulary: Vocabulary) -> np.ndarray:
    """For each provisional id, return its word's id in `vocabulary`, or `DROPPED`."""
    ids = {word: id_ for id_, word in enumerate(vocabulary.words)}
    final_ids = np.full(word_counts.provisional_id_count, DROPPED, np.int32)
    final_ids[word_counts.provisional_ids] = [
        ids.get(word, DROPPED) for word in word_counts.words.to_pylist()
    ]
    return final_ids


def _describe_small_vocabulary(counts: np.ndarray, frequent_count: int, min_count: int) -> str:
    summary = f"the corpus has {counts.sum():,} words, {len(counts):,} of them distinct"
    if len(counts) < 2:
        return f"{summary}, and training needs two distinct words at any --min-count. Give more text."
    return (
        f"{summary}, but {frequent_count} reach the minimum count of {min_count}, and training needs two. "
        f"Give more text, or lower --min-count to {np.sort(counts)[-2]}."
    )
