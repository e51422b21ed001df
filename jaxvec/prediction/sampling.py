"""Random sampling on the device: random bits, shuffles, compaction, and the alias table for negatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.types import PADDING


def draw_random_bits(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.bits(key, shape, jnp.uint32)


def convert_bits_to_integers(bits: Array, limit: int) -> Array:
    """Convert random `bits` to integers from 0 to `limit - 1`, uniform to within `limit / 2 ** 32`.

    `jax.random.randint` is far slower to compile.
    """
    return (bits % limit).astype(jnp.int32)


def convert_bits_to_uniform(bits: Array) -> Array:
    return (bits >> 8).astype(jnp.float32) * 2.0**-24


def shuffle_lines(block: Array, key: Array) -> Array:
    """Shuffle the words within each line of `block`."""
    is_line_end = (block < 0).astype(jnp.int32)
    lines = 2 * jnp.cumsum(is_line_end, dtype=jnp.int32) - is_line_end
    return jax.lax.sort((lines, draw_random_bits(key, block.shape), block), num_keys=2)[2]


def shuffle_groups(key: Array, group_ids: Array) -> Array:
    """Return a permutation that shuffles runs of equal `group_ids`, and puts those of `PADDING` last.

    Each other id must be less than `len(group_ids)`.
    """
    sort_keys = (draw_random_bits(key, group_ids.shape) >> 2).astype(jnp.int32)
    sort_keys = sort_keys.at[group_ids].get(mode="fill", fill_value=PADDING)
    return jnp.argsort(sort_keys, stable=True, dtype=jnp.int32)


def compact_array(mask: Array, array: Array) -> tuple[Array, Array]:
    """Move the entries of `array` that `mask` selects to the front, and pad. Also return their count."""
    ranks = jnp.cumsum(mask, dtype=jnp.int32)
    indices = jnp.where(mask, ranks - 1, len(mask))
    return jnp.full_like(array, PADDING).at[indices].set(array, mode="drop"), ranks[-1]


class AliasTable(NamedTuple):
    """A distribution over words as Walker's alias table. It samples any word in constant time."""

    acceptance_probabilities: np.ndarray  # The probability of accepting a uniformly drawn word.
    alias: np.ndarray  # The word that replaces it otherwise.

    def draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        word_bits, acceptance_bits = (draw_random_bits(part, shape) for part in jax.random.split(key))
        words = convert_bits_to_integers(word_bits, len(self.acceptance_probabilities))
        acceptance_probabilities, alias = (jnp.take(part, words, mode="clip") for part in self)
        return jnp.where(convert_bits_to_uniform(acceptance_bits) < acceptance_probabilities, words, alias)


def _compute_noise_weights(counts: np.ndarray, exponent: float) -> np.ndarray:
    """Return the unnormalized noise distribution. A warm-start word with no count has a count of 1."""
    return np.maximum(counts, 1).astype(np.float64) ** exponent


def compute_noise_probabilities(counts: np.ndarray, exponent: float) -> np.ndarray:
    weights = _compute_noise_weights(counts, exponent)
    return weights / weights.sum()


def compute_mean_noise_row(counts: np.ndarray, exponent: float, outputs: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `outputs` under the noise distribution."""
    return compute_noise_probabilities(counts, exponent).astype(np.float32) @ outputs


def build_noise_table(counts: np.ndarray, exponent: float) -> AliasTable:
    """Return the alias table of the noise distribution."""
    scaled_probabilities = _compute_noise_weights(counts, exponent)
    scaled_probabilities *= len(scaled_probabilities) / scaled_probabilities.sum()
    is_overfull = (scaled_probabilities > 1) | (scaled_probabilities == scaled_probabilities.max())
    underfull, overfull = np.flatnonzero(~is_overfull), np.flatnonzero(is_overfull)
    # Each word has a slot of size 1. An underfull word has a deficit, and an overfull word has a surplus.
    # Take the cumulative sums of both. The alias of an underfull word is the overfull word whose surplus
    # interval contains the start of its deficit. If an overfull word supplies more than its surplus, the
    # next overfull word fills the resulting deficit in its slot.
    deficits = np.concatenate([[0], np.cumsum(1 - scaled_probabilities[underfull])])
    surpluses = np.cumsum(scaled_probabilities[overfull] - 1)[:-1]
    acceptance_probabilities = np.minimum(scaled_probabilities, 1)
    alias = np.arange(len(scaled_probabilities), dtype=np.int32)
    alias[underfull] = overfull[np.searchsorted(surpluses, deficits[:-1], side="right")]
    alias[overfull[:-1]] = overfull[1:]
    acceptance_probabilities[overfull[:-1]] = 1 - (
        deficits.take(np.searchsorted(deficits, surpluses), mode="clip") - surpluses
    )
    return AliasTable(acceptance_probabilities.astype(np.float32), alias)
