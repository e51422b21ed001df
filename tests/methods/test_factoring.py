"""Each count-based method, compared with a worked example of its definition."""

from functools import partial
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist

import jaxvec
from jaxvec import COALS, HAL, LSA, PPMI, Hellinger
from jaxvec.core.progress import Progress
from jaxvec.counts.factoring import compute_truncated_svd
from jaxvec.settings.fields import apply_static_defaults

train = partial(jaxvec.train, quiet=True)


def apply_weighting(method, matrix):
    settings = [] if method.name == "lsa" else [apply_static_defaults(method)]
    weigh = import_module(f"jaxvec.methods.{method.name}").weight_counts
    return weigh(*settings, sparse.csr_array(np.array(matrix, np.float32))).toarray()


def test_ppmi_matches_jurafsky_and_martin_table():
    counts = [[2, 8, 9, 442, 25], [0, 0, 1, 60, 19], [1670, 1683, 85, 5, 4], [3325, 3982, 378, 5, 13]]
    bits = [[0, 0, 0, 4.38, 3.30], [0, 0, 0, 4.10, 5.51], [0.18, 0.01, 0, 0, 0], [0.02, 0.09, 0.28, 0, 0]]
    assert_allclose(apply_weighting(PPMI(smoothing=1), counts) / np.log(2), bits, atol=0.006)


def test_ppmi_applies_smoothing_and_shift():
    # The contexts' counts, 16 and 1, become 8 and 1.
    assert_allclose(
        apply_weighting(PPMI(shift=2), [[15, 0], [1, 1]]), [[0, 0], [0, np.log(0.5 * 9 / 2)]], rtol=1e-6
    )


def test_coals_matches_published_woodchuck_table():
    text = (
        "how much wood would a woodchuck chuck , if a woodchuck could chuck wood ? "
        "as much wood as a woodchuck would , if a woodchuck could chuck wood ."
    )
    counts = jaxvec.cooccur([text.split()], COALS(min_count=1), quiet=True)
    order = [
        counts.words.index(word)
        for word in [
            "a",
            "as",
            "chuck",
            "could",
            "how",
            "if",
            "much",
            "wood",
            "woodchuck",
            "would",
            ",",
            ".",
            "?",
        ]
    ]
    matrix = counts.to_matrix().toarray()[np.ix_(order, order)]
    assert matrix[0].tolist() == [0, 5, 9, 6, 1, 10, 4, 8, 18, 9, 10, 0, 0]
    expected = [0, 0, 0.120, 0.093, 0, 0.291, 0, 0, 0.310, 0.262, 0.291, 0, 0]
    assert_allclose(apply_weighting(COALS(), matrix)[0], expected, atol=6e-4)
    assert apply_weighting(COALS(columns=3), matrix).shape == (13, 3)


def test_hal_matches_published_horse_table_distances():
    words = ["barn", "fell", "horse", "past", "raced", "the"]
    left_context_counts = np.array(
        [
            [0, 0, 2, 4, 3, 6],
            [5, 0, 1, 3, 2, 4],
            [0, 0, 0, 0, 0, 5],
            [0, 0, 4, 0, 5, 3],
            [0, 0, 5, 0, 0, 4],
            [0, 0, 3, 5, 4, 2],
        ]
    )
    concatenated = np.hstack([left_context_counts, left_context_counts.T])
    concatenated = concatenated[:, np.argsort(-concatenated.var(axis=0))[:8]]
    model = train(
        [["the", "horse", "raced", "past", "the", "barn", "fell"]],
        HAL(window=5, min_count=1, dim=8, columns=8),
    )
    expected = pdist(concatenated / np.linalg.norm(concatenated, axis=1, keepdims=True))
    assert_allclose(pdist([model.vectors[word] for word in words]), expected, atol=1e-4)


def test_hellinger_preserves_distances_and_centers_vectors():
    counts = np.array([[1, 0, 3], [4, 4, 1], [0, 9, 0]])
    vectors = train(jaxvec.counts_from_matrix(counts, "abc"), Hellinger(dim=2, power=1)).vectors.matrix
    roots = [[1 / 2, 0, 3**0.5 / 2], [2 / 3, 2 / 3, 1 / 3], [0, 1, 0]]
    assert_allclose(pdist(vectors), pdist(roots), atol=1e-5)
    assert_allclose(vectors.mean(axis=0), 0, atol=1e-6)


def test_lsa_applies_log_entropy_weighting():
    log = np.log
    expected = [[0, 0, 0, 0], [log(4), 0, 0, 0], [log(3) / 2, log(3) / 2, 0, 0]]
    assert_allclose(apply_weighting(LSA(), [[1, 1, 1, 1], [3, 0, 0, 0], [2, 2, 0, 0]]), expected, atol=1e-6)


def test_reduction_matches_deerwester_singular_values():
    rows = "100100000 101000000 110000000 011010000 011200000 010010000 010010000 001100000 010000001"
    matrix = np.array([list(row) for row in f"{rows} 000001110 000000111 000000011".split()], np.float32)
    tables = compute_truncated_svd(sparse.csr_array(matrix), 11, 1, 0, Progress(quiet=True))
    expected = [3.34, 2.54, 2.35, 1.64, 1.50, 1.31, 0.85, 0.56, 0.36, 0, 0]
    assert_allclose(tables["singular_values"], expected, atol=0.006)
    assert_allclose(tables["inputs"] @ tables["inputs"].T, matrix @ matrix.T, atol=1e-4)


@pytest.mark.parametrize("power", [0, 0.5])
def test_reduction_matches_truncated_svd(power):
    matrix = sparse.random_array((300, 200), density=0.1, format="csr", dtype=np.float32, rng=0)
    left, values, _ = np.linalg.svd(matrix.toarray())
    actual = compute_truncated_svd(matrix, 5, power, 0, Progress(quiet=True))["inputs"]
    assert_allclose(abs(actual), abs(left[:, :5]) * values[:5] ** power, atol=1e-3)


@pytest.mark.parametrize("method", [PPMI, LSA, HAL, COALS, Hellinger])
def test_count_methods_learn_topics_and_accept_small_corpus(method, topics, separation):
    assert separation(train(topics, method(dim=2, power=1)).vectors) == 1
    small_corpus = [["a", "b", "c", "a"], ["c", "d"], ["e"]]
    first, second = (train(small_corpus, method(min_count=1)).vectors.matrix for _ in range(2))
    assert first.shape == (5, 100)
    assert first[:, 0].any()
    assert not first[:, 5:].any()
    assert (first == second).all()


def test_lsa_requires_distinct_documents(topics):
    line = [word for line in topics for word in line]
    with pytest.raises(jaxvec.InputError, match="--document-length"):
        train([line], LSA())
    with pytest.raises(jaxvec.InputError, match="told apart"):
        train([["a", "b"]] * 5, LSA())
    assert (
        train([line], LSA(document_length=12)).vectors.matrix == train(topics, LSA()).vectors.matrix
    ).all()
