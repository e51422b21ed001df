"""word2vec's subsampling, which skips some occurrences of the most frequent words."""

import numpy as np


def compute_keep_probabilities(counts: np.ndarray, threshold: float) -> np.ndarray:
    """Return the probability of keeping each word: `min(1, sqrt(t / f) + t / f)`, as in word2vec.c.

    `f` is the word's frequency and `t` is `threshold`. A threshold of 0 keeps every word.
    """
    ratio = threshold * counts.sum() / np.maximum(counts, 1) if threshold else np.ones(len(counts))
    return np.minimum(1, np.sqrt(ratio) + ratio)
