import heapq

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxvec.prediction.sampling import build_noise_table
from jaxvec.text.huffman import huffman_paths
from jaxvec.text.subsampling import compute_keep_probabilities

count_lists = st.lists(st.integers(1, 5) | st.integers(1, 2**40), min_size=2, max_size=40).map(np.array)


def compute_probabilities(alias_table):
    acceptance, alias = (
        np.asarray(alias_table.acceptance_probabilities, np.float64),
        np.asarray(alias_table.alias),
    )
    return (acceptance + np.bincount(alias, 1 - acceptance, len(acceptance))) / len(acceptance)


@given(count_lists, st.sampled_from([0.75, 1, 0, -0.5]))
@example(np.array([3, 3, 1, 1, 2, 2]), 1)
@example(np.array([7] * 10), 0.75)
def test_noise_distribution_is_proportional_to_power_of_counts(counts, exponent):
    weights = counts.astype(float) ** exponent
    assert_allclose(
        compute_probabilities(build_noise_table(counts, exponent)), weights / weights.sum(), rtol=1e-5
    )


def test_noise_distribution_is_exact_for_rare_words():
    counts = 10**10 // np.arange(1, 300_000)
    assert_allclose(
        compute_probabilities(build_noise_table(counts, 0.75)), counts**0.75 / sum(counts**0.75), rtol=1e-5
    )


def test_noise_samples_match_distribution():
    samples = build_noise_table(np.array([81, 16, 1]), 0.75).draw(jax.random.key(0), (100_000,))
    assert_allclose(np.bincount(samples) / 100_000, np.array([27, 8, 1]) / 36, atol=0.005)


def test_keep_probabilities_match_word2vec():
    counts = np.array([900, 99, 1]) * 2**32
    assert_allclose(compute_keep_probabilities(counts, 0.009), [0.1 + 0.01, (1 / 11) ** 0.5 + 1 / 11, 1])
    assert compute_keep_probabilities(counts, 0).tolist() == [1, 1, 1]


def test_default_subsampling_retains_all_words_of_small_vocabulary(model):
    assert compute_keep_probabilities(np.full(34, 1000), model.settings["subsample"]) == pytest.approx(1)


@given(count_lists)
def test_huffman_paths_are_an_optimal_prefix_code(counts):
    nodes, signs = huffman_paths(counts)
    heap, minimum_cost = sorted(counts.tolist()), 0
    while len(heap) > 1:
        merged_count = heapq.heappop(heap) + heapq.heappop(heap)
        minimum_cost += merged_count
        heapq.heappush(heap, merged_count)
    assert counts @ np.count_nonzero(signs, axis=1) == minimum_cost
    codes = [tuple(row[row != 0]) for row in signs]
    inner_nodes = {
        (code[:level], path[level])
        for code, path in zip(codes, nodes, strict=True)
        for level in range(len(code))
    }
    assert sorted(node for _, node in inner_nodes) == list(range(len(counts) - 1))
    assert len({prefix for prefix, _ in inner_nodes} | set(codes)) == 2 * len(counts) - 1
