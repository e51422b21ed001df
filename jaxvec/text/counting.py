"""Count the words of a stream on all cores, and store its tokens in a temporary file.

Each run has its own dictionary, and an *entry* is one word of one run's dictionary. Threads count each run's
entries. A hash then assigns each entry to a *shard*, and threads merge the shards independently. The words
stay in Arrow arrays throughout, since creating Python strings would hold the interpreter lock.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxvec.core.progress import ProgressCallback
from jaxvec.core.scratch import TemporaryArrayFile
from jaxvec.core.threads import count_reader_threads, map_with_prefetch
from jaxvec.text.runs import ArrowWords, Run, wrap_indices
from jaxvec.text.vocabulary import WordCounts

_MIN_MERGED_ENTRIES = 1 << 19  # A merge hashes all known words again, so it waits for this many entries.


class StoredRun(NamedTuple):
    """A run's ranges in the files of `StoredTokens`."""

    tokens: range
    entries: range
    first_line: int  # The number of line ends before it.


class StoredTokens(NamedTuple):
    """A stream's tokens, before the vocabulary is known."""

    # Each token's index in its run's dictionary, with `LINE_END` after each line.
    token_file: TemporaryArrayFile
    entry_file: TemporaryArrayFile  # Each entry's provisional id.
    runs: list[StoredRun]
    line_count: int

    def read_run(self, run: StoredRun, values: np.ndarray) -> np.ndarray:
        """Read a run, with each token replaced by the element of `values` at its word's provisional id."""
        tokens = self.token_file.read_into(np.empty(len(run.tokens), np.int32), 4 * run.tokens.start)
        provisional_ids = self.entry_file.read_into(
            np.empty(len(run.entries), np.int32), 4 * run.entries.start
        )
        return Run([], tokens).map_tokens(values.take(provisional_ids))


class _Entries(NamedTuple):
    """The entries of one run."""

    words: pa.Array
    counts: np.ndarray
    shard_indices: np.ndarray
    token_count: int  # It excludes the blank word.
    line_count: int


class _Shard(NamedTuple):
    """Distinct words. The word at index `i` of shard `s` has the provisional id `i * shard count + s`."""

    words: pa.Array
    counts: np.ndarray
    first_entries: np.ndarray  # The index of each word's first entry in the stream.


def count_words(runs: Iterable[Run], update: ProgressCallback) -> tuple[WordCounts, StoredTokens]:
    """Read all the `runs`, and call `update` with the number of tokens so far."""
    shard_count = count_reader_threads()
    token_file = TemporaryArrayFile()
    entry_file = TemporaryArrayFile()
    shards = [_Shard(pa.nulls(0, pa.large_string()), *np.zeros((2, 0), np.int64))] * shard_count
    stored_runs: list[StoredRun] = []
    pending: list[_Entries] = []
    token_count = line_count = entry_count = merged_entry_count = 0
    count_run = partial(_count_run, token_file, shard_count)
    for token_range, entries in map_with_prefetch(count_run, _assign_token_ranges(runs), shard_count):
        stored_runs.append(
            StoredRun(token_range, range(entry_count, entry_count + len(entries.words)), line_count)
        )
        pending.append(entries)
        entry_count += len(entries.words)
        line_count += entries.line_count
        token_count += entries.token_count
        update(token_count, "")
        distinct_count = sum(len(shard.words) for shard in shards)
        if entry_count - merged_entry_count >= max(_MIN_MERGED_ENTRIES, 2 * distinct_count):
            shards = _merge_entries(shards, pending, merged_entry_count, entry_file)
            pending = []
            merged_entry_count = entry_count
    if pending:
        shards = _merge_entries(shards, pending, merged_entry_count, entry_file)
    pa.default_memory_pool().release_unused()
    return _join_shards(shards), StoredTokens(token_file, entry_file, stored_runs, line_count)


def _assign_token_ranges(runs: Iterable[Run]) -> Iterator[tuple[range, Run]]:
    token_range = range(0)
    for run in runs:
        token_range = range(token_range.stop, token_range.stop + len(run.ids))
        yield token_range, run


def _count_run(
    token_file: TemporaryArrayFile, shard_count: int, item: tuple[range, Run]
) -> tuple[range, _Entries]:
    token_range, run = item
    token_file.write(run.ids.astype(np.int32, copy=False), 4 * token_range.start)
    words = run.words.array if isinstance(run.words, ArrowWords) else pa.array(run.words, pa.large_string())
    offsets, data = _get_buffers(words)
    starts, lengths = offsets[:-1], np.diff(offsets)
    # The hash only has to balance the shards, so it reads a word's length and three of its bytes.
    hashes = lengths.copy()
    for byte_indices in (starts, starts + lengths // 2, starts + lengths - 1) if len(data) else ():
        hashes = 31 * hashes + data.take(byte_indices, mode="clip")
    shard_indices = np.where(lengths > 0, hashes % shard_count, 0).astype(np.uint8)
    line_count, counts = np.split(
        np.bincount(np.add(run.ids, 1, dtype=np.intp), minlength=len(words) + 1), [1]
    )
    return token_range, _Entries(
        words, counts, shard_indices, int(counts[lengths > 0].sum()), int(line_count[0])
    )


def _merge_entries(
    shards: list[_Shard], pending: list[_Entries], first_entry: int, entry_file: TemporaryArrayFile
) -> list[_Shard]:
    """Add the `pending` entries, which start at index `first_entry`, and append their ids to `entry_file`."""
    bounds = np.cumsum([0, *(len(entries.words) for entries in pending)])
    provisional_ids = np.empty(bounds[-1], np.int32)

    def merge_shard(shard_index: int) -> _Shard:
        shard = shards[shard_index]
        selections = [(entries, np.flatnonzero(entries.shard_indices == shard_index)) for entries in pending]
        new_words = [entries.words.take(wrap_indices(indices)) for entries, indices in selections]
        new_counts = np.concatenate([entries.counts[indices] for entries, indices in selections])
        entry_indices = np.concatenate(
            [start + indices for start, (_, indices) in zip(bounds, selections, strict=False)]
        )
        # Arrow numbers words in order of first occurrence, so the known words keep their indices.
        encoded = pa.concat_arrays([shard.words, *new_words]).dictionary_encode()
        word_indices = np.from_dlpack(encoded.indices)[len(shard.words) :]
        provisional_ids[entry_indices] = word_indices * len(shards) + shard_index
        counts = np.bincount(word_indices, new_counts, len(encoded.dictionary)).astype(np.int64)
        counts[: len(shard.words)] += shard.counts
        running_maximum = np.maximum.accumulate(np.insert(word_indices, 0, len(shard.words) - 1))
        first_entries = first_entry + entry_indices[np.diff(running_maximum) > 0]
        return _Shard(encoded.dictionary, counts, np.append(shard.first_entries, first_entries))

    merged = list(map_with_prefetch(merge_shard, range(len(shards)), len(shards)))
    entry_file.write(provisional_ids)
    return merged


def _join_shards(shards: list[_Shard]) -> WordCounts:
    """Concatenate the shards, without the blank word."""
    words = pa.concat_arrays([shard.words for shard in shards])
    nonblank_indices = np.flatnonzero(np.diff(_get_buffers(words)[0]))
    provisional_ids = [
        np.arange(len(shard.words)) * len(shards) + index for index, shard in enumerate(shards)
    ]
    return WordCounts(
        words.take(wrap_indices(nonblank_indices)),
        np.concatenate([shard.counts for shard in shards])[nonblank_indices],
        np.concatenate([shard.first_entries for shard in shards])[nonblank_indices],
        np.concatenate(provisional_ids)[nonblank_indices],
        len(shards) * max(len(shard.words) for shard in shards),
    )


def _get_buffers(words: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and the UTF-8 bytes of a `large_string` array."""
    _, offsets, data = words.buffers()
    offsets = (
        np.frombuffer(offsets, np.int64, len(words) + 1, 8 * words.offset) if len(words) else np.zeros(1, int)
    )
    return offsets, np.frombuffer(data or b"", np.uint8)
