"""The tiles' pairs and negatives equal word2vec's in expectation."""

from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxvec import CBOW, SkipGram
from jaxvec.functional import PADDING, build, gather
from jaxvec.prediction.contexts import estimate_mean_pair_count
from jaxvec.prediction.tiles import TileSampler, TileShape
from jaxvec.text.runs import LINE_END

WINDOW, NEGATIVES = 3, 2


def create_block(lines):
    return np.concatenate([[*line, LINE_END] for line in lines]).astype(np.int32)


def create_sampler(block, whole_windows, keep_probabilities, kind="random"):
    return TileSampler(
        np.array(keep_probabilities, np.float32), None, TileShape(8, WINDOW * whole_windows, WINDOW, kind), 4
    )


def map_steps(sampler, block, key, function=lambda tiles: (tiles.centers, tiles.words, tiles.weights)):
    """Return `function(batch)` for each of `sampler.max_steps` steps, and the sampled step count."""
    samples, step_count = sampler.sample_block(jnp.asarray(block), key, False)
    step_indices = jnp.arange(sampler.max_steps(len(block)))
    return jax.lax.map(lambda step: function(sampler.batch(samples, step)), step_indices), step_count


def create_step_loss(task, tables):
    return lambda batch: task.loss(gather(tables, task.ids(batch)), batch)


@pytest.mark.parametrize("method", [SkipGram, CBOW])
def test_path_slot_overflow_preserves_loss_and_predictions(method, topics):
    task = build(topics[:9], method(objective="hierarchical", dim=3, min_count=1, batch_size=32))
    block, key = task.data.read(0, task.data.length), jax.random.key(0)
    tables = dict(zip(["inputs", "outputs"], jax.random.normal(key, (2, 34, 3)), strict=True))

    def compute_totals(slots):
        evaluate_steps = jax.jit(
            lambda sampler: map_steps(
                sampler, block, key, lambda b: (create_step_loss(task, tables)(b), task.predictions(b))
            )
        )
        step_values, step_count = evaluate_steps(replace(task.sampler, slots=slots))
        return step_count, [values[:step_count].sum() for values in step_values]

    (baseline_step_count, expected), (overflow_step_count, actual) = (
        compute_totals(2 * task.sampler.slots),
        compute_totals(task.sampler.slots // 4),
    )
    assert overflow_step_count > 2 * baseline_step_count
    assert_allclose(actual, expected, rtol=1e-5)


def estimate_pair_weights(lines, whole_windows, keep_probabilities, sample_count, kind="random"):
    block = create_block(lines)
    sampler = create_sampler(block, whole_windows, keep_probabilities, kind)
    keys = jax.random.split(jax.random.key(0), sample_count)
    centers, contexts, weights = jax.jit(jax.vmap(lambda key: map_steps(sampler, block, key)[0]))(keys)
    centers, contexts = np.broadcast_arrays(
        np.asarray(centers)[..., None], np.asarray(contexts)[..., None, :]
    )
    used, totals = np.asarray(weights) > 0, np.zeros((len(keep_probabilities), len(keep_probabilities)))
    np.add.at(totals, (centers[used], contexts[used]), np.asarray(weights)[used])
    return totals / sample_count


@pytest.mark.parametrize("whole_windows", [False, True])
def test_expected_weights_match_word2vec_and_stop_at_line_ends(whole_windows):
    lines = np.split(np.arange(30), [2, 4, 5, 24])
    expected = np.zeros((30, 30))
    for line in lines:
        for radius in range(1, WINDOW + 1):
            for position, center in enumerate(line):
                for context in line[max(0, position - radius) : position + radius + 1]:
                    expected[center, context] += (center != context) / WINDOW
    weights = estimate_pair_weights(lines, whole_windows, np.ones(30), 8000)
    assert ((weights > 0) == (expected > 0)).all()
    assert_allclose(weights, expected, atol=0.025)


@pytest.mark.parametrize("whole_windows", [False, True])
def test_fixed_and_whole_windows_weight_pairs_uniformly(whole_windows):
    lines, positions = [np.arange(4), np.arange(4, 10)], np.arange(10)
    is_same_line = ((positions[:, None] < 4) == (positions < 4)) & (positions[:, None] != positions)
    fixed, whole = (
        estimate_pair_weights(lines, whole_windows, np.ones(10), 8000, kind) for kind in ("fixed", "whole")
    )
    assert_allclose(fixed, is_same_line * (np.abs(positions[:, None] - positions) <= WINDOW), atol=0.03)
    assert_allclose(
        whole, is_same_line * np.where(positions < 4, 1, 12 / 15), atol=0.03
    )  # 12 of 15 pairs are within the window.


def test_windows_skip_subsampled_words():
    weights = estimate_pair_weights([[0, 1, 1, 1, 1, 1, 2]], True, [1, 0, 0.25], 4000)
    assert_allclose(weights, [[0, 0, 0.25], [0, 0, 0], [0.25, 0, 0]], atol=0.025)


@pytest.mark.parametrize("seed", range(3))
def test_sampler_uses_each_word_as_center_once(seed):
    block = create_block([np.arange(100)])
    tiles, steps = map_steps(create_sampler(block, False, np.ones(100)), block, jax.random.key(seed))
    centers = [word for word in tiles[0][:steps].ravel().tolist() if word != PADDING]
    assert Counter(centers) == Counter(range(100))
    assert centers != sorted(centers)


@pytest.mark.parametrize(
    ("settings", "negatives"),
    [({}, 16), ({"window": 10}, 32), ({"window_kind": "fixed"}, 32), ({"window": 30}, 64)],
)
def test_shared_negative_count_grows_with_window(settings, negatives, topics):
    assert build(topics, SkipGram(**settings)).sampler.shared == negatives


@pytest.mark.parametrize("exponent", [0.75, -0.5])
def test_expected_loss_and_gradient_match_reference_for_all_words(exponent):
    rng, vocabulary_size = np.random.default_rng(0), 40
    # The lines are sorted by topic, so a block's word frequencies differ from the noise distribution.
    lines = [
        rng.choice(vocabulary_size, 11, p=rng.dirichlet(4 / np.arange(1, vocabulary_size + 1) ** 1.5))
        for _ in range(100)
    ]
    settings = {"window": WINDOW, "negatives": NEGATIVES, "noise_exponent": exponent, "batch_size": 64}
    lines = [*sorted(lines, key=np.median), np.arange(vocabulary_size)]
    task = build(lines, SkipGram(subsample=0, min_count=1, **settings))
    lines = [[task.words.index(str(item)) for item in line] for line in lines]
    block, counts = create_block(lines), task.data.vocabulary.counts
    assert counts.min() == 1 and counts.max() > 300
    tables = {
        name: rng.normal(0.5, 0.3, (vocabulary_size, 3)).astype(np.float32) for name in ("inputs", "outputs")
    }
    pairs, noise = np.zeros((vocabulary_size, vocabulary_size)), counts**exponent / np.sum(counts**exponent)
    for line in lines:
        for first, second in np.ndindex(len(line), len(line)):
            pairs[line[first], line[second]] += (
                max(WINDOW + 1 - abs(first - second), 0) * (first != second) / WINDOW
            )

    def compute_reference_loss(tables):
        scores, negative_weights = (
            tables["inputs"] @ tables["outputs"].T,
            NEGATIVES * np.outer(pairs.sum(axis=1), noise),
        )
        return -jnp.sum(pairs * jax.nn.log_sigmoid(scores) + negative_weights * jax.nn.log_sigmoid(-scores))

    def compute_sampled_loss(tables):
        keys = jax.random.split(jax.random.key(0), 2000)
        return jax.vmap(
            lambda key: map_steps(task.sampler, block, key, create_step_loss(task, tables))[0].sum()
        )(keys).mean()

    (loss, gradients), (expected_loss, expected) = (
        jax.jit(jax.value_and_grad(f))(tables) for f in (compute_sampled_loss, compute_reference_loss)
    )
    assert float(loss) == pytest.approx(float(expected_loss), rel=0.005)
    for name in tables:
        errors, norms = (
            np.linalg.norm(rows, axis=1) for rows in (gradients[name] - expected[name], expected[name])
        )
        assert np.max(errors / norms) < 0.1


@pytest.mark.parametrize("kind", ["random", "fixed", "whole"])
def test_mean_pair_count_matches_sampler(kind):
    lines = np.split(np.arange(30), [2, 4, 5, 24])
    sampled_mean = (
        estimate_pair_weights(lines, True, np.ones(30), 2000, kind).sum() / 29
    )  # One word has no context.
    assert estimate_mean_pair_count(np.bincount(list(map(len, lines))), 1.0, WINDOW, kind) == pytest.approx(
        sampled_mean, rel=0.01
    )
