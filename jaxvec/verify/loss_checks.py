"""Check each loss of one example against its closed form, on random tables."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxvec import gradients, losses
from jaxvec.gradient_check.checks import run_check
from jaxvec.gradient_check.report import GradientCheck
from jaxvec.text.huffman import huffman_paths


def verify_losses(seed: int = 0) -> dict[tuple[str, str], GradientCheck]:
    """Check GloVe's loss, and those of skip-gram and CBOW with every objective, and the two Hessians."""
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.normal(size=(2, 7, 4))
    # The context repeats a word and includes the center; negatives repeat and include their target.
    center = np.array(2)
    context = np.array([0, 5, 5, 2])
    negatives = np.array([[1, 1, 3], [5, 0, 0], [4, 6, 4], [2, 3, 3]])
    nodes, signs = huffman_paths(np.array([40, 20, 9, 5, 3, 2, 1]))  # Unequal depths leave padding.
    objectives: dict[str, tuple] = {
        "softmax": (losses.softmax, gradients.softmax, context, center),
        "negative": (
            losses.negative_sampling_by_id,
            gradients.negative_sampling_by_id,
            (context, negatives),
            (center, negatives[-1]),
        ),
        "hierarchical": (
            losses.hierarchical_softmax_by_id,
            gradients.hierarchical_softmax_by_id,
            (nodes[context], signs[context]),
            (nodes[center], signs[center]),
        ),
    }
    cases: dict[tuple[str, str], tuple] = {}
    for name, (loss, gradient, targets, _) in objectives.items():
        loss_and_gradient = partial(losses.skipgram, loss), partial(gradients.skipgram, gradient)
        cases["skipgram", name] = (*loss_and_gradient, inputs, outputs, center, targets)
    for name, (loss, gradient, _, target) in objectives.items():
        loss_and_gradient = partial(losses.cbow, loss), partial(gradients.cbow, gradient)
        cases["cbow", name] = (
            *loss_and_gradient,
            inputs,
            outputs,
            context,
            target,
            np.array([0.5, 1, 1, 0.5]),
        )
    # The counts are zero, below x_max, at it and above it.
    cells = np.array([0, 5, 5, 2, 0]), np.array([1, 5, 3, 3, 1]), np.array([0, 0.25, 7, 100, 450])
    biases = rng.normal(size=(2, 7))
    cases["glove", "least squares"] = (
        _compute_glove_loss,
        compute_glove_gradients,
        inputs,
        outputs,
        *biases,
        cells,
    )
    cases["hidden vector's Hessian", "softmax"] = (
        losses.softmax,
        gradients.softmax_hessian,
        inputs[0],
        outputs,
        center,
    )
    cases["hidden vector's Hessian", "negative"] = (
        losses.negative_sampling,
        gradients.negative_sampling_hessian,
        inputs[0],
        outputs[0],
        outputs[negatives[0]],
    )
    return {
        name: run_check(
            "Hessian" if "Hessian" in name[0] else "gradient",
            jax.jit(loss),
            jax.jit(derivative),
            tuple(args),
            is_random_point=True,
        )
        for name, (loss, derivative, *args) in cases.items()
    }


def _compute_glove_loss(
    inputs: Array, outputs: Array, input_bias: Array, output_bias: Array, cells: tuple
) -> Array:
    word_ids, context_ids, counts = cells
    return jax.vmap(losses.glove)(
        inputs[word_ids], outputs[context_ids], input_bias[word_ids], output_bias[context_ids], counts
    ).sum()


def compute_glove_gradients(
    inputs: Any, outputs: Any, input_bias: Any, output_bias: Any, cells: tuple, x_max: float = 100.0
) -> tuple:
    """Return the four tables' closed-form gradients. `cells` is `(word ids, context ids, counts)`."""
    word_ids, context_ids, counts = cells
    cell_gradients = jax.vmap(partial(gradients.glove, x_max=x_max))(
        inputs[word_ids], outputs[context_ids], input_bias[word_ids], output_bias[context_ids], counts
    )
    return tuple(
        jax.ops.segment_sum(gradient, ids, len(inputs))
        for gradient, ids in zip(cell_gradients, (word_ids, context_ids, word_ids, context_ids), strict=True)
    )
