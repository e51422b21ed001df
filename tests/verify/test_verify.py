"""`jaxvec verify` passes, and fails when anything that trains is broken."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxvec import CBOW, HLBL, NNLM, RNN, GloVe, SkipGram, gradients, losses
from jaxvec.methods import glove, hlbl, nnlm, rnn, subword_tasks
from jaxvec.optimizers import step
from jaxvec.prediction import architecture, hierarchical, negative, softmax, tiles
from jaxvec.training import composition
from jaxvec.verify.loss_checks import verify_losses
from jaxvec.verify.steps import check_step
from jaxvec.verify.subword_checks import check_subword_update

SMALL = {"dim": 3, "window": 3, "min_count": 1, "epochs": 1, "batch_size": 1024}
NOISE = {"negatives": 2, "shared_negatives": 4, **SMALL}


@pytest.mark.slow
def test_verify_covers_every_loss_and_step_and_leaves_float64_off(run):
    status, output, _ = run("verify", "--json")
    rows = json.loads(output)
    assert status == 0
    assert len({row["name"] for row in rows}) == 46
    assert sum("step" in row["name"] for row in rows) == 33
    assert sum("periodic subword update" in row["name"] for row in rows) == 4
    assert all(row["ok"] and 0 < row["autodiff_vs_finite_differences"] < 1e-7 for row in rows)
    assert jnp.zeros(1).dtype == jnp.float32


def test_verify_fails_when_a_closed_form_is_wrong(run, monkeypatch):
    original = gradients.cbow
    monkeypatch.setattr(gradients, "cbow", lambda *args: (4 * original(*args)[0], original(*args)[1]))
    monkeypatch.setattr("jaxvec.cli.verify_command.verify_gradients", verify_losses)
    status, output, _ = run("verify")
    assert status == 1
    assert [line.split()[0] for line in output.splitlines() if "MISMATCH" in line] == ["cbow"] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "module", "name"),
    [
        (SkipGram(**NOISE), negative, "pair_loss"),
        (CBOW(**NOISE), negative, "loss"),
        (SkipGram(objective="hierarchical", **SMALL), hierarchical, "pair_loss"),
        (CBOW(objective="hierarchical", **SMALL), hierarchical, "loss"),
        (SkipGram(objective="softmax", **SMALL), softmax, "pair_loss"),
        (CBOW(objective="softmax", **SMALL), softmax, "loss"),
        (SkipGram(**NOISE), tiles, "compute_context_probabilities"),
        (SkipGram(ngrams=(2, 2), **NOISE), subword_tasks, "_compute_segment_means"),
        (SkipGram(**NOISE), step, "_scale_update"),
        (GloVe(**SMALL), glove, "loss"),
        (NNLM(hidden=4, **SMALL), nnlm, "compute_hidden"),
        (HLBL(**SMALL), hlbl, "compute_hidden"),
        (RNN(**SMALL), rnn, "compute_states"),
    ],
)
def test_step_check_detects_a_relative_error_of_one_thousandth(method, module, name, monkeypatch):
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: 1.001 * original(*arguments))
    assert 1e-5 < check_step(method).autodiff_vs_closed_form < 0.1


@pytest.mark.parametrize(
    ("location", "name"),
    [("host", "combine_updates"), ("device", "estimate_directions"), ("device", "compose_rows")],
)
def test_subword_update_check_detects_a_relative_error_of_one_thousandth(location, name, monkeypatch):
    method = SkipGram(ngrams=(2, 2), subsample=0, **NOISE | {"dim": 7})
    assert check_subword_update(method, location).ok
    function = getattr(composition, name)
    monkeypatch.setattr(composition, name, lambda *arguments: 1.001 * function(*arguments))
    assert check_subword_update(method, location).autodiff_vs_closed_form > 1e-5


def test_step_check_detects_wrong_paths(monkeypatch):
    original = hierarchical.create_path_sampler
    monkeypatch.setattr(
        hierarchical, "create_path_sampler", lambda nodes, signs, *rest: original(nodes, -signs, *rest)
    )
    assert not check_step(CBOW(objective="hierarchical", **SMALL))


@pytest.mark.parametrize("factors", [(-1, 1), (1, -1)], ids=["at the top", "below it"])
def test_step_check_detects_wrong_signs_in_either_part_of_a_path(factors, monkeypatch):
    def split(*arguments, original=hierarchical._split_at_top):
        return [factor * part for factor, part in zip(factors, original(*arguments), strict=True)]

    monkeypatch.setattr(hierarchical, "_split_at_top", split)
    assert not check_step(SkipGram(objective="hierarchical", subsample=0, **SMALL))


@pytest.mark.parametrize(
    "function", [architecture._sum_bands, losses._compute_logits, losses._compute_log_losses]
)
def test_step_check_detects_a_wrong_derivative_rule(function, monkeypatch):
    def compute_doubled_jvp(primals, tangents, original=function.jvp):
        value, tangent = original(primals, tangents)
        return value, jax.tree.map(lambda part: 2 * part, tangent)

    monkeypatch.setattr(function, "jvp", compute_doubled_jvp)
    assert check_step(CBOW(**NOISE)).autodiff_vs_finite_differences > 0.1


def test_banded_window_means_equal_the_dense_ones_with_their_gradients():
    rng = np.random.default_rng(0)
    distances = np.abs(np.arange(7) - np.arange(2, 5)[:, None])
    is_in_window = ((distances > 0) & (distances <= 2))[None].astype(np.float32)
    arguments = rng.random((2, 7, 4), np.float32), rng.random((2, 3, 7), np.float32)

    def differentiate(mean):
        return jax.value_and_grad(lambda x, w: jnp.sum(mean(x, w * is_in_window) ** 2), (0, 1))(*arguments)

    actual, expected = map(
        differentiate, (architecture.compute_window_means, architecture._compute_dense_means)
    )
    jax.tree.map(lambda first, second: np.testing.assert_allclose(first, second, atol=1e-5), actual, expected)


def test_window_means_differentiates_its_weights():
    inputs, weights = np.random.default_rng(0).random((2, 1, 3, 3), np.float32)
    actual, expected = (
        jax.grad(lambda weights, mean=mean: jnp.sum(mean(inputs, weights) ** 2))(weights)
        for mean in (architecture.compute_window_means, lambda x, w: (w / w.sum(axis=2, keepdims=True)) @ x)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert np.abs(actual).max() > 0.01
