"""Check the vectors' answers to many analogy questions at once."""

from collections.abc import Callable

import numpy as np

from jaxvec.vectors.similarity import QUERIES_PER_BLOCK, WORDS_PER_BLOCK, compute_cosmul, normalize_rows
from jaxvec.vectors.word_vectors import AnalogyMethod


def check_analogy_answers(
    matrix: np.ndarray, questions: np.ndarray, canonical_rows: np.ndarray, method: AnalogyMethod
) -> np.ndarray:
    """Return, for each question `(a, b, c, d)` of row indices, whether `d` has the highest score.

    `a`, `b` and `c` cannot be answers. `canonical_rows` maps each row to the first row with the same
    case-folded word.

    The first pass scores only the words that occur in the questions. Any other word can only make a correct
    answer incorrect, so the second pass scores those words only for the questions that are still correct.
    """
    in_questions = np.isin(canonical_rows, questions)
    question_rows, other_rows = np.flatnonzero(in_questions), np.flatnonzero(~in_questions)
    term_rows, term_indices = np.unique(questions[:, :3], return_inverse=True)
    term_vectors = normalize_rows(matrix[term_rows])
    term_indices = term_indices.reshape(-1, 3)
    offsets = (
        term_vectors[term_indices[:, 1]] - term_vectors[term_indices[:, 0]] + term_vectors[term_indices[:, 2]]
    )

    def build_scorer(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        candidates = normalize_rows(matrix[rows])
        if method == "3cosadd":
            return lambda batch: offsets[batch] @ candidates.T
        cosines = term_vectors @ candidates.T
        return lambda batch: compute_cosmul(
            cosines[term_indices[batch, 1:].T], cosines[term_indices[batch, :1].T]
        )

    is_correct = np.zeros(len(questions), bool)
    best_scores = np.full(len(questions), -np.inf, np.float32)
    for rows in _split_batches(question_rows, WORDS_PER_BLOCK):
        score_batch = build_scorer(rows)
        for batch in _split_batches(np.arange(len(questions)), QUERIES_PER_BLOCK):
            batch_scores = score_batch(batch)
            batch_scores[(canonical_rows[rows] == questions[batch, :3].T[:, :, None]).any(axis=0)] = -np.inf
            is_improved = batch_scores.max(axis=1) > best_scores[batch]
            is_correct[batch[is_improved]] = (
                canonical_rows[rows[batch_scores.argmax(axis=1)]] == questions[batch, 3]
            )[is_improved]
            best_scores[batch] = np.maximum(best_scores[batch], batch_scores.max(axis=1))
    for rows in _split_batches(other_rows, WORDS_PER_BLOCK):
        score_batch = build_scorer(rows)
        for batch in _split_batches(np.flatnonzero(is_correct), QUERIES_PER_BLOCK):
            is_correct[batch] = score_batch(batch).max(axis=1) <= best_scores[batch]
    return is_correct


def _split_batches(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]
