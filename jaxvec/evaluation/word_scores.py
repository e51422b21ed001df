"""Score vectors on word similarity and analogies, by gensim's conventions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np

from jaxvec.core.display import format_html_table
from jaxvec.core.errors import InputError, check_count
from jaxvec.core.files import StrPath
from jaxvec.evaluation import bootstrap
from jaxvec.evaluation.analogies import check_analogy_answers
from jaxvec.evaluation.question_files import Analogy, Pair, read_test_set
from jaxvec.text.lexicon import map_words_to_first_rows
from jaxvec.text.spelling import normalize
from jaxvec.vectors.similarity import normalize_rows
from jaxvec.vectors.word_vectors import AnalogyMethod, WordVectors, check_analogy_method, check_vectors

_DEFAULT_TOP_WORDS = 300_000
SCORE_COLUMNS = "measure", "score", "coverage", "95% interval"


@dataclass(frozen=True)
class Evaluation:
    """The score of word vectors on one test set, whose items are rated word pairs or analogies.

    Attributes:
        kind: `similarity` for rated pairs, or `analogy`.
        score: Spearman's correlation between cosines and ratings, or the accuracy on analogies. It covers
            only the answered items, and is NaN if there are too few.
        answered: The number of items whose words all have vectors.
        total: The number of items in the set.
        pearson: Pearson's correlation for rated pairs, or None for analogies.
        sections: For analogies, the evaluation of each section of the set, by name.
        outcomes: `[total]`. A pair has its cosine, and an analogy has 1 if it was answered correctly and 0
            otherwise. An item that was not answered has NaN.
        ratings: `[total]`, the set's rating of each pair, or None for analogies.
        unseen: The number of the set's words that are outside the vocabulary and were built from their parts.
    """

    kind: Literal["similarity", "analogy"]
    score: float
    answered: int
    total: int
    pearson: float | None = None
    sections: dict[str, "Evaluation"] = field(default_factory=dict, repr=False)
    outcomes: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)
    ratings: np.ndarray | None = field(default=None, repr=False, compare=False)
    unseen: int = 0

    @property
    def coverage(self) -> float:
        """The fraction of the set's items that were answered, from 0 to 1."""
        return self.answered / self.total

    @cached_property
    def interval(self) -> bootstrap.Interval:
        """The score's 95% bootstrap interval `(low, high)`, from resampling the answered items."""
        return bootstrap.compute_interval(self._score_resample, self.answered)

    def lead_over(self, other: Evaluation) -> bootstrap.Interval:
        """Estimate the difference between this score and another, by a paired bootstrap.

        Args:
            other: An evaluation over the same answered items, as `compare` returns.

        Returns:
            The 95% bootstrap interval `(low, high)` of this score minus the other. If it includes 0, the
            difference is not statistically significant.
        """
        if not np.array_equal(np.isnan(self.outcomes), np.isnan(other.outcomes)):
            raise InputError("the two scores are over different items. Get both from jaxvec.compare.")
        return bootstrap.compute_interval(
            lambda indices: self._score_resample(indices) - other._score_resample(indices), self.answered
        )

    def cells(self) -> tuple[str, ...]:
        """Return the measure's name, the score, the coverage and the interval, as a table row of strings."""
        coverage = f"{self.answered:,} of {self.total:,} ({self.coverage:.0%})"
        if self.unseen:
            coverage += f", {self.unseen:,} unseen words built"
        measure = "Spearman" if self.kind == "similarity" else "accuracy"
        return measure, f"{self.score:.3f}", coverage, bootstrap.format_interval(self.interval)

    def _repr_html_(self) -> str:
        return Scores({"all": self, **self.sections})._repr_html_()

    def _score_resample(self, indices: np.ndarray) -> float:
        items = self._answered_indices[indices]
        return _compute_score(self.outcomes[items], None if self.ratings is None else self.ratings[items])

    @cached_property
    def _answered_indices(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.outcomes))


class Scores(dict[str, Evaluation]):
    """A dictionary from names to their `Evaluation`, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return format_html_table(
            ["", *SCORE_COLUMNS], [(name, *result.cells()) for name, result in self.items()]
        )


def evaluate(
    vectors: WordVectors,
    path: StrPath,
    top_words: int | None = None,
    encoding: str = "utf-8",
    method: AnalogyMethod = "3cosadd",
    columns: Sequence[str | int] | None = None,
) -> Evaluation:
    """Score word vectors on a test set of rated word pairs or of analogies.

    Case is ignored, and a word that the vocabulary has in several cases gets the earliest one's vector. The
    exception is a word of a rated pair, which gets the vector of its exact spelling if there is one.

    Args:
        vectors: The vectors to score.
        path: A file or a named data set. Each line has two words and a rating, or the four words of an
            analogy.
        top_words: Only this many words from the start of the vocabulary are used. The default is 300,000.
            Unless it is given and is smaller than the vocabulary, the set's other words are built from their
            parts where the vectors can do that.
        encoding: The file's text encoding.
        method: How analogies are answered, `3cosadd` or `3cosmul`.
        columns: The columns of the two words and the rating, by name or by number from 1. By default they
            are detected.

    Returns:
        The score, with its coverage and its 95% interval.
    """
    return compare({"": vectors}, path, top_words, encoding, method, columns)[""]


def compare(
    vectors: Mapping[str, WordVectors],
    path: StrPath,
    top_words: int | None = None,
    encoding: str = "utf-8",
    method: AnalogyMethod = "3cosadd",
    columns: Sequence[str | int] | None = None,
) -> Scores:
    """Score several sets of vectors as `evaluate` does, on only the items that all of them can answer.

    Args:
        vectors: The vectors to score, by name, such as `{"old": first, "new": second}`.
        path: A file or a named data set, of rated word pairs or of analogies.
        top_words: Only this many words from the start of each vocabulary are used, as in `evaluate`. The
            default is 300,000.
        encoding: The file's text encoding.
        method: How analogies are answered, `3cosadd` or `3cosmul`.
        columns: The columns of the two words and the rating, by name or by number from 1. By default they
            are detected.

    Returns:
        A dictionary with the `Evaluation` of each name.
    """
    if not isinstance(vectors, Mapping) or not vectors:
        raise InputError('expected vectors by name, such as {"old": first, "new": second}')
    check_count("top_words (--top-words)", 1 if top_words is None else top_words)
    check_analogy_method(method)
    items = read_test_set(path, encoding, columns)
    outcomes = {
        name: _compute_outcomes(word_vectors, items, top_words, method)
        for name, word_vectors in vectors.items()
    }
    answered_by_all = ~np.isnan(np.stack([item_outcomes for item_outcomes, _ in outcomes.values()])).any(
        axis=0
    )
    labels = np.array([item[1] for item in items])
    summarize = _summarize_analogies if isinstance(items[0], Analogy) else summarize_similarity
    return Scores(
        (
            name,
            replace(summarize(np.where(answered_by_all, item_outcomes, np.nan), labels), unseen=unseen_count),
        )
        for name, (item_outcomes, unseen_count) in outcomes.items()
    )


def _compute_outcomes(
    vectors: WordVectors, items: list[Pair] | list[Analogy], top_words: int | None, method: AnalogyMethod
) -> tuple[np.ndarray, int]:
    """Return each item's outcome, as in `Evaluation.outcomes`, and the number of unseen words built.

    The built words are also candidate answers to analogies.
    """
    check_vectors(vectors)
    words = vectors.words[: top_words or _DEFAULT_TOP_WORDS]
    matrix = vectors.matrix[: top_words or _DEFAULT_TOP_WORDS]
    folded = [_fold_case(word) for word in words]
    rows = map_words_to_first_rows(folded)
    unseen_count = 0
    folded_by_word = {word: _fold_case(word) for item in items for word in item.words}
    if vectors.tokenizer == "kiwi-tags":
        tagged_rows = {key: vectors.find(word) for word, key in folded_by_word.items()}
        rows |= {key: row for key, row in tagged_rows.items() if row is not None and row < len(words)}
    if vectors.builds and len(vectors) <= (top_words or len(vectors)):
        is_lower = all(word == word.lower() for word in words[:10_000])
        missing = {
            key: word.lower() if is_lower else word for word, key in folded_by_word.items() if key not in rows
        }
        built_vectors, has_vector = vectors.lookup(list(missing.values()))
        unseen_count = sum(word not in vectors for word in compress(missing.values(), has_vector))
        rows |= {key: row for row, key in enumerate(compress(missing, has_vector), len(words))}
        folded = [*folded, *compress(missing, has_vector)]
        matrix = np.concatenate([matrix, built_vectors[has_vector]])
    exact_rows = {} if isinstance(items[0], Analogy) else map_words_to_first_rows(words)
    ids = np.array(
        [[exact_rows.get(word, rows.get(folded_by_word[word], -1)) for word in item.words] for item in items]
    )
    is_answered = ids.min(axis=1) >= 0
    outcomes = np.full(len(items), np.nan)
    if isinstance(items[0], Analogy):
        outcomes[is_answered] = check_analogy_answers(
            matrix, ids[is_answered], np.array([rows[word] for word in folded]), method
        )
    else:
        outcomes[is_answered] = np.einsum(
            "nd,nd->n", *normalize_rows(matrix[ids[is_answered].T]), dtype=np.float64
        )
    return outcomes, unseen_count


def _fold_case(word: str) -> str:
    return (word if word.isascii() else normalize(word)).lower()


def _compute_score(outcomes: np.ndarray, ratings: np.ndarray | None) -> float:
    if ratings is not None:
        return bootstrap.compute_spearman(outcomes, ratings)
    return float(outcomes.mean()) if len(outcomes) else np.nan


def summarize_similarity(cosines: np.ndarray, ratings: np.ndarray) -> Evaluation:
    is_answered = ~np.isnan(cosines)
    pairs = cosines[is_answered], ratings[is_answered]
    return Evaluation(
        "similarity",
        _compute_score(*pairs),
        int(is_answered.sum()),
        len(is_answered),
        bootstrap.compute_pearson(*pairs),
        {},
        cosines,
        ratings,
    )


def _summarize_analogies(outcomes: np.ndarray, sections: np.ndarray | None) -> Evaluation:
    """Summarize the outcomes of analogies, and of each section if `sections` names every item's."""
    answered_outcomes = outcomes[~np.isnan(outcomes)]
    names = [] if sections is None else dict.fromkeys(sections.tolist())
    section_evaluations = {name: _summarize_analogies(outcomes[sections == name], None) for name in names}
    return Evaluation(
        "analogy",
        _compute_score(answered_outcomes, None),
        len(answered_outcomes),
        len(outcomes),
        None,
        section_evaluations,
        outcomes,
    )
