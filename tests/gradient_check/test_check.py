import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxvec
from jaxvec import losses

ARGS = np.float32([0.3, -1.2]), np.float32([[1, 2], [0.5, -1], [3, 0]]), 1


def compute_softmax_gradient(hidden, outputs, target):
    error = np.exp(outputs @ hidden)
    error /= error.sum()
    error[target] -= 1
    return outputs.T @ error, np.outer(error, hidden)


def test_check_gradient_accepts_correct_numpy_gradient_with_float32_arguments():
    check = jaxvec.check_gradient(losses.softmax, compute_softmax_gradient, *ARGS)
    assert check.ok
    assert check.autodiff_vs_closed_form < 1e-14


@pytest.mark.parametrize(
    "corrupt",
    [lambda d: -d, lambda d: 1.0001 * d, lambda d: d.T, lambda d: d * np.nan, lambda d: d[None]],
    ids=["sign", "factor", "transposed", "nan", "extra axis"],
)
def test_check_gradient_rejects_incorrect_closed_form(corrupt):
    def compute_incorrect_gradient(*args):
        d_hidden, d_outputs = compute_softmax_gradient(*args)
        return d_hidden, corrupt(d_outputs)

    assert not jaxvec.check_gradient(losses.softmax, compute_incorrect_gradient, *ARGS).ok


def test_check_gradient_rejects_incorrect_gradient_of_small_loss():
    assert not jaxvec.check_gradient(lambda x: 1e-9 * (x**2).sum(), lambda x: -2e-9 * x, ARGS[0]).ok
    assert jaxvec.check_gradient(lambda x: 1e-9 * (x**2).sum(), lambda x: 2e-9 * x, ARGS[0]).ok


@pytest.mark.parametrize("library", [np, jnp])
def test_check_gradient_accepts_high_curvature_loss(library):
    assert jaxvec.check_gradient(
        lambda p: -library.log(p).sum(), lambda p: -1 / p, np.array([1e-3, 1e-4, 0.5])
    ).ok


def test_check_gradient_accepts_zero_gradient():
    assert jaxvec.check_gradient(lambda x: jnp.sum(x + 1 - x), lambda x: 0 * x, ARGS[0]).ok


def test_check_gradient_detects_autodiff_error_by_finite_differences():
    check = jaxvec.check_gradient(lambda x: (x * jax.lax.stop_gradient(x)).sum(), lambda x: x, ARGS[0])
    assert check.autodiff_vs_closed_form == 0
    assert not check.ok


def compute_numpy_loss(table, ids, hidden):
    table *= 1  # Unlike a JAX loss, a NumPy loss may mutate its arguments.
    return np.logaddexp(0, table[ids] @ hidden).sum()


def compute_numpy_gradient(table, ids, hidden, add=np.add.at):
    d_logits, d_table = 1 / (1 + np.exp(-table[ids] @ hidden)), np.zeros_like(table)
    add(d_table, ids, np.outer(d_logits, hidden))
    return d_table, None, d_logits @ table[ids]


def add_by_indexing(table, ids, rows):
    table[ids] += rows


TABLE_ARGS = np.random.default_rng(0).normal(size=(3, 3)), [2, 0, 2], [0.5, -1.0, 2.0]


def test_check_gradient_uses_finite_differences_for_numpy_loss():
    check = jaxvec.check_gradient(compute_numpy_loss, compute_numpy_gradient, *TABLE_ARGS)
    assert (check.ok, check.autodiff_vs_closed_form, check.worst, check.hints) == (True, None, None, ())


@pytest.mark.parametrize(
    ("corrupt", "hint"),
    [
        (lambda d: -d, "table: the sign is flipped"),
        (lambda d: 3 * d, "3 times the true one.*1 / C"),
        (lambda d: 4 * d, r"4 times the true one\.$"),
        (lambda d: d / 2, "0.5 times"),
        (lambda d: d.T, "transposed"),
        (lambda d: d.ravel(), r"should be \(3, 3\), and is \(9,\).*not the shape"),
        (lambda d: np.where(d == d[2, 1], np.nan, d), r"table\[2, 1\].*is nan.*NaN"),
    ],
)
def test_check_gradient_reports_common_errors(corrupt, hint):
    check = jaxvec.check_gradient(
        compute_numpy_loss, lambda *args: corrupt(compute_numpy_gradient(*args)[0]), *TABLE_ARGS
    )
    assert not check.ok
    assert re.search(hint, str(check))


def test_check_gradient_reports_a_repeated_id():
    check = jaxvec.check_gradient(
        compute_numpy_loss, lambda *args: compute_numpy_gradient(*args, add_by_indexing), *TABLE_ARGS
    )
    assert not check.ok
    assert re.search(r"row 2 .*np.add.at", str(check))


@pytest.mark.parametrize("pack", [lambda w, b: {"w": w, "b": b}, lambda w, b: (w, b), lambda w, b: [w, b]])
def test_check_gradient_reports_worst_pytree_entry(pack):
    parameters, index = pack(np.ones((70, 70)), np.ones(2)), (69, 3)

    def compute_gradient(parameters, scale):
        w, b = (2 * parameters[key] for key in ("wb" if isinstance(parameters, dict) else (0, 1)))
        w[index] = 7
        return pack(w, b)

    def compute_loss(parameters, scale):
        return scale * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(parameters))

    check = jaxvec.check_gradient(compute_loss, compute_gradient, parameters, 1)
    assert check.worst == (
        "parameters['w']" if isinstance(parameters, dict) else "parameters[0]",
        index,
        2,
        7,
    )
    assert check.hints == ()


@pytest.mark.parametrize(
    ("loss", "gradient", "message"),
    [
        (lambda x, y: x.sum() + np.random.rand(), lambda x, y: x, "from call to call"),
        (lambda x, y: float(1e10 + np.sin(x).sum()), lambda x, y: 0 * x, "too flat"),
        (lambda x, y: x[y], lambda x, y: (x, y), "None in its place"),
        (lambda x, y: x, lambda x, y: x, "one number.*check_jacobian"),
        (lambda x, y: x.sum(), lambda x, y: (x.sum(), x), "the loss itself"),
        (lambda x, y: x.sum(), lambda x, y: {"x": x}, "laid out"),
    ],
)
def test_check_gradient_rejects_invalid_usage(loss, gradient, message):
    with pytest.raises(jaxvec.InputError, match=message):
        jaxvec.check_gradient(loss, gradient, ARGS[0], 1)
