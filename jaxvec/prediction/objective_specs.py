"""Convert each objective's logits to log probabilities. Queries use this, so it does not import JAX."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxvec.text.huffman import huffman_paths
from jaxvec.text.spelling import CUSTOM


class ObjectiveSpec(NamedTuple):
    """The properties of an objective that are needed after training.

    Attributes:
        create_scorer: Takes the word counts. It returns a function from the logits of the output rows,
            `[n, rows]`, to each word's log probability, up to a constant and to the noise distribution.
        has_word_rows: Whether the table `outputs` has a row for each word.
        is_relative_to_noise: Whether a score is the log of a word's probability over its noise probability.
    """

    create_scorer: Callable[[np.ndarray], Callable[[np.ndarray], np.ndarray]] = lambda counts: np.asarray
    has_word_rows: bool = True
    is_relative_to_noise: bool = False


def _create_path_scorer(counts: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Sum the branches' log probabilities over each word's path, by one sparse product."""
    from scipy import sparse  # Slow to import.

    nodes, signs = huffman_paths(counts)
    node_count = len(counts) - 1
    words, depths = np.nonzero(signs)
    branches = nodes[words, depths] + np.where(signs[words, depths] > 0, 0, node_count)
    paths = sparse.csr_array(
        (np.ones(len(words), np.float32), (words, branches)), (len(counts), 2 * node_count)
    )

    def score_words(logits: np.ndarray) -> np.ndarray:
        left = np.minimum(logits.T, 0) - np.log1p(np.exp(-np.abs(logits.T)))
        return np.ascontiguousarray((paths @ np.concatenate([left, left - logits.T])).T)

    return score_words


_SPECS = {
    "softmax": ObjectiveSpec(),
    "hierarchical": ObjectiveSpec(_create_path_scorer, has_word_rows=False),
    "negative": ObjectiveSpec(is_relative_to_noise=True),
    CUSTOM: ObjectiveSpec(is_relative_to_noise=True),  # It is trained against the same negatives.
}


def get_objective_spec(settings: Mapping[str, Any]) -> ObjectiveSpec:
    """Return the spec for a model's `settings`. A method with no objective scores words as a softmax does."""
    return _SPECS[settings.get("objective") or "softmax"]


def compute_log_noise(settings: Mapping[str, Any], counts: np.ndarray) -> np.ndarray:
    """Return each word's log noise probability, up to a constant."""
    return (settings.get("noise_exponent", 0.75) * np.log(np.maximum(counts, 1))).astype(np.float32)
