"""A text's features for fastText's classifier: its words, their character n-grams, and word n-grams."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxvec.text.ngrams import FNV_START, Ngrams, update_fnv_hashes

LINE_END_WORD = "</s>"  # fastText ends each text with this word.
_WORD_NGRAM_FACTOR = np.uint64(116049371)


class FeatureHashing(NamedTuple):
    """The layout of the feature ids.

    The ids below `words` are the words, the id `words` is the end of a text, and the hash buckets follow.
    """

    words: int
    buckets: int
    word_ngrams: int
    ngrams: Ngrams | None


class TokenFeatures(NamedTuple):
    """The features and the hash of some distinct tokens. The last row is for the end of a text."""

    features: sparse.csr_array  # A row's column indices are the features of that token alone.
    hashes: np.ndarray  # Word n-grams are hashed from these.


def compute_token_features(hashing: FeatureHashing, tokens: list[str], ids: np.ndarray) -> TokenFeatures:
    """Compute each token's features and hash. `ids` has each token's word id, or -1 if it is unknown."""
    word_features = np.append(ids, hashing.words)
    segment_ids = np.flatnonzero(word_features >= 0)
    features = word_features[word_features >= 0]
    if hashing.ngrams:
        ngram_segment_ids, buckets = hashing.ngrams.hash_words(tokens)
        segment_ids = np.append(segment_ids, ngram_segment_ids)
        features = np.append(features, hashing.words + 1 + buckets.astype(int))
    bounds = np.append(0, np.cumsum(np.bincount(segment_ids, minlength=len(word_features))))
    csr_components = (
        np.ones(len(segment_ids), np.int8),
        features[np.argsort(segment_ids, kind="stable")],
        bounds,
    )
    shape = len(word_features), hashing.words + 1 + hashing.buckets
    return TokenFeatures(sparse.csr_array(csr_components, shape), _hash_words([*tokens, LINE_END_WORD]))


def compute_text_features(
    hashing: FeatureHashing, feature_table: TokenFeatures, tokens: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays with an element for each feature occurrence: the text index and the feature id.

    `tokens` contains row indices of `feature_table`, with a negative number after each text.
    """
    is_line_end = tokens < 0
    row_indices = np.where(is_line_end, len(feature_table.hashes) - 1, tokens)
    text_indices: np.ndarray = np.cumsum(is_line_end) - is_line_end
    token_features = feature_table.features[row_indices]
    feature_groups = [(text_indices.repeat(np.diff(token_features.indptr)), token_features.indices)]
    ngram_hashes = hashes = feature_table.hashes[row_indices]
    for offset in range(1, hashing.word_ngrams if hashing.buckets else 1):
        ngram_hashes = ngram_hashes[:-1] * _WORD_NGRAM_FACTOR + hashes[offset:]
        is_within_text = text_indices[offset:] == text_indices[:-offset]
        buckets = (ngram_hashes[is_within_text] % np.uint64(hashing.buckets)).astype(int)
        feature_groups.append((text_indices[offset:][is_within_text], hashing.words + 1 + buckets))
    segment_ids, features = map(np.concatenate, zip(*feature_groups, strict=True))
    order = np.argsort(segment_ids, kind="stable")
    return segment_ids[order], features[order]


def _hash_words(words: list[str]) -> np.ndarray:
    """Hash each word by FNV-1a. As in fastText, the result is sign-extended to 64 bits."""
    encoded_words = [word.encode(errors="surrogateescape") for word in words]
    lengths = np.fromiter(map(len, encoded_words), int)
    data = np.frombuffer(b"".join(encoded_words), np.int8)
    starts = np.cumsum(lengths) - lengths
    hashes = np.full(len(words), FNV_START)
    active_indices = np.arange(len(words))
    for byte_offset in range(lengths.max()):
        active_indices = active_indices[lengths[active_indices] > byte_offset]
        hashes[active_indices] = update_fnv_hashes(
            hashes[active_indices], data[starts[active_indices] + byte_offset]
        )
    return hashes.view(np.int32).astype(np.uint64)
