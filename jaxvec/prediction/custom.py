"""Custom objectives: a user-defined loss of a hidden vector, the target row and the negatives' rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.devices import is_accelerated
from jaxvec.core.errors import InputError
from jaxvec.core.types import PADDING
from jaxvec.prediction import negative
from jaxvec.prediction.negative import NegativeBatch
from jaxvec.prediction.objective import Objective, Targets
from jaxvec.prediction.sampling import compute_noise_probabilities
from jaxvec.settings.custom_objective import CustomObjective, Row
from jaxvec.settings.groups import Prediction

RowLoss = Callable[[Row, Row, Row], Array]

_PROBE_COUNT = 64  # The number of random predictions on which a loss is examined before training.
_PROBE_PADDING = 3
_MAX_GRADIENT_RATIO = 100  # A larger gradient at zero than this times the one nearby indicates a singularity.


class _LossProperties(NamedTuple):
    is_singular: bool  # Whether it has no usable gradient at zero rows.
    is_paddable: bool  # Whether it ignores columns of zeros.
    zero_loss: float | None  # Its value at zero output rows, if that is a positive constant.


def create_objective(settings: Prediction, targets: Targets, tile_length: int) -> Objective:
    """Return an objective that averages `settings.objective` over sets of `negatives` shared negatives."""
    custom = _wrap_function(settings.objective)
    log_noise = np.log(compute_noise_probabilities(targets.counts, settings.noise_exponent)).astype(
        np.float32
    )

    def compute_mean_loss(hidden: Row, positive: Row, negatives: Row) -> Array:
        sets = jax.tree.map(lambda array: array.reshape(-1, settings.negatives, *array.shape[1:]), negatives)
        set_losses = jax.vmap(custom.loss, in_axes=(None, None, 0))(hidden, positive, sets)
        if set_losses.ndim > 1:
            raise InputError(
                f"the objective must return one number, not an array of shape {set_losses.shape[1:]}"
            )
        return set_losses.mean()

    probes = _draw_probes(log_noise, targets.width, settings.negatives, custom.biases)
    is_singular, is_paddable, zero_loss = _examine_loss(compute_mean_loss, probes)
    initial_outputs = custom.outputs or ("random" if is_singular else "zeros")
    loss = partial(_sum_losses, compute_mean_loss, log_noise, is_singular)
    return negative.create_objective(settings, targets, tile_length)._replace(
        loss=loss,
        pair_loss=loss,
        untrained_loss=zero_loss if initial_outputs == "zeros" else None,
        supports_bfloat16=False,
        initial_outputs=initial_outputs,
        # A cosine's gradient is inversely proportional to the norms, so tiny rows would take huge steps.
        initial_norm=1 if is_singular else None,
        has_biases=custom.biases,
        select_outputs=lambda rows, word_ids: (rows["outputs"], rows.get("output_biases"), word_ids),
        # Padding speeds up a CPU. On an accelerator, it would only add to the traffic of float32 rows.
        paddable=is_paddable and not custom.biases and not is_accelerated(),
    )


def _wrap_function(objective: Any) -> CustomObjective:
    if isinstance(objective, CustomObjective):
        return objective
    return CustomObjective(lambda *rows: objective(*(row.vector for row in rows)))


def _sum_losses(
    function: RowLoss,
    log_noise: np.ndarray,
    is_singular: bool,
    hidden: Array,
    outputs: Any,
    weights: Array,
    batch: NegativeBatch,
) -> Array:
    """`vmap` computes a term that does not depend on the target word once for all of a tile's centers."""
    vectors, biases, word_ids = outputs
    positives, negatives = (
        Row(vector, _replace_padding(ids), jnp.take(log_noise, ids, mode="clip"), bias)
        for vector, ids, bias in zip(
            vectors, [batch.tiles.centers, batch.negatives], biases or [None, None], strict=True
        )
    )
    sources = Row(hidden, None if word_ids is None else _replace_padding(word_ids))
    if is_singular:
        is_pairwise = weights.ndim == 3
        sources = _offset_unused_rows(sources, weights.any(axis=2) if is_pairwise else weights != 0)
        positives = _offset_unused_rows(positives, weights.any(axis=1) if is_pairwise else weights != 0)
    if weights.ndim == 3:
        tile_loss = jax.vmap(jax.vmap(function, in_axes=(None, 0, None)), in_axes=(0, None, None))
    else:
        tile_loss = jax.vmap(function, in_axes=(0, 0, None))
    sources, positives, weights = jax.tree.map(
        lambda array: array.reshape(len(batch.negatives), -1, *array.shape[1:]), (sources, positives, weights)
    )
    return jnp.sum(
        weights * jax.vmap(jax.vmap(tile_loss, in_axes=(0, 0, None)))(sources, positives, negatives)
    )


def _offset_unused_rows(rows: Row, is_used: Array) -> Row:
    """Padding and an empty window's mean may be zeros, and a weight of 0 would not remove a NaN there."""
    return rows._replace(
        vector=rows.vector + jnp.where(is_used, 0, 1e-3).astype(rows.vector.dtype)[..., None]
    )


def _replace_padding(ids: Array) -> Array:
    return jnp.where(ids == PADDING, 0, ids)


def _draw_probes(log_noise: np.ndarray, width: int, negative_count: int, has_biases: bool) -> list[Row]:
    """Return the three arguments of random predictions, with vectors whose norms are from 0.01 to 10."""
    rng = np.random.default_rng(0)
    scales = np.geomspace(0.01, 10, _PROBE_COUNT) / np.sqrt(width)

    def draw_rows(*shape: int) -> Row:
        ids = rng.integers(len(log_noise), size=(_PROBE_COUNT, *shape), dtype=np.int32)
        vectors = np.einsum("p,p...->p...", scales, rng.normal(size=(*ids.shape, width))).astype(np.float32)
        return Row(vectors, ids, log_noise[ids], np.zeros(ids.shape, np.float32) if has_biases else None)

    return [draw_rows()._replace(log_noise=None, bias=None), draw_rows(), draw_rows(negative_count)]


def _examine_loss(function: RowLoss, probes: list[Row]) -> _LossProperties:
    """Evaluate `function` on `probes`, on zero rows, and on rows with added columns of zeros."""

    def compute_loss(vectors: list[Array], rows: list[Row]) -> Array:
        return function(*(row._replace(vector=vector) for row, vector in zip(rows, vectors, strict=True)))

    def pad_columns(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, _PROBE_PADDING)])

    compiled = jax.jit(jax.vmap(jax.value_and_grad(compute_loss)))
    vectors = [row.vector for row in probes]
    with jax.default_device(jax.local_devices(backend="cpu")[0]), jax.debug_nans(False):
        values, gradients = jax.device_get(compiled(vectors, probes))
        zero_values, zero_gradients = jax.device_get(
            compiled([vectors[0], 0 * vectors[1], 0 * vectors[2]], probes)
        )
        at_origin = jax.device_get(compiled([0 * vector for vector in vectors], probes))
        try:
            padded = jax.device_get(compiled(list(map(pad_columns, vectors)), probes))
        except Exception:  # The loss has a constant of the unpadded width, and may fail in any way.
            padded = None
    zero_norm, nearby_norm = (
        np.linalg.norm(np.concatenate([part[: _PROBE_COUNT // 2].ravel() for part in parts]))
        for parts in (zero_gradients, gradients)
    )
    is_paddable = padded is not None and all(
        np.allclose(actual, expected, rtol=1e-3, atol=1e-5)
        for actual, expected in zip(
            jax.tree.leaves(padded), [values, *map(pad_columns, gradients)], strict=True
        )
    )
    is_finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(at_origin))
    is_singular = not (is_finite and 0 < zero_norm <= _MAX_GRADIENT_RATIO * nearby_norm)
    is_constant = zero_values.min() > 0 and np.allclose(zero_values, zero_values[0])
    return _LossProperties(is_singular, is_paddable, float(zero_values[0]) if is_constant else None)


def resolve_samples(settings: Prediction, tile_length: int, tile_count: int) -> tuple[int, int]:
    """Like negative sampling's, but the shared negatives fill whole sets of `negatives`."""
    negative_count = settings.negatives
    if (settings.shared_negatives or 0) % negative_count:
        raise InputError(
            f"a custom objective receives {negative_count} negatives per call, "
            f"so shared_negatives must be a multiple of {negative_count}"
        )
    tile_count, shared_count = negative.resolve_samples(settings, tile_length, tile_count)
    return tile_count, negative_count * round(shared_count / negative_count)


FACTORY = negative.FACTORY._replace(create=create_objective, resolve_samples=resolve_samples)
