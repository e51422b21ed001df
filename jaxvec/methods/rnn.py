"""The recurrent language model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxvec.core.types import Tables, Uniform
from jaxvec.methods.language_model import create_language_model, define_language_model, init_dense_layer
from jaxvec.prediction.architecture import Architecture
from jaxvec.prediction.tiles import Tiles
from jaxvec.settings.method_settings import RNN


def compute_states(
    weights: dict[str, Array], words: Float[Array, "length dim"], continuation_mask: Float[Array, " length"]
) -> Float[Array, "length dim"]:
    """Return the state after each word, `sigmoid(word + state @ recurrence)` (Mikolov et al. 2010).

    It starts at zero, and is reset to zero after a word whose `continuation_mask` is 0.
    """

    def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        state = jax.nn.sigmoid(inputs[0] + state @ weights["recurrence"]) * inputs[1]
        return state, state

    return jax.lax.scan(step, jnp.zeros_like(words[0]), (words, continuation_mask))[1]


def _compute_hidden(rows: dict[str, Any], tiles: Tiles) -> Array:
    """A tile's state starts a window before its first center, and so does backpropagation through time."""
    length = tiles.shape.centers
    window = tiles.shape.window
    positions = np.arange(window + length - 1)
    continuation_mask = tiles.weights[:, np.maximum(positions + 1 - window, 0), positions]
    return jax.vmap(compute_states, (None, 0, 0))(
        rows, rows["inputs"][:, : len(positions)], continuation_mask
    )[:, window - 1 :]


def create_architecture(settings: RNN) -> Architecture:
    def init_tables(uniform: Uniform) -> Tables:
        return {"recurrence": init_dense_layer(uniform, settings.dim, settings.dim)}

    return create_language_model(
        _compute_hidden, settings.dim, init_tables, {"inputs": 2, "recurrence": 0.01}
    )


ALGORITHM = define_language_model(create_architecture, rate=0.1)
