"""CBOW that learns a weight for each position and dimension of its window (Mnih and Kavukcuoglu 2013)."""

import jax.numpy as jnp
import numpy as np

import jaxvec
from jaxvec import functional

WINDOW, DIM = 4, 32
text = list(jaxvec.docstring_paragraphs(["python", "numpy"]))
settings = jaxvec.CBOW(dim=DIM, window=WINDOW, window_kind="fixed")


def compute_hidden(rows, tiles):
    """Return the position-weighted context mean. `tiles.offsets` is each word's offset from each center."""
    centers, positions = np.nonzero(np.abs(tiles.offsets) <= WINDOW)
    shape = len(tiles.words), -1, 2 * WINDOW + 1
    context_weights = tiles.weights[:, centers, positions].reshape(shape)
    windows = rows["inputs"][:, positions].reshape(*shape, DIM)
    total = jnp.einsum("tcp,pd,tcpd->tcd", context_weights, rows["positions"], windows)
    return total / jnp.maximum(context_weights.sum(axis=2, keepdims=True), 1)


weighted = functional.architecture_of(settings)._replace(
    hidden=compute_hidden,
    tables=lambda uniform: {"positions": np.ones((2 * WINDOW + 1, DIM), np.float32)},
    scales={"positions": 0.02},  # Every word shares these weights, so they need a low rate.
)
baseline = functional.fit(functional.build(text, settings), quiet=True)
weighted_result = functional.fit(functional.build(text, settings, architecture=weighted), quiet=True)
print(f"plain loss {baseline.losses[-1]:.3f}\nweighted loss {weighted_result.losses[-1]:.3f}")
mean_weights = np.delete(np.abs(weighted_result.tables["positions"]).mean(axis=1), WINDOW)
print("mean weight at each position:", *(f"{weight:.2f}" for weight in mean_weights))
