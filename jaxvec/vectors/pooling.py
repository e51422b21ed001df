"""A vector for each text, pooled from its words' vectors."""

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from jaxvec.core.errors import warn
from jaxvec.text.bag_of_words import Texts, build_bags_of_words, check_spelling
from jaxvec.text.pretrained import PretrainedTokenizer
from jaxvec.vectors.similarity import normalize_rows

if TYPE_CHECKING:
    from jaxvec.vectors.word_vectors import WordVectors

_STOP_WORD_FREQUENCY = 0.02  # A word with at least this relative frequency gets the minimum weight.
_MIN_WEIGHT = 0.05


def pool_texts(vectors: WordVectors, texts: Texts) -> np.ndarray:
    """Return each text's vector: the normalized sum or the mean of its words' weighted rows."""
    tokenizer = vectors.tokenizer
    _, max_length, max_characters = vectors.pooling
    if max_length and isinstance(tokenizer, PretrainedTokenizer):
        tokenizer = tokenizer.truncate(max_length, max_characters)
    bags, words = build_bags_of_words(vectors, texts, tokenizer)
    rows = vectors.rows(words)
    table = np.zeros((len(words), vectors.dim), np.float32)
    found = rows >= 0
    table[found] = vectors.matrix[rows[found]]
    ranks = np.where(found, rows, len(vectors))
    if vectors.builds:
        is_unseen = ~found
        table[is_unseen], found[is_unseen] = vectors.lookup(list(compress(words, is_unseen)))
    check_spelling(vectors, bags, words, found)
    sums = bags @ apply_rank_weights(vectors, table, ranks)
    token_counts = bags @ found.astype(np.float32)
    warn_about_empty_texts(token_counts == 0, "a vector of zeros")
    return normalize_rows(sums) if vectors.pooling.normalize else sums / np.maximum(token_counts, 1)[:, None]


def apply_rank_weights(vectors: WordVectors, rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Normalize `rows` and weight them by log inverse frequency, estimated from `ranks` by Zipf's law."""
    if vectors.weighted:
        return rows
    frequencies = 1 / ((ranks + 2) * np.log(len(vectors) + 2))
    return np.maximum(np.log(_STOP_WORD_FREQUENCY / frequencies), _MIN_WEIGHT).astype(np.float32)[
        :, None
    ] * normalize_rows(rows)


def warn_about_empty_texts(is_empty: np.ndarray, fallback_description: str) -> None:
    if is_empty.any():
        warn(
            f"{is_empty.sum():,} of the {len(is_empty):,} texts have no known word, so they get "
            f"{fallback_description}. The first is at index {is_empty.argmax()}."
        )
