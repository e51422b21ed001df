"""Estimate each document's influence on a score of GloVe vectors (Brunet et al. 2019).

Removing a document lowers some counts, and the rows of the score's words are no longer at their minimum.
One Newton step for each of those rows, with all other rows fixed, estimates the new minimum.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxvec import losses
from jaxvec.core.errors import InputError
from jaxvec.counts.windows import compute_distance_weights
from jaxvec.evaluation import association
from jaxvec.methods.data import read_corpus_like
from jaxvec.model import Model, check_not_custom
from jaxvec.text.runs import LINE_END
from jaxvec.text.stream import Source, open_stream

# This fraction of a row's mean curvature is added to its Hessian, since training does not converge along the
# flattest directions.
_DAMPING = 0.05
_CURVATURE_THRESHOLD = 0.01  # Removing over this fraction of a row's curvature needs a new Hessian.
_CHUNK_SIZE = 256


class Score(NamedTuple):
    """A scalar function of the vectors of a few words, for `influence` to attribute to documents.

    Attributes:
        words: The words on which the score depends.
        function: A JAX function from those words' vectors, `[words, dim]`, to a scalar.
    """

    words: Sequence[str]
    function: Callable[[Array], Array]


def cosine(first: str, second: str) -> Score:
    """Create a score for the cosine similarity of two words.

    Args:
        first: One word.
        second: The other word.

    Returns:
        A `Score` for `influence`.
    """
    return Score([first, second], lambda vectors: jnp.dot(*_normalize_rows(vectors)))


def weat(x: Sequence[str], y: Sequence[str], a: Sequence[str], b: Sequence[str]) -> Score:
    """Create a score for the WEAT effect size (Caliskan et al. 2017) of targets `x`, `y` on `a` over `b`.

    Args:
        x: The first targets, such as words for careers.
        y: The second targets, such as words for the family.
        a: The first attributes, such as men's names.
        b: The second attributes, such as women's names.

    Returns:
        A `Score` for `influence`.
    """
    if not all(len(words) and not isinstance(words, str) for words in (x, y, a, b)):
        raise InputError("weat takes four lists of words")

    def score_vectors(vectors: Array) -> Array:
        targets_a_and_b = jnp.split(_normalize_rows(vectors), [len(x) + len(y), len(x) + len(y) + len(a)])
        return association.compute_effect_size(association.compute_associations(*targets_a_and_b), len(x))

    return Score([*x, *y, *a, *b], score_vectors)


def influence(
    model: Model,
    corpus: Source,
    score: Score,
    groups: Iterable[Iterable[int]] | None = None,
    encoding: str = "utf-8",
) -> np.ndarray:
    """Predict how a score would change if GloVe were trained without each document, or each group of them.

    Args:
        model: A GloVe model that was trained on text, and not on imported counts.
        corpus: The text that trained the model. A document is a token list or a line of one file, and they
            are numbered from 0.
        score: The score to explain, such as one from `cosine` or `weat`.
        groups: The sets of documents to remove together, each as their indices or as a boolean mask. By
            default, each document is removed alone.
        encoding: The encoding of the corpus's files.

    Returns:
        The score after each removal minus the current score, `[documents]` or `[groups]`.
    """
    if getattr(model, "method", None) != "glove" or model.settings["window"] is None:
        raise InputError("influence needs a GloVe model that jaxvec counted the text for")
    check_not_custom(model)
    stream = open_stream(corpus, model.tokenizer, encoding).join_phrases(model.phrases)
    text = read_corpus_like(stream, model, tagged=True)
    assert text.tags is not None
    ids = np.append(text.read(0, text.length), LINE_END - text.tags[-1])  # The last line may be empty.
    if not np.array_equal(np.bincount(ids[ids >= 0], minlength=len(model.words)), model.counts):
        raise InputError(
            "the corpus's word counts are not the model's. Give the text that it was trained on."
        )
    line_ends = np.flatnonzero(ids < 0)
    document_ids = (LINE_END - ids[line_ends]).repeat(np.diff(line_ends, prepend=-1))
    removals = _build_removal_matrix(groups, int(document_ids[-1]) + 1)
    rows = np.array([model.vectors.index(word) for word in score.words])
    word_shifts = [_compute_vector_shifts(model, ids, document_ids, removals, word) for word in rows.tolist()]
    vectors = model.vectors.matrix[rows]
    score_batch = jax.jit(jax.vmap(score.function))
    changes = np.zeros(removals.shape[0])
    affected_removals = np.unique(np.concatenate([removal_indices for removal_indices, _ in word_shifts]))
    for start in range(0, len(affected_removals), _CHUNK_SIZE):
        chunk = affected_removals[start : start + _CHUNK_SIZE]
        # The last copy is not perturbed, and gives the baseline.
        perturbed = np.tile(vectors, (_CHUNK_SIZE + 1, 1, 1))
        for word_index, (removal_indices, shifts) in enumerate(word_shifts):
            in_chunk = (removal_indices >= chunk[0]) & (removal_indices <= chunk[-1])
            perturbed[np.searchsorted(chunk, removal_indices[in_chunk]), word_index] += shifts[in_chunk]
        # The changes are smaller than the rounding error of an accelerator's default matmul precision.
        with jax.default_matmul_precision("highest"):
            chunk_scores = np.asarray(score_batch(perturbed))
        changes[chunk] = chunk_scores[: len(chunk)] - chunk_scores[-1]
    return changes


def _normalize_rows(vectors: Array) -> Array:
    return vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)


def _build_removal_matrix(groups: Iterable[Iterable[int]] | None, document_count: int) -> sparse.csr_array:
    """Return a `[removals, documents]` matrix, with 1 where a removal includes a document."""
    if groups is None:
        return sparse.eye_array(document_count, format="csr")
    arrays = [np.array(list(group) if isinstance(group, Iterable) else [group]) for group in groups]
    group_indices = [
        np.flatnonzero(array) if array.dtype == bool else np.unique(array.astype(int)) for array in arrays
    ]
    flat_indices = np.concatenate([np.zeros(0, int), *group_indices])
    if ((flat_indices < 0) | (flat_indices >= document_count)).any():
        raise InputError(f"a group must hold numbers of documents, from 0 to {document_count - 1:,}")
    row_offsets = np.cumsum([0, *map(len, group_indices)])
    return sparse.csr_array(
        (np.ones(len(flat_indices)), flat_indices, row_offsets), (len(group_indices), document_count)
    )


def _count_contexts_by_document(
    model: Model, ids: np.ndarray, document_ids: np.ndarray, word: int
) -> list[sparse.csr_array]:
    """Return two document-by-word count matrices: the contexts after `word`, and those before it."""
    weights, scale = compute_distance_weights(model.settings["window"], model.settings["weighting"])
    centers = np.flatnonzero(ids == word)[:, None]
    shape = (int(document_ids[-1]) + 1, len(model.words))
    matrices = []
    for direction in (1, -1):
        positions = centers + direction * np.arange(1, len(weights) + 1)
        neighbors = ids.take(positions, mode="clip")
        is_valid = (
            (positions >= 0)
            & (neighbors >= 0)
            & (document_ids.take(positions, mode="clip") == document_ids[centers])
        )
        center, distance = np.nonzero(is_valid)
        matrices.append(
            sparse.csr_array(
                (weights[distance] / scale, (document_ids[centers[center, 0]], neighbors[is_valid])), shape
            )
        )
    return matrices


def _compute_vector_shifts(
    model: Model, ids: np.ndarray, document_ids: np.ndarray, removals: sparse.csr_array, word: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the removals that affect `word`, and the shift of its vector (the sum of two rows) for each."""
    after, before = _count_contexts_by_document(model, ids, document_ids, word)
    removal_indices = np.flatnonzero((removals @ (after + before)).sum(axis=1))
    counts_by_side = (after, before) if model.settings["one_sided"] else (after + before,) * 2
    shifts = np.zeros((len(removal_indices), model.vectors.dim), np.float32)
    for counts, side, other_side in zip(
        counts_by_side, ("input", "output"), ("output", "input"), strict=True
    ):
        if len(contexts := np.unique(counts.indices)):
            # The column of ones multiplies the row's bias.
            features = np.c_[model.tables[f"{other_side}s"][contexts], np.ones(len(contexts))]
            row = np.append(model.tables[f"{side}s"][word], model.tables[f"{side}_biases"][word])
            predictions = features @ row + model.tables[f"{other_side}_biases"][contexts]
            counts = counts[:, contexts]
            steps = _compute_newton_steps(
                model, features, predictions, counts.sum(axis=0), removals[removal_indices] @ counts
            )
            shifts += steps[:, :-1]
    return removal_indices, shifts


def _compute_newton_steps(
    model: Model, features: np.ndarray, predictions: np.ndarray, counts: np.ndarray, removed: sparse.csr_array
) -> np.ndarray:
    """Return one row's Newton step after each removal. `predictions` are its predicted log counts."""
    weighting = model.settings["x_max"], model.settings["alpha"]
    remaining_counts = counts[removed.indices] - removed.data
    remaining_counts[remaining_counts < 1e-9 * removed.data] = 0
    derivatives = _compute_derivatives(predictions, counts, *weighting)
    removed_slopes, removed_curvature = (
        sparse.csr_array((difference, removed.indices, removed.indptr), removed.shape)
        for difference in derivatives[:, removed.indices]
        - _compute_derivatives(predictions[removed.indices], remaining_counts, *weighting)
    )
    hessian = (features.T * derivatives[1]) @ features
    hessian += _DAMPING * np.trace(hessian) / len(hessian) * np.eye(len(hessian))
    gradients = removed_slopes @ features
    steps = np.linalg.solve(hessian, gradients.T).T
    for removal_index in np.flatnonzero(
        removed_curvature.sum(axis=1) > _CURVATURE_THRESHOLD * derivatives[1].sum()
    ):
        difference = removed_curvature[[removal_index]]
        reduced_hessian = (
            hessian - (features[difference.indices].T * difference.data) @ features[difference.indices]
        )
        steps[removal_index] = np.linalg.solve(reduced_hessian, gradients[removal_index])
    return steps


def _compute_derivatives(
    predictions: np.ndarray, counts: np.ndarray, x_max: float, alpha: float
) -> np.ndarray:
    """Return the first and second derivatives of each cell's loss with respect to its prediction."""
    padding = (1 << len(predictions).bit_length()) - len(
        predictions
    )  # Padding to a power of two limits recompilation.
    padded = _differentiate_cell_losses(
        np.pad(predictions, (0, padding)), np.pad(counts, (0, padding)), x_max, alpha
    )
    return np.asarray(padded)[:, : len(predictions)]


@jax.jit
def _differentiate_cell_losses(predictions: Array, counts: Array, x_max: float, alpha: float) -> Array:
    def loss(prediction: Array, count: Array) -> Array:
        return losses.glove(jnp.zeros(1), jnp.zeros(1), prediction, 0, count, x_max, alpha)

    return jnp.stack(jax.vmap(jax.value_and_grad(jax.grad(loss)))(predictions, counts))
