"""The statistics of a prediction method's windows and subsampling."""

from typing import Literal

import numpy as np

from jaxvec.settings.groups import Prediction, Windowed
from jaxvec.text.subsampling import compute_keep_probabilities

WindowKind = Literal["random", "fixed", "whole"]


def get_window_kind(settings: Prediction) -> WindowKind:
    return (settings.window_kind or "random") if isinstance(settings, Windowed) else "fixed"


def compute_word_keep_probabilities(settings: Prediction, counts: np.ndarray) -> np.ndarray:
    """Return each word's probability of being kept by subsampling."""
    return compute_keep_probabilities(counts, settings.subsample if isinstance(settings, Windowed) else 0)


def compute_context_probabilities(distances: np.ndarray, window: int, kind: WindowKind) -> np.ndarray:
    """Return the probability that a center's window includes a word of its line at each of `distances`."""
    radii = np.maximum(window + 1 - distances, 0) * (distances > 0)
    return radii / window if kind == "random" else radii > 0


def estimate_mean_pair_count(
    line_lengths: np.ndarray, keep_fraction: float, window: int, kind: WindowKind
) -> float:
    """Estimate the mean word count of a non-empty window. Short lines can make it very small.

    `line_lengths` counts the lines of each length, and subsampling keeps `keep_fraction` of their words.

    >>> estimate_mean_pair_count(np.bincount([2, 2, 1]), 1.0, 100, "fixed")
    1.0
    >>> estimate_mean_pair_count(np.bincount([4]), 1.0, 2, "fixed")
    2.5
    """
    lengths = 2 + np.flatnonzero(line_lengths[2:])
    distances = np.arange(1, window + 1)
    # The number of words that subsampling leaves on a center's line.
    word_counts = 1 + np.maximum((lengths[:, None] - 1) * keep_fraction, 1)
    pair_counts = (
        2
        * np.maximum(1 - distances / word_counts, 0)
        @ compute_context_probabilities(distances, window, kind)
    )
    return float(np.average(pair_counts, weights=lengths * line_lengths[lengths])) if len(lengths) else 1.0
