"""Shared code of the language models, which map a line's previous words to a hidden vector.

A 1 is appended to that vector, so the last column of `outputs` holds each word's or node's bias.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.types import PADDING, Tables, Uniform
from jaxvec.methods.prediction_defaults import Hyperparameters
from jaxvec.methods.spec import Algorithm
from jaxvec.methods.word_prediction import define_algorithm
from jaxvec.prediction.architecture import Architecture
from jaxvec.prediction.tiles import Tiles

TILE_LENGTH = 16
HiddenFunction = Callable[[dict[str, Any], Tiles], Array]


def define_language_model(create_architecture: Callable[[Any], Architecture], rate: float) -> Algorithm:
    """Return the algorithm of a language model whose tuned learning rate is `rate`."""
    base = Hyperparameters(
        rate, base_tile_length=TILE_LENGTH, base_batch_size=256, max_update_norm=50, accelerator_step_factor=2
    )
    hyperparameters = {"negative": base._replace(rate=0.4 * rate), "hierarchical": base, "softmax": base}
    return define_algorithm(create_architecture, lambda settings: hyperparameters)


def create_language_model(
    hidden: HiddenFunction, width: int, tables: Callable[[Uniform], Tables], scales: Mapping[str, float]
) -> Architecture:
    """Return a language model's architecture. It predicts every word, even the first of its line."""

    def append_bias(rows: dict[str, Any], tiles: Tiles) -> Array:
        return jnp.pad(hidden(rows, tiles), [(0, 0), (0, 0), (0, 1)], constant_values=1)

    return Architecture(
        append_bias, lambda tiles: tiles.centers != PADDING, tables, width=width + 1, scales=scales
    )


def map_over_windows(hidden: Callable[[dict[str, Any], Array], Array]) -> HiddenFunction:
    """Apply `hidden(weights, previous)` at each center. A word before the start of its line is zeros."""

    def compute_tile_hidden(rows: dict[str, Any], tiles: Tiles) -> Array:
        centers = np.arange(tiles.shape.centers)[:, None]
        positions = centers + np.arange(tiles.shape.window)
        # Taking whole rows of a flat array has a far faster gradient than indexing within each tile.
        tile_offsets = tiles.shape.span * np.arange(len(tiles.words))[:, None, None]
        inputs = jax.lax.collapse(rows["inputs"], 0, 2).take(tile_offsets + positions, 0, mode="clip")
        previous = inputs * tiles.weights[:, centers, positions, None]
        return jax.vmap(jax.vmap(hidden, (None, 0)), (None, 0))(rows, previous)

    return compute_tile_hidden


def init_dense_layer(uniform: Uniform, input_size: int, output_size: int) -> Array:
    """Return uniform random weights with variance `1 / input_size`."""
    return (uniform((input_size, output_size)) - 0.5) * math.sqrt(12 / input_size)
