"""Collapse the consecutive repeats of an item, such as reloads and replays.

Repeats fill an item's window with itself. CBOW then learns to copy its context, and GloVe gives a few chance
neighbors large counts, so neither learns which items are similar.
"""

from dataclasses import replace

import numpy as np

from jaxvec.core.scratch import TemporaryArrayFile
from jaxvec.text.corpus import PASSAGE, Corpus, find_passages
from jaxvec.text.vocabulary import Vocabulary

# Repeats are collapsed by default if this fraction of the adjacent pairs repeat beyond chance.
_MIN_EXCESS_FRACTION = 0.1
_MIN_REPEAT_COUNT = 1000


def has_frequent_repeats(corpus: Corpus) -> bool:
    repeat_count = sum(
        np.count_nonzero((ids[1:] == ids[:-1]) & (ids[1:] >= 0)) for ids in corpus.iterate_arrays()
    )
    counts = corpus.vocabulary.counts
    pair_count = counts.sum() - corpus.line_lengths.sum()
    expected_count = pair_count * np.sum((counts / counts.sum()) ** 2)
    min_excess = max(_MIN_EXCESS_FRACTION * (pair_count - expected_count), _MIN_REPEAT_COUNT)
    return bool(repeat_count - expected_count >= min_excess and repeat_count < pair_count)


def collapse_repeats(corpus: Corpus) -> Corpus:
    """Return the corpus with each run of one id replaced by that id. The words keep their order."""
    file = TemporaryArrayFile()
    counts = np.zeros_like(corpus.vocabulary.counts)
    line_lengths = np.zeros(PASSAGE + 1, np.int64)
    length = 0
    last_id = last_marker_position = -1
    for ids in corpus.iterate_arrays():
        keep_mask = (ids < 0) | (np.diff(ids, prepend=last_id) != 0)
        last_id = ids[-1]
        ids = ids[keep_mask]
        file.write(ids, 4 * length)
        counts += np.bincount(ids[ids >= 0], minlength=len(counts))
        marker_positions = np.append(last_marker_position, length + np.flatnonzero(ids < 0))
        line_lengths += np.bincount(np.minimum(np.diff(marker_positions) - 1, PASSAGE), minlength=PASSAGE + 1)
        last_marker_position = marker_positions[-1]
        length += len(ids)
    return replace(
        corpus,
        vocabulary=Vocabulary(corpus.vocabulary.words, counts),
        line_lengths=np.trim_zeros(line_lengths, "b"),
        passages=find_passages(file, length),
        file=file,
        has_collapsed_repeats=True,
    )
