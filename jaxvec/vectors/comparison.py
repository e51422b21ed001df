"""Compare the spaces of two or more models."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from jaxvec.core.errors import InputError, check_count
from jaxvec.vectors.similarity import normalize_rows
from jaxvec.vectors.word_vectors import Neighbors, WordVectors, check_vectors


def align(source: WordVectors, target: WordVectors, anchors: Iterable[str] | None = None) -> WordVectors:
    """Rotate one set of vectors onto another by orthogonal Procrustes, so that the two can be compared.

    Cosines within `source` do not change, unless `target` has fewer dimensions and it is projected onto them.

    Args:
        source: The vectors to rotate.
        target: The vectors whose space to rotate them into.
        anchors: The words whose unit vectors the rotation is fitted to. The default is all the words in
            both vocabularies. Their number must be at least `max(source.dim, target.dim)`.

    Returns:
        All the words of `source`, with vectors in the space of `target`.
    """
    words = _find_shared_words([source, target]) if anchors is None else list(anchors)
    if len(words) < (dim := max(source.dim, target.dim)):
        raise InputError(f"{len(words)} shared words cannot determine a rotation in {dim} dimensions")
    source_rows = normalize_rows(source[words]).astype(np.float64)
    target_rows = normalize_rows(target[words]).astype(np.float64)
    left_vectors, _, right_vectors = np.linalg.svd(source_rows.T @ target_rows, full_matrices=False)
    return transform_vectors(source, left_vectors @ right_vectors)


def transform_vectors(vectors: WordVectors, matrix: np.ndarray) -> WordVectors:
    """Multiply the vectors, and those of their subwords, by a matrix `[dim, new_dim]`."""
    matrix = matrix.astype(np.float32)
    subwords = vectors.subwords and vectors.subwords._replace(table=vectors.subwords.table @ matrix)
    options = vectors.tokenizer, vectors.phrases, subwords, vectors.weighted, vectors.pooling
    return WordVectors(vectors.words, vectors.matrix @ matrix, *options)


def moved(before: WordVectors, after: WordVectors, top_words: int = 10_000) -> Neighbors:
    """Rank words by how far their vectors moved between two models, after aligning the models.

    Even frequent words differ slightly between runs. `changes` tests distances for significance.

    Args:
        before: The earlier vectors.
        after: The later vectors.
        top_words: Rank only this many of the shared words, the first in the order of `before`. Rare words
            should be excluded, because their vectors have high variance between runs.

    Returns:
        Pairs of a word and the cosine distance between its two vectors, in descending order.
    """
    check_count("top_words", top_words)
    words = _find_shared_words([before, after])[: max(top_words, 10 * max(before.dim, after.dim))]
    distances = 1 - np.einsum(
        "nd,nd->n", normalize_rows(align(before, after, words)[words]), normalize_rows(after[words])
    )
    return [
        (before.label(before.index(words[row])), float(distances[row]))
        for row in np.argsort(-distances[:top_words], kind="stable")
    ]


def stability(runs: Sequence[WordVectors], topn: int = 10) -> dict[str, float]:
    """Measure the overlap of each word's nearest neighbors between training runs.

    Args:
        runs: The vectors of two or more runs. Only the words present in every run are compared.
        topn: The number of neighbors to compare.

    Returns:
        For each word, the fraction of its neighbors that two runs share, averaged over pairs of runs.
    """
    if len(runs) < 2:
        raise InputError("stability needs the vectors of two runs or more")
    words = _find_shared_words(runs)
    neighbors_by_run = [WordVectors(words, run[words]).most_similar_each(words, topn) for run in runs]
    return {
        runs[0].label(runs[0].index(word)): float(
            np.mean(
                [
                    len(a.keys() & b.keys()) / max(len(a), 1)
                    for a, b in combinations(map(dict, neighbor_lists), 2)
                ]
            )
        )
        for word, *neighbor_lists in zip(words, *neighbors_by_run, strict=True)
    }


def _find_shared_words(spaces: Sequence[WordVectors]) -> list[str]:
    """Return the words present in all `spaces`, in the order of `spaces[0]`."""
    for space in spaces:
        check_vectors(space)
        if not np.isfinite(space.matrix).all():
            raise InputError("some of the vectors contain NaN or infinity. Exclude any run that diverged.")
    shared_words = set.intersection(*(set(space.words) for space in spaces))
    if len(shared_words) < 2:
        raise InputError("the vectors have fewer than two words in common")
    return [word for word in spaces[0].words if word in shared_words]
