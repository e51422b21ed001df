"""Runs, the chunks of tokens in which text passes from a tokenizer to a vocabulary."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

LINE_END = -1


class ArrowWords(Sequence[str]):
    """A `large_string` array as a sequence, whose Python strings are created only if they are read."""

    def __init__(self, array: pa.Array) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[str]:
        return iter(self._strings)

    def __getitem__(self, index: Any) -> Any:
        return self._strings[index]

    @cached_property
    def _strings(self) -> list[str]:
        return self.array.to_pylist()


def wrap_indices(indices: np.ndarray) -> pa.Array:
    """Return `indices` as an Arrow array. `pa.array` would import any installed pandas, which is slow."""
    return pa.Array.from_buffers(
        pa.int64(), len(indices), [None, pa.py_buffer(np.ascontiguousarray(indices, np.int64))]
    )


class Run(NamedTuple):
    """A chunk of tokenized text. Its last line may continue in the next run.

    Attributes:
        words: The strings that `ids` refers to. A word may appear twice, and "" denotes no token.
        ids: Each token's index in `words`, with `LINE_END` after each line.
    """

    words: Sequence[str]
    ids: np.ndarray

    @classmethod
    def from_line_ends(cls, words: Sequence[str], ids: np.ndarray, line_ends: np.ndarray | list[int]) -> Run:
        """Create a run from ids without markers. `line_ends` counts the tokens before each line's end."""
        return cls(words, np.insert(ids, np.asarray(line_ends, int), LINE_END))

    def map_tokens(self, values: np.ndarray) -> np.ndarray:
        """Replace each token by its word's entry in `values`, and keep the line ends."""
        return np.append(values, values.dtype.type(LINE_END)).take(self.ids)

    def compact_words(self) -> Run:
        """Return the run without blank or unused words, with `words` in order of first occurrence."""
        words = list(self.words)
        size = len(self.ids)
        first_positions = np.full(len(self.words) + 1, size)
        np.minimum.at(first_positions, self.ids, np.arange(size))
        used_ids = np.flatnonzero((first_positions[:-1] < size) & np.fromiter(map(bool, self.words), bool))
        used_ids = used_ids[np.argsort(first_positions[used_ids])]
        new_ids = np.full(len(self.words), LINE_END - 1, np.int32)
        new_ids[used_ids] = np.arange(len(used_ids))
        ids = self.map_tokens(new_ids)
        return Run([words[id_] for id_ in used_ids.tolist()], ids[ids >= LINE_END])


def iterate_token_lists(runs: Iterable[Run]) -> Iterator[list[str]]:
    line: list[str] = []
    for run in runs:
        words = list(run.words)
        for id_ in run.ids.tolist():
            if id_ == LINE_END:
                yield line
                line = []
            elif words[id_]:
                line.append(words[id_])
