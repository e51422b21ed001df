"""The hierarchical log-bilinear language model."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxvec.core.types import Tables, Uniform
from jaxvec.methods.language_model import create_language_model, define_language_model, map_over_windows
from jaxvec.prediction.architecture import Architecture
from jaxvec.settings.method_settings import HLBL


def compute_hidden(weights: dict[str, Array], previous: Float[Array, "window dim"]) -> Float[Array, " dim"]:
    """Sum the previous words' rows, each times its position's diagonal (Mnih and Hinton 2008)."""
    return jnp.sum(weights["positions"] * previous, axis=0)


def create_architecture(settings: HLBL) -> Architecture:
    def init_tables(uniform: Uniform) -> Tables:
        """Initialize each position's weight to `1 / distance`."""
        distances = np.arange(settings.window, 0, -1, dtype=np.float32)
        return {"positions": np.ones((settings.window, settings.dim), np.float32) / distances[:, None]}

    return create_language_model(
        map_over_windows(compute_hidden), settings.dim, init_tables, {"inputs": 1.5, "positions": 0.01}
    )


ALGORITHM = define_language_model(create_architecture, rate=0.07)
