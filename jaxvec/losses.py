"""The losses, each a pure function of one example. Batch them with `jax.vmap`.

Words are rows. An *objective* scores a hidden vector against output rows; an *architecture*
(`skipgram`, `cbow`) computes the hidden vector from input rows and passes it to an objective.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Real, Scalar

from jaxvec.core.dtypes import get_logit_dtype
from jaxvec.embedding import lookup

Objective = Callable[[Array, Array, Any], Array]
"""`(hidden, outputs, target) -> loss`: `softmax`, or either function whose name ends in `_by_id`."""


def softmax(hidden: Float[Array, " dim"], outputs: Float[Array, "words dim"], target: ArrayLike) -> Scalar:
    """The full softmax loss, `-log softmax(outputs @ hidden)[target]` (Mikolov et al. 2013, equation 2).

    Args:
        hidden: The vector that makes the prediction, `[dim]`.
        outputs: The output table, `[words, dim]`.
        target: The id of the true word. An id outside the table gives NaN.

    Returns:
        The loss, a scalar.

    >>> print(f"{softmax(jnp.ones(3), jnp.zeros((4, 3)), 2):.4f}")  # log 4
    1.3863
    """
    logits = jnp.dot(hidden, outputs.T)
    return jax.nn.logsumexp(logits) - lookup(logits, target)


def logistic(
    hidden: Float[Array, " dim"],
    rows: Float[Array, "n dim"],
    positive_weights: Real[Array, " n"],
    negative_weights: Real[Array, " n"],
) -> Scalar:
    """Logistic regression in which each row counts as a weighted positive and a weighted negative.

    The loss is

    `-sum(positive_weights * log sigmoid(rows @ hidden) + negative_weights * log sigmoid(-rows @ hidden))`

    Args:
        hidden: The vector that makes the prediction, `[dim]`.
        rows: The output rows to score, `[n, dim]`.
        positive_weights: Each row's weight as a positive example, `[n]`.
        negative_weights: Each row's weight as a negative example, `[n]`.

    Returns:
        The loss summed over the rows, a scalar.
    """
    positive_losses, negative_losses = _compute_log_losses(_compute_logits(hidden, rows))
    positive, negative = (jnp.asarray(w, positive_losses.dtype) for w in (positive_weights, negative_weights))
    return jnp.sum(positive * positive_losses + negative * negative_losses)


def negative_sampling(
    hidden: Float[Array, " dim"], positive: Float[Array, " dim"], negatives: Float[Array, "negatives dim"]
) -> Scalar:
    """The loss of discriminating the true word from noise words (Mikolov et al. 2013, equation 4).

    Args:
        hidden: The vector that makes the prediction, `[dim]`.
        positive: The output row of the true word, `[dim]`.
        negatives: The output rows of the noise words, `[negatives, dim]`.

    Returns:
        The loss summed over the true word and the noise words, a scalar.

    >>> print(f"{negative_sampling(jnp.ones(3), jnp.zeros(3), jnp.zeros((5, 3))):.4f}")  # 6 log 2
    4.1589
    """
    positive_losses, _ = _compute_log_losses(_compute_logits(hidden, jnp.asarray(positive)[None]))
    _, negative_losses = _compute_log_losses(_compute_logits(hidden, negatives))
    return positive_losses.sum() + negative_losses.sum()


def hierarchical_softmax(
    hidden: Float[Array, " dim"], nodes: Float[Array, "depth dim"], signs: Real[Array, " depth"]
) -> Scalar:
    """The negative log probability of a word's path in a tree (Mikolov et al. 2013, equation 3).

    Args:
        hidden: The vector that makes the prediction, `[dim]`.
        nodes: The output rows of the inner nodes on the word's path, `[depth, dim]`.
        signs: The branch at each node, `[depth]`. It is +1 for left, -1 for right and 0 for padding, whose
            loss is 0.

    Returns:
        The loss summed over the path, a scalar.
    """
    return logistic(hidden, nodes, jnp.greater(signs, 0), jnp.less(signs, 0))


def glove(
    word: Float[Array, " dim"],
    context: Float[Array, " dim"],
    word_bias: ArrayLike,
    context_bias: ArrayLike,
    count: ArrayLike,
    x_max: ArrayLike = 100.0,
    alpha: ArrayLike = 0.75,
) -> Scalar:
    """The weighted squared error of one cell of the co-occurrence matrix (Pennington et al. 2014).

    Args:
        word: The word's vector, `[dim]`.
        context: The context word's vector, `[dim]`.
        word_bias: The word's bias, a scalar.
        context_bias: The context word's bias, a scalar.
        count: The co-occurrence count, a scalar. A count of zero has a loss of 0.
        x_max: The count at which the weight reaches 1.
        alpha: The exponent of the weight below `x_max`.

    Returns:
        The scalar `glove_weight(count) * (word @ context + word_bias + context_bias - log(count)) ** 2`.
    """
    error = jnp.dot(word, context) + word_bias + context_bias - _compute_log_count(count)
    return glove_weight(count, x_max, alpha) * error**2


def glove_weight(count: ArrayLike, x_max: ArrayLike = 100.0, alpha: ArrayLike = 0.75) -> Array:
    """GloVe's weight for a co-occurrence count, `min(1, (count / x_max) ** alpha)`.

    Args:
        count: A count, or an array of counts of any shape.
        x_max: The count at which the weight reaches 1.
        alpha: The exponent of the weight below `x_max`.

    Returns:
        The weights, in the shape of `count`. A count of zero has the weight 0.
    """
    # `exp` is faster than a power.
    weight = jnp.exp(alpha * jnp.minimum(_compute_log_count(count) - jnp.log(x_max), 0))
    return jnp.where(jnp.equal(count, 0), 0, weight)


def negative_sampling_by_id(
    hidden: Float[Array, " dim"], outputs: Float[Array, "words dim"], target: tuple[ArrayLike, Array]
) -> Scalar:
    """`negative_sampling`, with the rows looked up in the output table.

    Args:
        hidden: The vector that makes the prediction, `[dim]`.
        outputs: The output table, `[words, dim]`.
        target: A pair of the true word's id and the noise words' ids, `[negatives]`.

    Returns:
        The loss, a scalar.
    """
    word, negatives = target
    return negative_sampling(hidden, lookup(outputs, word), lookup(outputs, negatives))


def hierarchical_softmax_by_id(
    hidden: Float[Array, " dim"], outputs: Float[Array, "nodes dim"], target: tuple[Array, Array]
) -> Scalar:
    """`hierarchical_softmax`, with the rows looked up in the output table.

    Args:
        hidden: The vector that makes the prediction, `[dim]`.
        outputs: The output table, with a row for each inner node of the tree, `[nodes, dim]`.
        target: A pair of the ids of the nodes on the word's path and their signs, each `[depth]`. Where a
            sign is 0, the id is ignored.

    Returns:
        The loss, a scalar.
    """
    nodes, signs = target
    return hierarchical_softmax(hidden, lookup(outputs, jnp.where(signs == 0, 0, nodes)), signs)


def skipgram(
    objective: Objective,
    inputs: Float[Array, "words dim"],
    outputs: Float[Array, "rows dim"],
    center: ArrayLike,
    targets: Any,
) -> Scalar:
    """The skip-gram loss of one window, in which the center's input row predicts each context word.

    Args:
        objective: `softmax`, `negative_sampling_by_id`, `hierarchical_softmax_by_id`, or another function
            `(hidden, outputs, target) -> loss`.
        inputs: The input table, `[words, dim]`.
        outputs: The output table, `[rows, dim]`, with a row for each word or for each inner node of a tree.
        center: The id of the center word.
        targets: The objective's target for each context word, stacked along a first axis. For `softmax` these
            are the ids of the context words, `[n]`.

    Returns:
        The loss summed over the context words, a scalar.
    """
    batched_objective = jax.vmap(objective, in_axes=(None, None, 0))
    return jnp.sum(batched_objective(lookup(inputs, center), outputs, targets))


def cbow(
    objective: Objective,
    inputs: Float[Array, "words dim"],
    outputs: Float[Array, "rows dim"],
    context: Int[Array, " n"],
    target: Any,
    weights: Real[Array, " n"] | None = None,
) -> Scalar:
    """The CBOW loss of one window, in which the mean of the context's input rows predicts the center.

    Args:
        objective: `softmax`, `negative_sampling_by_id`, `hierarchical_softmax_by_id`, or another function
            `(hidden, outputs, target) -> loss`.
        inputs: The input table, `[words, dim]`.
        outputs: The output table, `[rows, dim]`, with a row for each word or for each inner node of a tree.
        context: The ids of the context words, `[n]`.
        target: The objective's target for the center word. For `softmax` this is its id.
        weights: Each context word's weight in the mean, `[n]`, where 0 marks padding. By default all are
            equal.

    Returns:
        The loss, a scalar.
    """
    weights = jnp.ones(len(context)) if weights is None else weights
    rows = lookup(inputs, jnp.where(weights == 0, 0, context))
    return objective(context_mean(rows, weights), outputs, target)


def context_mean(rows: Float[Array, "n dim"], weights: Real[Array, " n"]) -> Float[Array, " dim"]:
    """CBOW's hidden vector, which is the weighted mean of the context's rows.

    Args:
        rows: The input rows of the context words, `[n, dim]`.
        weights: Each row's weight, `[n]`, where 0 marks padding.

    Returns:
        The mean, `[dim]`. It is zeros if every weight is 0.
    """
    weights = jnp.asarray(weights, jnp.result_type(rows))
    total = jnp.sum(weights)
    return jnp.dot(weights / jnp.where(total == 0, 1, total), rows)


@jax.custom_jvp
def _compute_logits(hidden: Array, rows: Array) -> Array:
    return jnp.dot(hidden, rows.T, preferred_element_type=get_logit_dtype(hidden, rows))


@_compute_logits.defjvp
def _compute_logits_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # This is the product rule. Under `vmap`, the barrier makes XLA transpose the small operand of the rows'
    # backward product, which then runs twice as fast. The tangent products keep their operands' type, so
    # the backward products of bfloat16 rows are in bfloat16.
    (hidden, rows), (hidden_tangent, rows_tangent) = primals, tangents
    rows_term = jax.lax.optimization_barrier(jnp.dot(rows_tangent, hidden))
    logits = _compute_logits(hidden, rows)
    return logits, (jnp.dot(hidden_tangent, rows.T) + rows_term).astype(logits.dtype)


def _compute_log_count(count: ArrayLike) -> Array:
    """Return `log(count)`, or 0 if `count` is 0. Even a masked `log(0)` would make the gradient NaN."""
    return jnp.log(jnp.where(jnp.equal(count, 0), 1, count))


@jax.custom_jvp
def _compute_log_losses(logit: Array) -> tuple[Array, Array]:
    """Return `-log sigmoid(logit)` and `-log sigmoid(-logit)`, elementwise and without overflow."""
    common_term = jnp.log(1 + jnp.exp(-jnp.abs(logit)))
    return jnp.maximum(-logit, 0) + common_term, jnp.maximum(logit, 0) + common_term


@_compute_log_losses.defjvp
def _compute_log_losses_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    # Autodiff would be incorrect at 0, where training starts: `abs` and `maximum` have no derivative there.
    (logit,), (tangent,) = primals, tangents
    # The derivatives are `sigmoid - 1` and `sigmoid`. This form minimizes the work of the backward pass.
    half_tangent = 0.5 * tangent
    odd_term = jnp.tanh(0.5 * logit) * half_tangent
    return _compute_log_losses(logit), (odd_term - half_tangent, odd_term + half_tangent)
