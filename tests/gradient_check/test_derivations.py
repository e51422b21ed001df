"""Right and wrong derivations of five losses, in NumPy and in JAX, at generic and at special points."""

import re
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxvec

RNG = np.random.default_rng(1)
DIM = 4


def draw(*shape):
    return RNG.normal(size=shape)


def create_losses(xp):
    def softmax_loss(hidden, outputs, target):
        return xp.log(xp.exp(outputs @ hidden).sum()) - outputs[target] @ hidden

    def negative_loss(hidden, positive, negatives):
        return xp.logaddexp(0, -hidden @ positive) + xp.logaddexp(0, negatives @ hidden).sum()

    def tree_loss(hidden, nodes, signs):
        return xp.logaddexp(0, -signs * (nodes @ hidden)).sum()

    def cbow_loss(inputs, outputs, context, target):
        return softmax_loss(inputs[context].mean(axis=0), outputs, target)

    def glove_loss(word, context, word_bias, context_bias, count):
        return (count / 100) ** 0.75 * (word @ context + word_bias + context_bias - xp.log(count)) ** 2

    return {
        "softmax": softmax_loss,
        "negative": negative_loss,
        "tree": tree_loss,
        "cbow": cbow_loss,
        "glove": glove_loss,
    }


def derive_softmax(mistake, hidden, outputs, target):
    probabilities = softmax(outputs @ hidden)
    label = np.eye(len(outputs))[target]
    errors = {
        "no label": probabilities,
        "label added": probabilities + label,
        "reversed": label - probabilities,
        "only the label": -label,
        "unnormalized": np.exp(outputs @ hidden) - label,
        "sigmoid": expit(outputs @ hidden) - label,
        "wrong label": probabilities - np.roll(label, 1),
        "mean": (probabilities - label) / len(outputs),
    }.get(mistake, probabilities - label)
    d_outputs = np.outer(errors * (label if mistake == "target row" else 1), hidden)
    gradients = errors @ outputs, d_outputs.T if mistake == "transposed" else d_outputs
    return gradients[::-1] if mistake == "order" else gradients


def derive_negative(mistake, hidden, positive, negatives):
    logit, logits = positive @ hidden, negatives @ hidden
    error = {
        "no positive": 0,
        "no minus one": expit(logit),
        "positive sign": expit(-logit),
        "positive sigmoid": -expit(logit),
    }.get(mistake, expit(logit) - 1)
    errors = {
        "no negatives": 0 * logits,
        "negative sign": -expit(logits),
        "negative sigmoid": expit(-logits),
        "negative minus one": expit(logits) - 1,
        "first negative": expit(logits) * (np.arange(len(logits)) == 0),
        "mean": expit(logits) / len(logits),
        "derivative of sigmoid": expit(logits) * expit(-logits),
    }.get(mistake, expit(logits))
    d_hidden, d_positive = error * positive + errors @ negatives, error * hidden
    if mistake == "order":
        d_hidden, d_positive = d_positive, d_hidden
    return d_hidden, d_positive, np.outer(errors, hidden)


def derive_tree(mistake, hidden, nodes, signs):
    logits = nodes @ hidden
    errors = {
        "inner sign": signs * (expit(logits) - 1),
        "outer sign": expit(signs * logits) - 1,
        "no minus one": signs * expit(signs * logits),
        "sigmoid": -signs * expit(signs * logits),
        "reversed": signs * expit(-signs * logits),
        "no root": -signs * expit(-signs * logits) * (np.arange(len(signs)) > 0),
    }.get(mistake, signs * (expit(signs * logits) - 1))
    d_nodes = np.outer(errors, hidden)
    return errors @ nodes, d_nodes.T if mistake == "transposed" else d_nodes


def derive_cbow(mistake, inputs, outputs, context, target):
    hidden = inputs[context].sum(axis=0) / (1 if mistake == "sum" else len(context))
    d_hidden, d_outputs = derive_softmax(mistake if mistake != "order" else "", hidden, outputs, target)
    d_inputs = np.zeros_like(inputs)
    d_row = d_hidden / (1 if mistake == "no mean" else len(context))
    if mistake == "repeated ids":
        d_inputs[context] += d_row[None]
    else:
        np.add.at(d_inputs, context[:1] if mistake == "first word" else context, d_row)
    return (d_outputs, d_inputs) if mistake == "order" else (d_inputs, d_outputs)


def derive_glove(mistake, word, context, word_bias, context_bias, count):
    residual = word @ context + word_bias + (0 if mistake == "no bias" else context_bias)
    residual -= {"no count": 0, "no log": count, "count sign": -np.log(count)}.get(mistake, np.log(count))
    factor = {"no two": 1, "sign": -2}.get(mistake, 2) * (
        1 if mistake == "no weight" else (count / 100) ** 0.75
    )
    error = factor * residual ** (2 if mistake == "square" else 1)
    gradients = (error * word, error * context) if mistake == "order" else (error * context, error * word)
    return *gradients, error, error


DERIVATIONS = {
    "softmax": derive_softmax,
    "negative": derive_negative,
    "tree": derive_tree,
    "cbow": derive_cbow,
    "glove": derive_glove,
}
SIGNS, CONTEXT = np.array([1, -1, -1, 1, 1]), np.array([0, 3, 3])
POINTS = {
    "generic": {
        "softmax": (draw(DIM), draw(5, DIM), 2),
        "negative": (draw(DIM), draw(DIM), draw(3, DIM)),
        "tree": (draw(DIM), draw(5, DIM), SIGNS),
        "cbow": (draw(6, DIM), draw(6, DIM), CONTEXT, 1),
        "glove": (draw(DIM), draw(DIM), 0.3, -0.8, 7.0),
    },
    "special": {
        "softmax": (np.zeros(DIM), np.zeros((5, DIM)), 2),
        "negative": (np.zeros(DIM), np.zeros(DIM), np.zeros((3, DIM))),
        "tree": (np.ones(DIM), np.zeros((5, DIM)), SIGNS),
        "cbow": (np.ones((6, DIM)), np.zeros((6, DIM)), CONTEXT, 1),
        "glove": (np.zeros(DIM), np.zeros(DIM), 0.0, 0.0, 7.0),
    },
}
SIGMOID = r"sigmoid\(-z\)"
# Every hint for a mistake must match its pattern. None means that it must get no hint.
MISTAKES = {
    "softmax": {
        "no label": "row 2 of outputs has the probability p in place of p - 1",
        "label added": r"row 2 of outputs has an error that is off by the constant \+2",
        "reversed": "the sign is flipped",
        "only the label": (
            r"rows 0, 1, 3, 4 of outputs is missing|row 2 of outputs has -1 in place|not depend "
            r"on"
        ),
        "unnormalized": None,
        "sigmoid": None,
        "wrong label": "row 2 of outputs has the probability p|row 3 of outputs .* constant -1",
        "mean": "0.2 times",
        "target row": "outputs: .* rows 0, 1, 3, 4 is missing: it is filled in only for row 2",
        "transposed": "outputs: it is transposed",
        "order": "hidden: it is the gradient of outputs|outputs: it is the gradient of hidden",
    },
    "negative": {
        "no positive": (
            "term for positive is missing|positive: it is all zeros|hidden: it does not depend on positive"
        ),
        "no minus one": "term for positive has the probability p in place of p - 1",
        "positive sign": "term for positive has its sign flipped|positive: the sign is flipped",
        "positive sigmoid": f"term for positive .*{SIGMOID}",
        "no negatives": (
            "0, 1, 2 of negatives is missing|negatives: it is all zeros|hidden: it does not depend on "
            "negatives"
        ),
        "negative sign": "0, 1, 2 of negatives has its sign flipped|negatives: the sign is flipped",
        "negative sigmoid": f"0, 1, 2 of negatives .*{SIGMOID}",
        "negative minus one": "0, 1, 2 of negatives .* constant -1",
        "first negative": "rows 1, 2 (of negatives )?is missing",
        "mean": "0.3333+ times",
        "derivative of sigmoid": None,
        "order": "hidden: it is the gradient of positive|positive: it is the gradient of hidden",
    },
    "tree": {
        "inner sign": f"rows 1, 2 of nodes .*{SIGMOID}",
        "outer sign": "rows 1, 2 of nodes has its sign flipped",
        "no minus one": "rows 0, 3, 4 of nodes has the probability p|rows 1, 2 of nodes .* constant -1",
        "sigmoid": f"rows 0, 1, 2, 3, 4 of nodes .*{SIGMOID}",
        "reversed": "the sign is flipped",
        "no root": "row 0 (of nodes )?is missing",
        "transposed": "nodes: it is transposed",
    },
    "cbow": {
        "no mean": "inputs: it is 3 times .* 1 / C",
        "sum": None,
        "repeated ids": "inputs: .* row 3 .*np.add.at",
        "first word": "inputs: .* row 3 is missing",
        "no label": "row 1 of outputs has the probability p in place of p - 1",
        "reversed": "the sign is flipped",
        "target row": "outputs: .* filled in only for row 1",
        "order": "inputs: it is the gradient of outputs|outputs: it is the gradient of inputs",
    },
    "glove": {
        "no two": "0.5 times",
        "sign": "the sign is flipped",
        "no weight": "7.348. times",
        "no bias": "does not depend on context_bias",
        "no count": r"off by the constant \+0.529",
        "no log": "off by the constant -1.37",
        "count sign": r"off by the constant \+1.059",
        "square": None,
        "order": "word: it is the gradient of context|context: it is the gradient of word",
    },
}
CASES = [(loss, mistake) for loss, mistakes in MISTAKES.items() for mistake in mistakes]
LIBRARIES = [np, pytest.param(jnp, marks=pytest.mark.slow)]


def check(library, loss, mistake, point):
    return jaxvec.check_gradient(
        create_losses(library)[loss], lambda *args: DERIVATIONS[loss](mistake, *args), *POINTS[point][loss]
    )


def test_four_in_five_of_forty_mistakes_expect_a_hint():
    assert len(CASES) >= 40
    assert np.mean([MISTAKES[loss][mistake] is not None for loss, mistake in CASES]) >= 0.8


@pytest.mark.parametrize("library", LIBRARIES, ids=["numpy", "jax"])
@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize(("loss", "mistake"), CASES)
def test_wrong_derivation_fails_with_only_true_hints(loss, mistake, point, library):
    result = check(library, loss, mistake, point)
    pattern = MISTAKES[loss][mistake]
    assert not result.ok
    assert bool(result.hints) == (pattern is not None), result.hints
    assert [hint for hint in result.hints if not re.search(pattern, hint)] == []


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("loss", DERIVATIONS)
def test_right_derivation_passes(loss, point, library):
    result = check(library, loss, "", point)
    assert (result.ok, result.hints, result.special_arguments) == (True, (), ())


def test_report_names_the_arguments_and_rows_that_are_right():
    assert check(np, "softmax", "target row", "generic").correct == ("hidden", "row 2 of outputs")


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize(
    "negatives", [np.eye(3), np.zeros((3, 3)), np.eye(3, dtype=int)], ids=["eye", "zeros", "integers"]
)
def test_derivation_that_needs_a_special_matrix_fails(negatives, library):
    def derive(hidden, positive, negatives):
        return negatives @ expit(negatives @ hidden) - expit(-hidden @ positive) * positive

    result = jaxvec.check_gradient(
        create_losses(library)["negative"], derive, np.ones(3), np.arange(3.0), negatives
    )
    assert not result.ok and "special value of negatives" in str(result)


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize(
    "label", [np.array([0.0, 1, 0]), np.array([0, 1, 0]), np.array([0.2, 0.5, 0.3])], ids=str
)
def test_derivation_that_needs_a_label_passes_and_says_so(label, library):
    def loss(logits, label):
        return -label @ (logits - library.log(library.exp(logits).sum()))

    result = jaxvec.check_gradient(
        loss, lambda logits, label: softmax(logits) - label, np.array([0.3, -1, 2]), label
    )
    assert result.ok and result.special_arguments == ("label",)
    assert "depends on the special value of label" in str(result)


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
def test_points_outside_the_domain_or_at_a_kink_are_skipped(library):
    def entropy(p):
        return -library.sum(p * library.log(p) + (1 - p) * library.log(1 - p))

    assert jaxvec.check_gradient(entropy, lambda p: np.log(1 / p - 1), np.array([1e-3, 0.999, 0.5])).ok
    point = np.array([0.0, 1.0, -2.0])
    assert jaxvec.check_gradient(lambda x: library.maximum(x, 0).sum(), lambda x: 1.0 * (x > 0), point).ok
    assert not jaxvec.check_gradient(lambda x: library.maximum(x, 0).sum(), np.sign, point).ok


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize("loss", ["softmax", "negative", "tree", "cbow"])
def test_float32_loss_gets_a_suitable_tolerance(loss, library):
    def compute_in_float32(*args):
        arrays = [
            arg.astype(np.float32) if getattr(arg, "dtype", None) == np.float64 else arg for arg in args
        ]
        return 1.0 * create_losses(library)[loss](*arrays).astype(np.float64)

    def check_float32(mistake):
        return jaxvec.check_gradient(
            compute_in_float32, lambda *args: DERIVATIONS[loss](mistake, *args), *POINTS["generic"][loss]
        )

    result = check_float32("")
    assert result.ok and "float32" in str(result)
    assert not check_float32(next(iter(MISTAKES[loss]))).ok


def test_tolerance_sets_the_verdict():
    arguments = lambda x: (x**2).sum(), lambda x: 2.002 * x, draw(3)
    assert [jaxvec.check_gradient(*arguments, tolerance=value).ok for value in (None, 1e-2)] == [False, True]
    with pytest.raises(jaxvec.InputError, match="tolerance"):
        jaxvec.check_gradient(*arguments, tolerance=0)


@pytest.mark.parametrize("seed", [0, 1, 4, 7, 11, 12, 19])
def test_cancellation_in_a_float64_loss_is_not_blamed_on_the_derivation(seed):
    rng = np.random.default_rng(seed)
    point = rng.normal(size=100), rng.normal(size=(10, 100))

    def loss(hidden, negatives):
        return -np.log(1 - expit(negatives @ hidden)).sum()

    result = jaxvec.check_gradient(
        loss, lambda hidden, negatives: expit(negatives @ hidden) @ negatives, *point
    )
    assert result.ok and "float32" not in str(result)
    assert not jaxvec.check_gradient(
        loss, lambda hidden, negatives: expit(-negatives @ hidden) @ negatives, *point
    )


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
def test_right_derivation_passes_at_tiny_values(library):
    assert jaxvec.check_gradient(
        lambda p: -library.log(p).sum(), lambda p: -1 / p, np.array([1e-6, 0.3, 0.7])
    )
    assert jaxvec.check_gradient(library.linalg.norm, lambda x: x / np.linalg.norm(x), 1e-7 * np.arange(1, 4))


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
def test_saturated_term_that_is_missing_fails(library):
    hidden, negatives = np.full(DIM, 3.0), POINTS["generic"]["negative"][2]
    derive = partial(derive_negative, "no positive")
    assert not jaxvec.check_gradient(
        create_losses(library)["negative"], lambda *args: derive(*args)[0], hidden, hidden, negatives
    )


def test_integer_scalar_is_reported_as_special():
    result = jaxvec.check_gradient(
        lambda z, scale: np.sin(z / scale).sum(), lambda z, scale: np.cos(z / scale), np.ones(2), 1
    )
    assert result.special_arguments == ("scale",)
