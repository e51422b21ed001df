"""Detect the words whose meaning differs significantly between two corpora."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, stats

from jaxvec.core.display import format_html_table
from jaxvec.core.errors import InputError, check_count
from jaxvec.methods.corpus_loading import fill_reading_defaults
from jaxvec.settings.groups import Method
from jaxvec.settings.method_settings import SkipGram
from jaxvec.studies.resampling import Documents, read_documents, train_on_documents
from jaxvec.text.stream import GUESS, Source
from jaxvec.vectors.similarity import normalize_rows

_PASSAGE_COUNT = 300  # Each corpus is shuffled in about this many passages, unless they would be too long.
_MAX_PASSAGE_LENGTH = 5000
# A corpus of long lines needs this many of them, or a complete change of meaning may go undetected.
_LONG_LINE_LENGTH = 500
_MIN_LONG_LINE_COUNT = 150
_MIN_DISTANCE = 1e-9
_POOLED_WORD_COUNT = 201  # A word's variance is the mean over this many words with similar distances.
_DEGREES_OF_FREEDOM = 22  # The words' true variances differ, which gives the scores tails as heavy as this.


class Change(NamedTuple):
    """The change in one word's vector between two corpora.

    Attributes:
        word: The word.
        distance: The cosine distance between its two vectors, after alignment and the weighting of the axes.
        by_chance: Its expected distance when the passages are assigned to the two corpora at random.
        q_value: The false discovery rate if this word and all more significant ones are reported.
        count_before: Its frequency in the first corpus.
        count_after: Its frequency in the second corpus.
    """

    word: Any
    distance: float
    by_chance: float
    q_value: float
    count_before: int
    count_after: int


class Changes(list[Change]):
    """A `Change` for each word, most significant first. A notebook shows the first 50 as a table."""

    def rows(self) -> list[tuple[Any, ...]]:
        """Return the fields of each `Change`, with the distances and the q-value formatted for a table."""
        return [
            (
                change.word,
                f"{change.distance:.3f}",
                f"{change.by_chance:.3f}",
                f"{change.q_value:.2g}",
                *change[4:],
            )
            for change in self
        ]

    def _repr_html_(self) -> str:
        return format_html_table(Change._fields, self.rows()[:50])


def changes(
    before: Source, after: Source, method: Method | None = None, shuffles: int = 5, top_words: int = 10_000
) -> Changes:
    """Train on each corpus, and compare each word's distance with its distances between shuffled corpora.

    Args:
        before: Any corpus that `train` takes. All its lines are held in memory.
        after: The corpus to compare it with.
        method: The settings, which by default are skip-gram's.
        shuffles: The number of random assignments of the passages to two corpora of the same sizes. Each
            takes two more runs.
        top_words: The number of most frequent words to test, of those that every run has.

    Returns:
        A `Change` for each word, most significant first. The conventional `q_value` threshold is 0.05.
    """
    check_count("shuffles", shuffles, minimum=2)
    check_count("top_words", top_words)
    method = fill_reading_defaults(method or SkipGram())
    first_lines, tokenizer = read_documents(before, method, method.tokenizer or GUESS)
    second_lines, _ = read_documents(after, method, tokenizer)
    lines = first_lines + second_lines
    first_passages = _split_passages(first_lines, 0, "first")
    passages = first_passages + _split_passages(second_lines, len(first_lines), "second")
    rng = np.random.default_rng(method.seed)
    pairs, counts = [], []
    for pair_index in range(1 + shuffles):
        order = rng.permutation(len(passages)) if pair_index else np.arange(len(passages))
        models = [
            train_on_documents(
                lines,
                np.concatenate([passages[i] for i in side]),
                method,
                tokenizer,
                2 * pair_index + side_index,
            )
            for side_index, side in enumerate(np.split(order, [len(first_passages)]))
        ]
        pairs.append([model.vectors for model in models])
        counts.append([dict(zip(model.words, model.counts.tolist(), strict=True)) for model in models])
    shared_words = [word for word in counts[0][0] if all(word in side for pair in counts for side in pair)]
    if not shared_words:
        raise InputError("the two corpora have no words in common")
    shared_words.sort(key=lambda word: -min(side[word] for side in counts[0]))
    anchors = shared_words[: max(top_words, 10 * method.dim)]
    words = shared_words[:top_words]
    distances = np.array([_compute_distances(a[anchors], b[anchors])[:top_words] for a, b in pairs])
    word_counts = np.array([[[side[word] for word in words] for side in pair] for pair in counts])
    expected, scores, q_values = _compute_q_values(distances, word_counts)
    labels = (pairs[0][0].label(pairs[0][0].index(word)) for word in words)
    columns = (column.tolist() for column in (distances[0], expected, q_values, *word_counts[0]))
    results = list(map(Change, labels, *columns, strict=True))
    return Changes(results[index] for index in np.argsort(-scores, kind="stable"))


def _split_passages(lines: Documents, first_index: int, corpus_name: str) -> list[np.ndarray]:
    """Group consecutive `lines` into passages, and return each passage's line indices from `first_index`.

    Neighboring lines share topics. Shuffling single lines would underestimate how much two samples differ.
    """
    lengths = np.array(list(map(len, lines)), np.int64)
    if not lines:
        raise InputError(f"the {corpus_name} corpus has no words")
    mean_length = lengths @ lengths / lengths.sum()  # The mean over words, so that long lines dominate it.
    if mean_length > max(_LONG_LINE_LENGTH, lengths.sum() / _MIN_LONG_LINE_COUNT):
        raise InputError(
            f"the {corpus_name} corpus has {lengths.sum():,} words in lines of about {mean_length:,.0f}, "
            "which are too few to shuffle. Put each paragraph on its own line, in its original order."
        )
    passage_length = min(lengths.sum() / _PASSAGE_COUNT, _MAX_PASSAGE_LENGTH)
    passage_ids = (np.cumsum(lengths) - lengths) // passage_length
    return np.split(first_index + np.arange(len(lines)), np.flatnonzero(np.diff(passage_ids)) + 1)


def _compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine distance of each pair of rows after an orthogonal Procrustes alignment.

    Each aligned axis is scaled by its singular value. An axis on which the two models do not agree then
    has a low weight, which removes most of the training noise.
    """
    first, second = (
        normalize_rows(rows - rows.mean(axis=0)) for rows in (normalize_rows(first), normalize_rows(second))
    )
    left, singular_values, right = np.linalg.svd(first.T.astype(np.float64) @ second)
    cosines = np.vecdot(
        normalize_rows(first @ left * singular_values), normalize_rows(second @ right.T * singular_values)
    )
    return np.maximum(1 - cosines, _MIN_DISTANCE)


def _compute_q_values(distances: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare the first row of `distances`, `[pairs, words]`, with the others by a t-test.

    `counts` is `[pairs, 2, words]`. Return each word's expected distance, t statistic and q-value.
    """
    log_distances = np.log(distances)
    shuffle_count = len(distances) - 1
    means, variances = log_distances[1:].mean(axis=0), log_distances[1:].var(axis=0, ddof=1)
    # A word that is rarer on one side than in the shuffles is noisier. Its odds of distance to cosine grow
    # in proportion to the sampling variance.
    noise = (1 / counts).sum(axis=1)
    noise_ratios = np.maximum(noise[0] / noise[1:].mean(axis=0), 1)
    expected = np.exp(means) * noise_ratios / (1 + np.exp(means) * (noise_ratios - 1))
    # A word's own variance is too noisy to use, and a real change inflates it.
    order = np.argsort(means)
    pooled_variances = np.empty_like(variances)
    pooled_variances[order] = ndimage.uniform_filter1d(variances[order], _POOLED_WORD_COUNT)
    scores = (log_distances[0] - np.log(expected)) / np.sqrt(
        pooled_variances * (1 + 1 / shuffle_count) + 1e-12
    )
    degrees_of_freedom = min(_DEGREES_OF_FREEDOM, len(means) * (shuffle_count - 1))
    return expected, scores, stats.false_discovery_control(stats.t.sf(scores, degrees_of_freedom))
