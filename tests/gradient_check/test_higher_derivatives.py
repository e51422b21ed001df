"""`check_jacobian` and `check_hessian`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxvec
from jaxvec import gradients, losses

RNG = np.random.default_rng(0)
VECTOR, MATRIX = RNG.normal(size=3), RNG.normal(size=(4, 3))
pytestmark = pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])


@pytest.mark.parametrize("point", [VECTOR, np.zeros(3)], ids=["generic", "zeros"])
@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        (lambda p: np.diag(p) - np.outer(p, p), None),
        (lambda p: p * (1 - p), "only the diagonal"),
        (lambda p: -np.outer(p, p), "only the diagonal is wrong"),
        (lambda p: np.diag(p - 2 * p * p) + np.outer(p, p), "off the diagonal is flipped"),
        (lambda p: np.diag(p) - np.tile(p * p, (3, 1)), "only the entries off the diagonal"),
    ],
)
def test_jacobian_of_softmax(formula, hint, point, library):
    result = jaxvec.check_jacobian(
        lambda z: library.exp(z) / library.exp(z).sum(), lambda z: formula(softmax(z)), point
    )
    assert result.ok == (hint is None)
    assert (hint or "The Jacobian agrees") in str(result)


@pytest.mark.parametrize("point", [0.0, VECTOR, MATRIX], ids=["scalar", "vector", "matrix"])
def test_elementwise_derivative_may_have_its_arguments_shape(point, library):
    def sigmoid(z):
        return 1 / (1 + library.exp(-z))

    assert jaxvec.check_jacobian(sigmoid, lambda z: expit(z) * expit(-z), point).ok
    assert not jaxvec.check_jacobian(sigmoid, lambda z: expit(z) ** 2, point).ok


@pytest.mark.parametrize("matrix", [MATRIX, MATRIX[:3]], ids=["rectangular", "square"])
def test_jacobian_in_the_other_layout_is_named(matrix, library):
    def layer(x, weights):
        return library.tanh(weights @ x)

    def derive(x, weights):
        return (1 - np.tanh(weights @ x) ** 2)[:, None] * weights

    assert jaxvec.check_jacobian(layer, derive, VECTOR, matrix).ok
    result = jaxvec.check_jacobian(layer, lambda *args: derive(*args).T, VECTOR, matrix)
    assert not result.ok and "denominator layout" in str(result)


def test_jacobian_by_a_pytree(library):
    def derive(parameters, x):
        return {"w": np.einsum("ik,j->ikj", np.eye(4), x), "b": np.ones(4)}, parameters["w"]

    parameters = {"w": MATRIX, "b": np.zeros(4)}
    assert jaxvec.check_jacobian(lambda p, x: library.dot(p["w"], x) + p["b"], derive, parameters, VECTOR).ok


def test_closed_form_hessians_pass_and_an_uncentered_one_fails(library):
    def softmax_loss(hidden, outputs, target):
        return library.log(library.exp(outputs @ hidden).sum()) - outputs[target] @ hidden

    def negative_loss(hidden, positive, negatives):
        return library.logaddexp(0, -hidden @ positive) + library.logaddexp(0, negatives @ hidden).sum()

    def derive_uncentered(hidden, outputs, target):
        return outputs.T @ (softmax(outputs @ hidden)[:, None] * outputs)

    assert jaxvec.check_hessian(softmax_loss, gradients.softmax_hessian, VECTOR, MATRIX, 1).ok
    for loss in negative_loss, losses.negative_sampling:
        assert jaxvec.check_hessian(
            loss, gradients.negative_sampling_hessian, 0 * VECTOR, MATRIX[0], MATRIX
        ).ok
    for outputs in MATRIX, 0 * MATRIX:
        assert not jaxvec.check_hessian(softmax_loss, derive_uncentered, VECTOR, outputs, 1).ok


def test_hessian_takes_diagonal_or_nested_blocks(library):
    def loss(x, y, library=library):
        return library.sum(library.sin(x) * y**2)

    nested = jax.hessian(lambda x, y: loss(x, y, jnp), argnums=(0, 1))
    assert jaxvec.check_hessian(loss, nested, VECTOR, MATRIX[0]).ok
    assert jaxvec.check_hessian(loss, lambda x, y: (-np.sin(x) * y**2, 2 * np.sin(x)), VECTOR, MATRIX[0]).ok
    result = jaxvec.check_hessian(
        loss, lambda x, y: ((nested(x, y)[0][0], 0 * nested(x, y)[0][1]),), VECTOR, MATRIX[0]
    )
    assert (result.hints, result.correct) == (("x and y: it is all zeros.",), ("x",))
    pytree_hessian = jax.hessian(lambda p: loss(p["x"], p["y"], jnp))
    assert jaxvec.check_hessian(
        lambda p: loss(p["x"], p["y"]), pytree_hessian, {"x": VECTOR, "y": MATRIX[0]}
    ).ok


def test_column_vector_takes_a_plain_matrix(library):
    assert jaxvec.check_hessian(
        lambda x: library.square(MATRIX @ x).sum(), lambda x: 2 * MATRIX.T @ MATRIX, VECTOR[:, None]
    ).ok
    assert jaxvec.check_jacobian(lambda x: library.dot(MATRIX, x), lambda x: MATRIX, VECTOR[:, None]).ok
