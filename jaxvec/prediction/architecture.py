"""An architecture: pure functions that turn the input rows of some tiles into hidden vectors."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier

from jaxvec import losses
from jaxvec.core.devices import is_accelerated
from jaxvec.core.types import Ids, Tables, Uniform
from jaxvec.prediction.tiles import Tiles

_MAX_BANDED_WINDOW = 8


def get_word_ids(tiles: Tiles) -> Ids:
    return {"inputs": tiles.words}


class Architecture(NamedTuple):
    """The part of a method that turns input rows into hidden vectors, which an objective then scores.

    Every architecture has the table `inputs`, with a row for each word.

    Attributes:
        hidden: Takes the gathered rows and the tiles. It returns a vector for each center, as
            `[tiles, centers, width]`.
        weights: Takes the tiles, and returns the weight of each prediction. It is `[tiles, centers]` if each
            hidden vector predicts its own center, and `[tiles, centers, centers]` if it predicts the others.
        tables: Creates any additional tables, given a function from a shape to uniform draws from [0, 1).
        ids: Takes the tiles, and returns the ids to read of each table. Any other table is read whole.
        width: The size of a hidden vector, if that is not `dim`.
        scales: For some tables, a factor for row AdaGrad's gradients. Shared weights need a low one.
        word_ids: Takes the tiles. If each hidden vector is one word's input row, it returns those words' ids.
    """

    hidden: Callable[[dict[str, Any], Tiles], Array]
    weights: Callable[[Tiles], Array]
    tables: Callable[[Uniform], Tables] = lambda uniform: {}
    ids: Callable[[Tiles], Ids] = get_word_ids
    width: int | None = None
    scales: Mapping[str, float] = {}
    word_ids: Callable[[Tiles], Array | None] = lambda tiles: None


def compute_window_means(inputs: Array, weights: Array) -> Array:
    """Average `inputs` `[tiles, span, dim]` for each center, by a tile's `weights` `[tiles, centers, span]`.

    Most of the weights are outside the window. A CPU saves a sixth of CBOW's step by skipping those, unless
    the window is wide. An accelerator is faster with one product.
    """
    _, centers, span = weights.shape
    if is_accelerated() or not 0 < span - centers <= 2 * _MAX_BANDED_WINDOW:
        return _compute_dense_means(inputs, weights)
    totals = weights.sum(axis=2, keepdims=True)
    weights = weights / jnp.where(totals == 0, 1, totals)
    positions = np.arange(centers)
    shifts = [shift for shift in range(span - centers + 1) if 2 * shift != span - centers]
    return _sum_bands(inputs, {shift: weights[:, positions, positions + shift] for shift in shifts})


@jax.custom_jvp
def _sum_bands(inputs: Array, bands: dict[int, Array]) -> Array:
    """Sum `bands[shift][tile, center] * inputs[tile, center + shift]` over the shifts.

    The barriers keep XLA from fusing other work into this loop, which it then could not vectorize.
    """
    return optimization_barrier(_add_shifted_rows(*optimization_barrier((inputs, bands))))


def _add_shifted_rows(inputs: Array, bands: dict[int, Array]) -> Array:
    terms = (band[:, :, None] * inputs[:, shift : shift + band.shape[1]] for shift, band in bands.items())
    return reduce(jnp.add, terms)


def _compute_banded_inputs_jvp(
    tangent: Array, result: Array, inputs: Array, bands: dict[int, Array]
) -> Array:
    """This is `_sum_bands(tangent, bands)`, in a form whose transpose is one loop over shifted slices too."""
    width = max(bands)

    def pad_positions(array: Array, before: int) -> Array:
        return jnp.pad(array, [(0, 0), (before, width - before), *[(0, 0)] * (array.ndim - 2)])

    padded_bands = optimization_barrier({shift: pad_positions(band, shift) for shift, band in bands.items()})
    tangent = optimization_barrier(tangent)
    terms = (pad_positions(band[:, :, None] * tangent, width - shift) for shift, band in padded_bands.items())
    return optimization_barrier(reduce(jnp.add, terms))[:, width:-width]


_sum_bands.defjvps(
    _compute_banded_inputs_jvp, lambda tangent, result, inputs, bands: _add_shifted_rows(inputs, tangent)
)


@jax.custom_jvp
def _compute_dense_means(inputs: Array, weights: Array) -> Array:
    return _compute_means(inputs, weights, 0)


def _compute_means(inputs: Array, weights: Array, centers_axis: int) -> Array:
    return jax.vmap(jax.vmap(losses.context_mean, in_axes=(None, centers_axis)))(inputs, weights)


def _compute_inputs_jvp(tangent: Array, result: Array, inputs: Array, weights: Array) -> Array:
    """The mean is linear in the rows, so its tangent is the mean of the rows' tangents.

    Transposing the weights makes the backward product faster.
    """
    return _compute_means(tangent, optimization_barrier(weights.mT), 1)


def _compute_weights_jvp(tangent: Array, result: Array, inputs: Array, weights: Array) -> Array:
    return jax.jvp(lambda weights: _compute_means(inputs, weights, 0), [weights], [tangent])[1]


_compute_dense_means.defjvps(_compute_inputs_jvp, _compute_weights_jvp)


def compute_distributed_memory(rows: dict[str, Any], tiles: Tiles) -> Array:
    """Return the mean of the window's rows and the document's row."""
    weights = tiles.weights.astype(rows["inputs"].dtype)
    context_sizes = weights.sum(axis=2, keepdims=True)
    return (context_sizes * compute_window_means(rows["inputs"], weights) + rows["documents"]) / (
        context_sizes + 1
    )
