"""Read a corpus once, into a temporary file of word ids that every epoch reuses."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.progress import ProgressCallback
from jaxvec.core.scratch import TemporaryArrayFile
from jaxvec.core.threads import count_reader_threads, map_with_prefetch
from jaxvec.text.counting import StoredRun, StoredTokens, count_words
from jaxvec.text.labels import Label
from jaxvec.text.phrases import Phrases
from jaxvec.text.runs import LINE_END, Run
from jaxvec.text.spelling import Tokenizer
from jaxvec.text.stream import Stream
from jaxvec.text.tables.table import Column
from jaxvec.text.vocabulary import DROPPED, Vocabulary, look_up_final_ids, select_vocabulary

PASSAGE = 4096
"""An epoch shuffles the corpus in passages of about this many ids. Only a longer line is split."""
_SCAN_LENGTH = 256 * PASSAGE  # The number of ids that are read at once.


@dataclass(frozen=True, eq=False)
class Corpus:
    """A corpus as a file of int32 word ids, with a negative marker after each line.

    Words outside the vocabulary are dropped, as are the lines that become empty. The marker is
    `LINE_END`, or `LINE_END` minus the line's number in a corpus with `tags`.

    Attributes:
        vocabulary: The word and the count of each id.
        size: The number of words that were read, including those outside the vocabulary.
        line_lengths: The histogram of line lengths, from 0. A line over `PASSAGE` counts as `PASSAGE`.
        passages: `[passages, 3]`: each passage's start and stop offsets, and its last line's marker.
        tokenizer: The tokenizer that split the text.
        phrases: The pairs of words that were joined.
        file: The temporary file of ids.
        tags: The id of each line's tag, empty lines included, or None if the corpus has no tags.
        tag_names: The labels of each tag id, or None if the ids are line numbers.
        columns: The `text` and `tags` columns, if the corpus is a table.
        held_out: Text that is scored and never trained on.
        has_collapsed_repeats: Whether each run of one word was replaced by that word.
    """

    unit: ClassVar[str] = "words"

    vocabulary: Vocabulary
    size: int
    line_lengths: np.ndarray
    passages: np.ndarray
    tokenizer: Tokenizer
    phrases: Phrases
    file: TemporaryArrayFile
    tags: np.ndarray | None
    tag_names: list[tuple[Label, ...]] | None
    columns: dict[str, Column]
    held_out: Run | None = None
    has_collapsed_repeats: bool = False

    @property
    def length(self) -> int:
        """The number of ids and markers in the file."""
        return int(self.passages[-1, 1])

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the ids from `start` to `stop`, with `LINE_END` at out-of-range positions."""
        ids = np.full(stop - start, LINE_END, np.int32)
        self.file.read_into(ids[max(-start, 0) : max(self.length - start, 0)], 4 * max(start, 0))
        return ids

    def iterate_arrays(self) -> Iterator[np.ndarray]:
        """Iterate over all the ids in order, in chunks."""
        return (
            self.read(start, min(start + _SCAN_LENGTH, self.length))
            for start in range(0, self.length, _SCAN_LENGTH)
        )

    def split_held_out(self, size: int) -> Corpus:
        """Return a copy with about `size` ids moved to `held_out` from evenly spaced passages' starts."""
        if not (passage_count := min(len(self.passages), math.ceil(4 * size / PASSAGE))):
            return self
        selected_indices = np.linspace(0, len(self.passages), passage_count, endpoint=False, dtype=int)
        training_passages = self.passages.copy()
        held_out_passages = self.passages[selected_indices]
        starts, stops, _ = held_out_passages.T
        training_passages[selected_indices, 0] = held_out_passages[:, 1] = np.minimum(
            starts + math.ceil(size / passage_count), (starts + stops) // 2
        )
        ids = np.maximum(self.read_block(held_out_passages), LINE_END)
        return replace(
            self,
            passages=training_passages,
            held_out=Run(self.vocabulary.words, ids) if ids.max() >= 0 else None,
        )

    def partition_blocks(self, blocks: int, random: np.random.Generator) -> list[Callable[[], np.ndarray]]:
        """Shuffle the passages, partition them into `blocks` equal blocks, and return a reader for each."""
        order = self.passages[random.permutation(len(self.passages))]
        lengths = order[:, 1] - order[:, 0] + 1
        ends = np.cumsum(lengths)
        split_indices = np.searchsorted(ends, ends[-1] * np.arange(1, blocks) // blocks, side="right")
        size = int(min(ends[-1], -(-ends[-1] // blocks) + lengths.max()))
        return [partial(self.read_block, passages, size) for passages in np.split(order, split_indices)]

    def read_block(self, passages: np.ndarray, size: int | None = None) -> np.ndarray:
        """Read the passages into one array, each followed by its marker. `LINE_END` pads it to `size`."""
        size = size or int(np.sum(passages[:, 1] - passages[:, 0] + 1))
        ids = np.full(size, LINE_END, np.int32)
        offset = 0
        for start, stop, marker in passages.tolist():
            self.file.read_into(ids[offset : offset + stop - start], 4 * start)
            ids[offset + stop - start] = marker
            offset += stop - start + 1
        return ids


def read_corpus(
    stream: Stream,
    min_count: int = 1,
    max_vocab: int | None = None,
    update: ProgressCallback = lambda words, status_text: None,
    known: Collection[str] = (),
    tagged: bool = False,
    min_line_length: int = 2,
) -> Corpus:
    """Read `stream`, select its vocabulary, and assign word ids in order of decreasing frequency.

    `known` words are kept regardless of count. With `tagged`, each line keeps its tag, or its number if
    the stream has no tags. Some line must contain at least `min_line_length` words of the vocabulary.
    """
    word_counts, stored = count_words(stream.runs, update)
    vocabulary, final_ids = select_vocabulary(word_counts, min_count, max_vocab, known)
    corpus = _create_corpus(stream, stored, int(word_counts.counts.sum()), vocabulary, final_ids, tagged)
    if not corpus.line_lengths[min_line_length:].any():
        raise InputError(
            f"the corpus has {corpus.size:,} words, but no line holds two of the "
            f"{len(vocabulary.words):,} in the vocabulary, so no word has a context. Put a sentence or "
            "more on each line, or keep more words with --min-count and --max-vocab."
        )
    return corpus


def read_corpus_with_vocabulary(
    stream: Stream, vocabulary: Vocabulary, min_line_length: int = 2, tagged: bool = False
) -> Corpus:
    """Read `stream` with a fixed `vocabulary`. Some line must have `min_line_length` (1 or 2) words."""
    word_counts, stored = count_words(stream.runs, lambda words, status_text: None)
    final_ids = look_up_final_ids(word_counts, vocabulary)
    corpus = _create_corpus(stream, stored, int(word_counts.counts.sum()), vocabulary, final_ids, tagged)
    if not corpus.line_lengths[min_line_length:].any():
        raise InputError(
            f"no line of the text contains {('one', 'two')[min_line_length - 1]} of the "
            f"{len(vocabulary.words):,} words "
            "of the vocabulary"
        )
    return corpus


class _RenumberedRun(NamedTuple):
    """A run's final ids. Its first and last lines may continue in the neighboring runs."""

    ids: np.ndarray  # Without empty lines, except that the first line always keeps its marker.
    first_line_length: int | None  # None if the run has no line end.
    inner_line_lengths: np.ndarray  # The length histogram of the other complete lines.
    last_line_length: int  # The number of ids after the last marker.


def _create_corpus(
    stream: Stream,
    stored: StoredTokens,
    size: int,
    vocabulary: Vocabulary,
    final_ids: np.ndarray,
    tagged: bool,
) -> Corpus:
    tag_names = tags = None
    if tagged:
        tags = np.arange(stored.line_count, dtype=np.int32)
        if stream.tags:
            tag_names, tags = stream.tags.resolve()
        if len(tags) != stored.line_count:
            raise InputError(
                f"the corpus has {stored.line_count:,} lines, but there are {len(tags):,} tags. "
                "Give one for each."
            )
    length, line_lengths = _renumber_file(stored, final_ids, tagged)
    return Corpus(
        vocabulary,
        size,
        line_lengths,
        find_passages(stored.token_file, length),
        stream.tokenizer,
        stream.phrases,
        stored.token_file,
        tags,
        tag_names,
        dict(stream.columns),
    )


def _renumber_file(stored: StoredTokens, final_ids: np.ndarray, tagged: bool) -> tuple[int, np.ndarray]:
    """Rewrite the token file in place with final ids, and without rare words or empty lines.

    Return its new length, and the number of lines of each length. No run grows, so writing the runs in order
    overwrites only those that have been read.
    """
    length = 0
    open_line_length = 0
    line_lengths = np.zeros(PASSAGE + 1, np.int64)
    renumber = partial(_renumber_run, stored, final_ids, tagged)
    for run in map_with_prefetch(renumber, stored.runs, count_reader_threads()):
        ids = run.ids
        if run.first_line_length is not None:
            if joined_length := open_line_length + run.first_line_length:
                line_lengths[min(joined_length, PASSAGE)] += 1
            else:
                ids = ids[1:]
            open_line_length = 0
        open_line_length += run.last_line_length
        line_lengths += run.inner_line_lengths
        stored.token_file.write(ids, 4 * length)
        length += len(ids)
    return length, np.trim_zeros(line_lengths, "b")


def _renumber_run(
    stored: StoredTokens, final_ids: np.ndarray, tagged: bool, run: StoredRun
) -> _RenumberedRun:
    ids = stored.read_run(run, final_ids)
    ids = ids[ids != DROPPED]
    ends = np.flatnonzero(ids == LINE_END)
    if tagged:
        ids[ends] = LINE_END - np.arange(run.first_line, run.first_line + len(ends))
    lengths = np.diff(ends) - 1
    histogram = np.bincount(np.minimum(lengths[lengths > 0], PASSAGE), minlength=PASSAGE + 1)
    if not len(ends):
        return _RenumberedRun(ids, None, histogram, len(ids))
    return _RenumberedRun(
        np.delete(ids, ends[1:][lengths == 0]), int(ends[0]), histogram, len(ids) - 1 - int(ends[-1])
    )


def find_passages(file: TemporaryArrayFile, length: int) -> np.ndarray:
    """Split each range of `PASSAGE` ids at its first marker, or at its start if it has none."""

    def find_splits(start: int) -> np.ndarray:
        ids = file.read_into(np.empty(min(_SCAN_LENGTH, length - start), np.int32), 4 * start)
        is_marker = np.pad(ids < 0, (0, -len(ids) % PASSAGE)).reshape(-1, PASSAGE)
        indices = PASSAGE * np.arange(len(is_marker)) + np.argmax(is_marker, axis=1)
        return np.column_stack([start + indices, ids[indices]])

    splits = map_with_prefetch(find_splits, range(PASSAGE, length, _SCAN_LENGTH), count_reader_threads())
    stops, markers = np.concatenate([*splits, [[length, LINE_END]]]).T
    # A split within a line takes that line's marker, which is the next one that was found.
    line_ends = np.flatnonzero(markers < 0)
    markers = markers[line_ends].repeat(np.diff(line_ends, prepend=-1))
    return np.column_stack([np.append(0, stops[:-1]), stops, markers])
