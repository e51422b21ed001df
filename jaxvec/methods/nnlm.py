"""The feed-forward neural language model."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxvec.core.types import Tables, Uniform
from jaxvec.methods.language_model import (
    create_language_model,
    define_language_model,
    init_dense_layer,
    map_over_windows,
)
from jaxvec.prediction.architecture import Architecture
from jaxvec.settings.method_settings import NNLM


def compute_hidden(
    weights: dict[str, Array], previous: Float[Array, "window dim"]
) -> Float[Array, " hidden"]:
    """Apply a tanh layer to the previous words' concatenated rows (Bengio et al. 2003, equation 1)."""
    return jnp.tanh(previous.ravel() @ weights["layer"] + weights["layer_biases"])


def create_architecture(settings: NNLM) -> Architecture:
    def init_tables(uniform: Uniform) -> Tables:
        layer = init_dense_layer(uniform, settings.window * settings.dim, settings.hidden)
        return {"layer": layer, "layer_biases": np.zeros(settings.hidden, layer.dtype)}

    scales = {"inputs": 3, "layer": 0.025, "layer_biases": 0.025}
    return create_language_model(map_over_windows(compute_hidden), settings.hidden, init_tables, scales)


ALGORITHM = define_language_model(create_architecture, rate=0.07)
