from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beartype import beartype
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxtyping import jaxtyped
from numpy.testing import assert_allclose

from jaxvec import gradients, losses
from jaxvec.text.huffman import huffman_paths

seeds = st.integers(0, 2**32 - 1)
few_examples = settings(max_examples=6)  # Each new shape is compiled.


@pytest.fixture(autouse=True, scope="module")
def enable_float64():
    with jax.enable_x64(True):
        yield


def log_sigmoid(x):
    return -np.logaddexp(0, -x)


def assert_gradients_agree(loss, gradient, *args):
    closed_form = jax.jit(gradient)(*args)
    autodiff = jax.jit(jax.grad(loss, range(len(closed_form))))(*args)
    for expected, actual, arg in zip(autodiff, closed_form, args, strict=False):
        assert actual.shape == np.shape(arg)
        assert_allclose(expected, actual, atol=1e-11, equal_nan=False)


NEGATIVES = np.array([[3, 2, 2, 4, 1, 3, 1, 3, 1, 1], [2, 4, 0, 0, 0, 0, 4, 4, 2, 4]])


@pytest.mark.parametrize(
    ("name", "targets", "loss", "d_center", "d_first_output"),
    [
        (
            "softmax",
            np.array([0, 1, 4, 3, 1, 2]),
            11.16610900153398,
            [-1.26947339, -1.36873189, 2.45158957],
            [-0.41045956, 0.18834851, 1.43272264],
        ),
        (
            "negative_sampling_by_id",
            (np.array([0, 1]), NEGATIVES),
            16.15119285363322,
            [-4.54650789, -1.85942252, 0.76397441],
            [-0.69148188, 0.31730185, 2.41364029],
        ),
    ],
)
def test_skipgram_matches_published_cs224n_values(name, targets, loss, d_center, d_first_output):
    vectors = np.random.RandomState(9265).randn(10, 3)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    args = vectors[:5], vectors[5:], 2, targets
    value, autodiff = jax.value_and_grad(partial(losses.skipgram, getattr(losses, name)), (0, 1))(*args)
    assert value == pytest.approx(loss, abs=1e-12)
    for d_inputs, d_outputs in (autodiff, gradients.skipgram(getattr(gradients, name), *args)):
        assert_allclose(d_inputs[2], d_center, atol=1e-8)
        assert_allclose(d_outputs[0], d_first_output, atol=1e-8)
        assert not np.delete(d_inputs, 2, axis=0).any()


@few_examples
@given(seeds, st.integers(1, 5), st.integers(1, 6))
def test_objectives_match_formulas_and_closed_forms(seed, dim, size):
    rng = np.random.default_rng(seed)
    hidden, output_vector, rows = rng.normal(size=dim), rng.normal(size=dim), rng.normal(size=(size, dim))
    signs, (positive_weights, negative_weights), logits = (
        rng.integers(-1, 2, size),
        rng.random((2, size)),
        rows @ hidden,
    )
    for name, args, expected in [
        ("softmax", (rows, size - 1), -np.log(np.exp(logits[-1]) / np.exp(logits).sum())),
        (
            "negative_sampling",
            (output_vector, rows),
            -log_sigmoid(output_vector @ hidden) - log_sigmoid(-logits).sum(),
        ),
        ("hierarchical_softmax", (rows, signs), -log_sigmoid(signs * logits)[signs != 0].sum()),
        (
            "logistic",
            (rows, positive_weights, negative_weights),
            -positive_weights @ log_sigmoid(logits) - negative_weights @ log_sigmoid(-logits),
        ),
        (
            "glove",
            (output_vector, 0.5, -1.0, 20.0),
            0.2**0.75 * (hidden @ output_vector - 0.5 - np.log(20)) ** 2,
        ),
        (
            "glove",
            (output_vector, 0.5, -1.0, 20.0, 10.0, 0.5),
            (hidden @ output_vector - 0.5 - np.log(20)) ** 2,
        ),
    ]:
        loss, gradient = (jaxtyped(typechecker=beartype)(getattr(m, name)) for m in (losses, gradients))
        assert jax.jit(loss)(hidden, *args) == pytest.approx(expected, abs=1e-12)
        assert_gradients_agree(loss, gradient, hidden, *args)


@pytest.mark.parametrize("name", ["softmax", "negative_sampling_by_id", "hierarchical_softmax_by_id"])
@given(seed=seeds)
def test_architecture_gradients_match_autodiff_with_duplicates_and_padding(name, seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.normal(size=(2, 3, 4))
    words = rng.integers(3, size=5)  # Five samples from three ids always contain duplicates.
    targets = {
        "softmax": words,
        "negative_sampling_by_id": (words, rng.integers(3, size=(5, 4))),
        "hierarchical_softmax_by_id": (rng.integers(3, size=(5, 4)), rng.integers(-1, 2, (5, 4))),
    }[name]
    first_target, weights = jax.tree.map(lambda leaf: leaf[0], targets), rng.integers(2, size=5)
    for architecture, args in [("skipgram", (1, targets)), ("cbow", (words, first_target, weights))]:
        loss, gradient = build_gradient_functions(architecture, name)
        for expected, actual in zip(
            loss(inputs, outputs, *args), gradient(inputs, outputs, *args), strict=True
        ):
            assert_allclose(expected, actual, atol=1e-11, equal_nan=False)


@cache
def build_gradient_functions(architecture, name):
    loss, gradient = (partial(getattr(m, architecture), getattr(m, name)) for m in (losses, gradients))
    return jax.jit(jax.grad(loss, (0, 1))), jax.jit(gradient)


def test_cbow_scores_mean_and_ignores_padding():
    inputs, outputs = np.random.default_rng(0).normal(size=(2, 4, 3))
    expected = losses.softmax(inputs[[0, 2, 2]].mean(axis=0), outputs, 1)
    assert losses.cbow(losses.softmax, inputs, outputs, np.array([0, 2, 2]), 1) == pytest.approx(expected)
    padded = np.array([0, 2, 2, -1]), 1, np.array([1, 1, 1, 0])
    assert losses.cbow(losses.softmax, inputs, outputs, *padded) == pytest.approx(expected)


def test_hierarchical_softmax_probabilities_sum_to_one():
    rng = np.random.default_rng(0)
    paths = huffman_paths(rng.integers(1, 1000, 30))
    per_word_loss = jax.vmap(losses.hierarchical_softmax_by_id, in_axes=(None, None, 0))
    word_losses = per_word_loss(rng.normal(size=4), rng.normal(size=(29, 4)), paths)
    assert np.exp(-word_losses).sum() == pytest.approx(1)


@pytest.mark.parametrize("logit", [-1e30, -1e4, -90.0, 0.0, 90.0, 1e4, 1e30])
def test_losses_are_finite_for_extreme_float32_logits(logit):
    hidden, rows = jnp.array([logit], jnp.float32), jnp.array([[1], [-1]], jnp.float32)
    for name, args, expected in [
        ("softmax", (rows, 0), np.logaddexp(0, -2 * logit)),
        ("negative_sampling", (rows[0], rows[1:]), -2 * log_sigmoid(logit)),
        ("hierarchical_softmax", (rows, jnp.array([-1, 0])), -log_sigmoid(-logit)),
    ]:
        value, derivative = jax.value_and_grad(getattr(losses, name))(hidden, *args)
        assert value == pytest.approx(expected, rel=1e-6, abs=1e-6)
        assert_allclose(derivative, getattr(gradients, name)(hidden, *args)[0], atol=1e-6, equal_nan=False)


def test_negative_sampling_hessian_is_correct_at_zero():
    curvature = jax.hessian(losses.negative_sampling)(jnp.zeros(1), jnp.ones(1), jnp.ones((2, 1)))
    assert curvature.item() == pytest.approx(3 / 4)


def test_glove_loss_and_gradients_are_zero_at_count_zero():
    args = jnp.ones(3), jnp.ones(3), 0.5, 0.5, 0.0, 100.0, 0.75
    value, derivatives = jax.value_and_grad(losses.glove, range(7))(*args)
    assert value == 0
    assert all((derivative == 0).all() for derivative in [*derivatives, *gradients.glove(*args)])


@pytest.mark.parametrize("target", [-1, 3])
def test_losses_and_gradients_return_nan_for_out_of_range_id(target):
    hidden, table, ids = jnp.ones(2), jnp.ones((3, 2)), np.array([0, target])
    for module in losses, gradients:
        results = [
            module.softmax(hidden, table, target),
            module.negative_sampling_by_id(hidden, table, (0, ids)),
            module.hierarchical_softmax_by_id(hidden, table, (ids, np.ones(2))),
            module.skipgram(module.softmax, table, table, target, ids[:1]),
            module.cbow(module.softmax, table, table, ids, 0),
        ]
        assert all(any(np.isnan(leaf).any() for leaf in jax.tree.leaves(result)) for result in results)


@pytest.mark.parametrize("word", [-1, 3])
@pytest.mark.parametrize("name", ["doc2vec", "nnlm", "hlbl", "rnn"])
def test_closed_forms_return_nan_for_out_of_range_word_unless_masked(name, word):
    shapes = {"inputs": (3, 2), "documents": (1, 2), "outputs": (3, 2 if name == "doc2vec" else 3)}
    shapes |= {"layer": (4, 2), "layer_biases": (2,), "positions": (2, 2), "recurrence": (2, 2)}
    tables, targets = (
        {table: jnp.ones(shape) for table, shape in shapes.items()},
        (0, 0) if name == "doc2vec" else (0,),
    )
    gradient = partial(getattr(gradients, name), gradients.softmax, tables, jnp.array([word, 0]))
    assert np.isnan(gradient(jnp.ones(2), *targets)["outputs"]).all()
    assert np.isfinite(gradient(jnp.arange(2.0), *targets)["outputs"]).all()
