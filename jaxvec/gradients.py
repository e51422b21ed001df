"""The gradients of `jaxvec.losses`, derived by hand.

Each function takes the arguments of the function of the same name in `jaxvec.losses`, and returns one
gradient for each trained argument, in order. Doc2Vec and the language models have no such function, so they
take and return a dict of tables. The functions exist to be compared with `jax.grad`, so they use no autodiff
and no code of the losses. Training never calls them.

In the formulas, `h` is the hidden vector, `dh` is its gradient, and `u` is an output row.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import expit
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Real, Scalar

from jaxvec.embedding import lookup, one_hot

ObjectiveGradient = Callable[[Array, Array, Any], tuple[Array, Array]]
"""`(hidden, outputs, target) -> (d hidden, d outputs)`."""
Tables = dict[str, Array]
"""The arrays of Doc2Vec or of a language model, by name."""


def softmax(
    hidden: Float[Array, " dim"], outputs: Float[Array, "words dim"], target: ArrayLike
) -> tuple[Float[Array, " dim"], Float[Array, "words dim"]]:
    """The gradient of the full softmax loss.

    It takes the arguments of `losses.softmax`. The error `e = p - y` is the predicted distribution minus the
    one-hot target.

    Returns:
        The gradients of `hidden` and `outputs`, which are `e @ outputs` of shape `[dim]` and `e h^T` of shape
        `[words, dim]`.
    """
    logits = jnp.matmul(outputs, hidden)
    error = jax.nn.softmax(logits) - one_hot(target, len(outputs)).astype(logits.dtype)
    return error @ outputs, jnp.outer(error, hidden)


def softmax_hessian(
    hidden: Float[Array, " dim"], outputs: Float[Array, "words dim"], target: ArrayLike
) -> Float[Array, "dim dim"]:
    """The Hessian of the full softmax loss with respect to the hidden vector.

    It takes the arguments of `losses.softmax`, and does not depend on the target.

    Returns:
        The covariance of the output rows under the predicted distribution `p`, `[dim, dim]`. With their mean
        `m`, that is `sum(p (u - m) (u - m)^T)`.
    """
    probabilities = jax.nn.softmax(jnp.matmul(outputs, hidden))
    deviations = outputs - (probabilities @ outputs)[None]
    return deviations.T @ (probabilities[:, None] * deviations)


def logistic(
    hidden: Float[Array, " dim"],
    rows: Float[Array, "n dim"],
    positive_weights: Real[Array, " n"],
    negative_weights: Real[Array, " n"],
) -> tuple[Float[Array, " dim"], Float[Array, "n dim"]]:
    """The gradient of weighted logistic regression.

    It takes the arguments of `losses.logistic`. A row's error is
    `e = negative_weight * sigmoid(u @ h) - positive_weight * sigmoid(-u @ h)`.

    Returns:
        The gradients of `hidden` and `rows`, which are `sum(e u)` of shape `[dim]` and `e h^T` of shape
        `[n, dim]`.
    """
    logits = jnp.matmul(rows, hidden)
    error = negative_weights * expit(logits) - positive_weights * expit(-logits)
    return error @ rows, jnp.outer(error, hidden)


def negative_sampling(
    hidden: Float[Array, " dim"], positive: Float[Array, " dim"], negatives: Float[Array, "negatives dim"]
) -> tuple[Float[Array, " dim"], Float[Array, " dim"], Float[Array, "negatives dim"]]:
    """The gradient of the negative sampling loss.

    It takes the arguments of `losses.negative_sampling`. The true word's error is `sigmoid(u @ h) - 1`, and
    each negative's is `sigmoid(u @ h)`.

    Returns:
        The gradients of `hidden`, `positive` and `negatives`, of shapes `[dim]`, `[dim]` and
        `[negatives, dim]`.
    """
    positive_error = expit(jnp.vdot(positive, hidden)) - 1
    negative_errors = expit(jnp.matmul(negatives, hidden))
    return (
        positive_error * positive + negative_errors @ negatives,
        positive_error * hidden,
        jnp.outer(negative_errors, hidden),
    )


def negative_sampling_hessian(
    hidden: Float[Array, " dim"], positive: Float[Array, " dim"], negatives: Float[Array, "negatives dim"]
) -> Float[Array, "dim dim"]:
    """The Hessian of the negative sampling loss with respect to the hidden vector.

    It takes the arguments of `losses.negative_sampling`. The true word and the negatives contribute alike.

    Returns:
        `sum(sigmoid(u @ h) sigmoid(-u @ h) u u^T)` over all the rows, `[dim, dim]`.
    """
    rows = jnp.vstack([positive, negatives])
    logits = rows @ hidden
    return rows.T @ ((expit(logits) * expit(-logits))[:, None] * rows)


def hierarchical_softmax(
    hidden: Float[Array, " dim"], nodes: Float[Array, "depth dim"], signs: Real[Array, " depth"]
) -> tuple[Float[Array, " dim"], Float[Array, "depth dim"]]:
    """The gradient of the hierarchical softmax loss.

    It takes the arguments of `losses.hierarchical_softmax`. A node of sign `z` has the error
    `e = z (sigmoid(z u @ h) - 1)`.

    Returns:
        The gradients of `hidden` and `nodes`, which are `sum(e u)` of shape `[dim]` and `e h^T` of shape
        `[depth, dim]`.
    """
    error = signs * (expit(signs * jnp.matmul(nodes, hidden)) - 1)
    return error @ nodes, jnp.outer(error, hidden)


def glove(
    word: Float[Array, " dim"],
    context: Float[Array, " dim"],
    word_bias: ArrayLike,
    context_bias: ArrayLike,
    count: ArrayLike,
    x_max: ArrayLike = 100.0,
    alpha: ArrayLike = 0.75,
) -> tuple[Float[Array, " dim"], Float[Array, " dim"], Scalar, Scalar]:
    """The gradient of GloVe's loss for one cell.

    It takes the arguments of `losses.glove`. The cell has the weight `f` and the residual
    `e = word @ context + word_bias + context_bias - log(count)`.

    Returns:
        The gradients of `word`, `context` and the two biases. These are `2 f e context` and `2 f e word`,
        each `[dim]`, and the scalar `2 f e` for each bias.
    """
    weight = jnp.where(jnp.less(count, x_max), jnp.divide(count, x_max) ** alpha, 1)
    residual = jnp.vdot(word, context) + word_bias + context_bias - jnp.log(count)
    d_residual = jnp.where(jnp.equal(count, 0), 0, 2 * weight * residual)
    return d_residual * context, d_residual * word, d_residual, d_residual


def negative_sampling_by_id(
    hidden: Float[Array, " dim"], outputs: Float[Array, "words dim"], target: tuple[ArrayLike, Array]
) -> tuple[Float[Array, " dim"], Float[Array, "words dim"]]:
    """The gradient of negative sampling, for the whole output table.

    It takes the arguments of `losses.negative_sampling_by_id`. A word's row receives its gradient once for
    each time that it was sampled.

    Returns:
        The gradients of `hidden` and `outputs`, of shapes `[dim]` and `[words, dim]`.
    """
    word, negatives = target
    positive, noise = lookup(outputs, word), lookup(outputs, negatives)
    d_hidden, d_positive, d_negatives = negative_sampling(hidden, positive, noise)
    return d_hidden, jnp.zeros_like(outputs).at[word].add(d_positive).at[negatives].add(d_negatives)


def hierarchical_softmax_by_id(
    hidden: Float[Array, " dim"], outputs: Float[Array, "nodes dim"], target: tuple[Array, Array]
) -> tuple[Float[Array, " dim"], Float[Array, "nodes dim"]]:
    """The gradient of hierarchical softmax, for the whole output table.

    It takes the arguments of `losses.hierarchical_softmax_by_id`. Only the rows on the word's path have a
    gradient.

    Returns:
        The gradients of `hidden` and `outputs`, of shapes `[dim]` and `[nodes, dim]`.
    """
    nodes, signs = target
    nodes = jnp.where(signs == 0, 0, nodes)  # Padding may have any id.
    d_hidden, d_nodes = hierarchical_softmax(hidden, lookup(outputs, nodes), signs)
    return d_hidden, jnp.zeros_like(outputs).at[nodes].add(d_nodes)


def skipgram(
    objective: ObjectiveGradient,
    inputs: Float[Array, "words dim"],
    outputs: Float[Array, "rows dim"],
    center: ArrayLike,
    targets: Any,
) -> tuple[Float[Array, "words dim"], Float[Array, "rows dim"]]:
    """The gradient of the skip-gram loss, summed over one window.

    It takes the arguments of `losses.skipgram`. Its `objective` is the objective's gradient, such as
    `gradients.softmax`. Of the input table, only the center's row has a gradient.

    Returns:
        The gradients of `inputs` and `outputs`, of shapes `[words, dim]` and `[rows, dim]`.
    """
    hidden = lookup(inputs, center)
    d_hidden, d_outputs = jax.vmap(lambda target: objective(hidden, outputs, target))(targets)
    return jnp.zeros_like(inputs).at[center].add(d_hidden.sum(0)), d_outputs.sum(0)


def cbow(
    objective: ObjectiveGradient,
    inputs: Float[Array, "words dim"],
    outputs: Float[Array, "rows dim"],
    context: Int[Array, " n"],
    target: Any,
    weights: Real[Array, " n"] | None = None,
) -> tuple[Float[Array, "words dim"], Float[Array, "rows dim"]]:
    """The gradient of the CBOW loss for one window.

    It takes the arguments of `losses.cbow`. Its `objective` is the objective's gradient, such as
    `gradients.softmax`. Each context row receives `dh` times its normalized weight, which is `1 / C` for `C`
    words of equal weight.

    Returns:
        The gradients of `inputs` and `outputs`, of shapes `[words, dim]` and `[rows, dim]`.
    """
    normalized_weights = jnp.ones(len(context)) if weights is None else jnp.asarray(weights)
    normalized_weights = jnp.nan_to_num(normalized_weights / normalized_weights.sum())
    context = jnp.where(normalized_weights == 0, 0, context)  # Padding may have any id.
    d_hidden, d_outputs = objective(normalized_weights @ lookup(inputs, context), outputs, target)
    return jnp.zeros_like(inputs).at[context].add(jnp.outer(normalized_weights, d_hidden)), d_outputs


def doc2vec(
    objective: ObjectiveGradient, tables: Tables, context: Array, used: Array, tag: ArrayLike, target: Any
) -> Tables:
    """The gradient of Doc2Vec's loss for one prediction.

    The hidden vector is the mean of a document's row and `C` words' rows, so each of them receives
    `dh / (C + 1)`. In DBOW, no context word is used and `C` is 0.

    Args:
        objective: The objective's gradient, such as `gradients.softmax`.
        tables: `inputs` of shape `[words, dim]`, `documents` of shape `[tags, dim]` and `outputs` of shape
            `[rows, dim]`.
        context: The ids of the context words, `[n]`.
        used: 1 for each context word that is valid and 0 for padding, `[n]`.
        tag: The index of the document's row.
        target: The objective's target for the word to predict.

    Returns:
        The gradient of each table, under its name and in its shape.
    """
    mean_weight = 1 / (used.sum() + 1)
    hidden = mean_weight * (
        lookup(tables["documents"], tag) + _lookup_masked_rows(tables, context, used).sum(0)
    )
    d_hidden, d_outputs = objective(hidden, tables["outputs"], target)
    return {
        "inputs": jnp.zeros_like(tables["inputs"]).at[context].add(mean_weight * jnp.outer(used, d_hidden)),
        "documents": jnp.zeros_like(tables["documents"]).at[tag].add(mean_weight * d_hidden),
        "outputs": d_outputs,
    }


def nnlm(objective: ObjectiveGradient, tables: Tables, previous: Array, used: Array, target: Any) -> Tables:
    """The gradient of the feed-forward language model's loss for one prediction.

    The previous words' rows are concatenated into `x`, and `h = tanh(x W + b)`. With the error
    `e = (1 - h^2) dh`, the gradient of `x` is `W e`, that of `W` is `x e^T`, and that of `b` is `e`.

    Args:
        objective: The objective's gradient, such as `gradients.softmax`.
        tables: `inputs` of shape `[words, dim]`, `layer` of shape `[window * dim, hidden]`, `layer_biases` of
            shape `[hidden]`, and `outputs` of shape `[rows, hidden + 1]`, whose last column holds biases.
        previous: The ids of the previous words, oldest first, `[window]`.
        used: 1 for each previous word that is valid and 0 for padding, `[window]`.
        target: The objective's target for the next word.

    Returns:
        The gradient of each table, under its name and in its shape.
    """
    concatenated_rows = _lookup_masked_rows(tables, previous, used).ravel()
    hidden = jnp.tanh(concatenated_rows @ tables["layer"] + tables["layer_biases"])
    d_hidden, d_outputs = _apply_objective_with_bias(objective, hidden, tables["outputs"], target)
    error = (1 - hidden**2) * d_hidden
    d_rows = (tables["layer"] @ error).reshape(len(previous), -1) * used[:, None]
    d_inputs = jnp.zeros_like(tables["inputs"]).at[previous].add(d_rows)
    return {
        "inputs": d_inputs,
        "outputs": d_outputs,
        "layer": jnp.outer(concatenated_rows, error),
        "layer_biases": error,
    }


def hlbl(objective: ObjectiveGradient, tables: Tables, previous: Array, used: Array, target: Any) -> Tables:
    """The gradient of the log-bilinear language model's loss for one prediction.

    With `v_i` the row of a previous word and `c_i` the weights of its position, `h = sum(c_i * v_i)`. So the
    gradient of `v_i` is `c_i * dh`, and that of `c_i` is `v_i * dh`.

    Args:
        objective: The objective's gradient, such as `gradients.softmax`.
        tables: `inputs` of shape `[words, dim]`, `positions` of shape `[window, dim]`, and `outputs` of shape
            `[rows, dim + 1]`, whose last column holds biases.
        previous: The ids of the previous words, oldest first, `[window]`.
        used: 1 for each previous word that is valid and 0 for padding, `[window]`.
        target: The objective's target for the next word.

    Returns:
        The gradient of each table, under its name and in its shape.
    """
    rows = _lookup_masked_rows(tables, previous, used)
    d_hidden, d_outputs = _apply_objective_with_bias(
        objective, (tables["positions"] * rows).sum(0), tables["outputs"], target
    )
    d_rows = tables["positions"] * jnp.outer(used, d_hidden)
    d_inputs = jnp.zeros_like(tables["inputs"]).at[previous].add(d_rows)
    return {"inputs": d_inputs, "outputs": d_outputs, "positions": rows * d_hidden[None]}


def rnn(objective: ObjectiveGradient, tables: Tables, previous: Array, used: Array, target: Any) -> Tables:
    """The gradient of the recurrent language model's loss for one prediction, through time.

    The state after a word with the row `v_t` is `s_t = sigmoid(v_t + s_(t-1) R)`. With the error
    `e_t = s_t (1 - s_t) ds_t`, the gradient of `v_t` is `e_t`, that of `s_(t-1)` is `R e_t`, and that of `R`
    is the sum of `s_(t-1) e_t^T`.

    Args:
        objective: The objective's gradient, such as `gradients.softmax`.
        tables: `inputs` of shape `[words, dim]`, `recurrence` of shape `[dim, dim]`, and `outputs` of shape
            `[rows, dim + 1]`, whose last column holds biases.
        previous: The ids of the previous words, oldest first, `[length]`.
        used: 1 for each previous word that is valid, `[length]`. A 0 resets the state to zeros.
        target: The objective's target for the next word.

    Returns:
        The gradient of each table, under its name and in its shape.
    """
    recurrence = tables["recurrence"]

    def step_forward(state: Array, word: tuple[Array, Array]) -> tuple[Array, Array]:
        next_state = word[1] * expit(word[0] + state @ recurrence)
        return next_state, jnp.stack([state, next_state])

    def step_backward(d_state: Array, state: Array) -> tuple[Array, Array]:
        error = state * (1 - state) * d_state
        return recurrence @ error, error

    rows = _lookup_masked_rows(tables, previous, used)
    hidden, states = jax.lax.scan(step_forward, jnp.zeros_like(recurrence[0]), (rows, used))
    previous_states, next_states = states[:, 0], states[:, 1]
    d_hidden, d_outputs = _apply_objective_with_bias(objective, hidden, tables["outputs"], target)
    _, errors = jax.lax.scan(step_backward, d_hidden, next_states, reverse=True)
    d_inputs = jnp.zeros_like(tables["inputs"]).at[previous].add(errors)
    return {"inputs": d_inputs, "outputs": d_outputs, "recurrence": previous_states.T @ errors}


def _lookup_masked_rows(tables: Tables, ids: Array, used: Array) -> Array:
    """Return the input rows of `ids`, with zeros for padding, which may have any id."""
    return lookup(tables["inputs"], jnp.where(used == 0, 0, ids)) * used[:, None]


def _apply_objective_with_bias(
    objective: ObjectiveGradient, hidden: Array, outputs: Array, target: Any
) -> tuple[Array, Array]:
    """Return the objective's gradients for a language model, which appends a 1 to its hidden vector."""
    d_hidden, d_outputs = objective(jnp.append(hidden, 1), outputs, target)
    return d_hidden[:-1], d_outputs
