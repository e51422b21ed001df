"""fastText's character n-grams, and the buckets that it hashes them to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxvec.text.korean import decompose_syllables

DEFAULT_BUCKET_COUNT = 2_000_000
FNV_START = np.uint32(2166136261)
_FNV_PRIME = np.uint32(16777619)


def update_fnv_hashes(hashes: np.ndarray, next_bytes: np.ndarray) -> np.ndarray:
    """Extend each 32-bit FNV-1a hash by one byte. The bytes are int8, since fastText sign-extends them."""
    return (hashes ^ next_bytes.astype(np.uint32)) * _FNV_PRIME


class Ngrams(NamedTuple):
    min_length: int
    max_length: int
    buckets: int = DEFAULT_BUCKET_COUNT
    jamo: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Ngrams | None:
        if not settings.get("ngrams"):
            return None
        min_length, max_length = settings["ngrams"]
        return cls(min_length, max_length, settings["buckets"], settings["jamo"])

    def settings(self) -> dict[str, Any]:
        return {"ngrams": (self.min_length, self.max_length), "buckets": self.buckets, "jamo": self.jamo}

    def hash_words(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Hash the n-grams of each `<word>`. Return each n-gram's index in `words`, and its bucket.

        The hash is FNV-1a of the UTF-8 bytes. A single `<` or `>` is not an n-gram.

        >>> Ngrams(3, 3).hash_words(["a", "hi"])[0].tolist()  # <a>, <hi and hi>
        [0, 1, 1]
        """
        encoded_words = [
            f"<{decompose_syllables(w) if self.jamo else w}>".encode(errors="surrogateescape") for w in words
        ]
        data = np.frombuffer(b"".join(encoded_words), np.int8)
        ends = np.cumsum([0, *map(len, encoded_words)])[1:]
        is_continuation_byte = np.append(data & -64 == -128, False)  # UTF-8 bytes 0b10xxxxxx.
        starts = np.flatnonzero(~is_continuation_byte[:-1])
        segment_ids = np.searchsorted(ends, starts, side="right")
        positions = starts.copy()
        hashes = np.full(len(starts), FNV_START)
        ngram_hashes = np.zeros((len(starts), self.max_length), np.uint32)
        is_valid = np.zeros(ngram_hashes.shape, bool)
        for length in range(self.max_length):
            is_valid[:, length] = positions < ends[segment_ids]
            active_indices = np.flatnonzero(is_valid[:, length])
            while len(active_indices):
                hashes[active_indices] = update_fnv_hashes(
                    hashes[active_indices], data[positions[active_indices]]
                )
                positions[active_indices] += 1
                active_indices = active_indices[is_continuation_byte[positions[active_indices]]]
            ngram_hashes[:, length] = hashes
        is_valid[:, 0] &= (np.diff(segment_ids, prepend=-1) == 0) & (np.diff(segment_ids, append=-1) == 0)
        is_valid[:, : self.min_length - 1] = False
        return segment_ids.repeat(is_valid.sum(axis=1)), (ngram_hashes[is_valid] % self.buckets).astype(
            np.int32
        )
