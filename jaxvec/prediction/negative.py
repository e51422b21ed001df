"""Negative sampling: distinguish the target word from noise words, which a group of predictions shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxvec import losses
from jaxvec.optimizers.step import gather
from jaxvec.prediction import contexts
from jaxvec.prediction.objective import FrozenOutputs, Objective, ObjectiveFactory, Targets
from jaxvec.prediction.sampling import (
    AliasTable,
    build_noise_table,
    compute_mean_noise_row,
    compute_noise_probabilities,
)
from jaxvec.prediction.tiles import Tiles, TileSampler, declare_static_field
from jaxvec.settings.groups import Prediction

# The bounds on the number of shared negatives. Sharing fewer than 16 lowers analogy accuracy.
_MIN_SHARED_NEGATIVES, _MAX_SHARED_NEGATIVES = 16, 64
# A group of tiles has about this many centers for each negative that it shares. More lowers the scores.
_CENTERS_PER_NEGATIVE = 4
_INFERENCE_NEGATIVES = 32


class NegativeBatch(NamedTuple):
    """One step of negative sampling.

    The tiles are split into equal groups, in order. All the predictions of a group share its negatives.

    Attributes:
        tiles: The step's tiles.
        negatives: The ids of each group's noise words, `[groups, shared]`.
    """

    tiles: Tiles
    negatives: Int[Array, "groups shared"]

    def grouped(self, per_word: Array) -> Array:
        """Reshape an array so that its first axis matches that of `negatives`.

        Args:
            per_word: An array with an entry for each word of each tile, `[tiles, words, ...]`.

        Returns:
            The same entries as `[groups, words of a group, ...]`.
        """
        return per_word.reshape(len(self.negatives), -1, *per_word.shape[2:])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NegativeSampler:
    tile_sampler: TileSampler
    noise: AliasTable
    groups: int = declare_static_field()  # The number of groups in a step.
    shared: int = declare_static_field()  # The number of negatives that a group shares.

    def max_steps(self, block_length: int) -> int:
        return self.tile_sampler.max_steps(block_length)

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[tuple[Tiles, Array], Array]:
        tile_key, noise_key = jax.random.split(key)
        tiles, steps = self.tile_sampler.sample_block(block, tile_key, shuffle)
        negatives = self.noise.draw(noise_key, (self.max_steps(len(block)), self.groups, self.shared))
        return (tiles, negatives), steps

    def batch(self, samples: tuple[Tiles, Array], step: Array) -> NegativeBatch:
        tiles, negatives = samples
        return NegativeBatch(self.tile_sampler.batch(tiles, step), negatives[step])


def create_objective(settings: Prediction, targets: Targets, tile_length: int) -> Objective:
    shared_count = settings.shared_negatives
    # The weight of each shared negative. The weights sum to `negatives`.
    negative_weight = settings.negatives / shared_count

    def create_sampler(tile_sampler: TileSampler) -> NegativeSampler:
        tile_count = tile_sampler.tiles_per_step
        group_count = tile_count // _count_tiles_per_group(settings, tile_length, tile_count)
        noise = build_noise_table(targets.counts, settings.noise_exponent)
        return NegativeSampler(tile_sampler, noise, group_count, shared_count)

    return Objective(
        rows=len(targets.counts),
        sampler=create_sampler,
        ids=lambda batch: [batch.tiles.centers, batch.negatives],
        loss=partial(loss, negative_weight),
        pair_loss=partial(pair_loss, negative_weight),
        untrained_loss=(1 + settings.negatives) * math.log(2),
        cost=(tile_length + shared_count) / 24 if settings.pairwise else 1,
    )


def freeze_outputs(
    settings: Prediction, counts: np.ndarray, outputs: np.ndarray, step_count: int
) -> FrozenOutputs:
    """All texts share each step's negatives, so a sampling error would push all their vectors one way.

    The negatives are therefore evenly spaced quantiles of the noise distribution, and their rows are shifted
    to have its exact mean.
    """
    quantile_count = _INFERENCE_NEGATIVES * step_count
    cumulative_probabilities = np.cumsum(compute_noise_probabilities(counts, settings.noise_exponent))
    quantile_ids = np.searchsorted(
        cumulative_probabilities, (np.arange(quantile_count) + 0.5) / quantile_count
    )
    ids = quantile_ids.reshape(-1, step_count).T[:, None].astype(np.int32)
    mean_row = compute_mean_noise_row(counts, settings.noise_exponent, outputs)
    rows = outputs[ids] - outputs[ids].mean(axis=2, keepdims=True) + mean_row

    def frozen_loss(arrays: dict, step: Array, tiles: Tiles, hidden: Array, weights: Array) -> Array:
        negatives, negative_rows = (part[step] for part in arrays["negatives"])
        center_rows = gather(arrays, {"outputs": tiles.centers})["outputs"]
        loss_fn = pair_loss if weights.ndim == 3 else loss
        batch = NegativeBatch(tiles, negatives)
        return loss_fn(
            settings.negatives / _INFERENCE_NEGATIVES, hidden, [center_rows, negative_rows], weights, batch
        )

    return FrozenOutputs({"negatives": (ids, rows)}, frozen_loss)


def loss(negative_weight: float, hidden: Array, outputs: Any, weights: Array, batch: NegativeBatch) -> Array:
    def center_loss(hidden: Array, center: Array, negatives: Array) -> Array:
        noise_weights = jnp.full(len(negatives), negative_weight, weights.dtype)
        positive_loss = losses.negative_sampling(hidden, center, negatives[:0])
        return positive_loss + losses.logistic(
            hidden, negatives, jnp.zeros_like(noise_weights), noise_weights
        )

    return sum_over_centers(center_loss, hidden, outputs, weights, batch)


def sum_over_centers(
    function: Callable, hidden: Array, outputs: Any, weights: Array, batch: NegativeBatch
) -> Array:
    """Return the weighted sum of `function(hidden vector, center's row, negatives' rows)`."""
    centers, negatives = outputs
    batched_center_loss = jax.vmap(jax.vmap(function, in_axes=(0, 0, None)))
    center_losses = batched_center_loss(batch.grouped(hidden), batch.grouped(centers), negatives)
    return jnp.sum(batch.grouped(weights) * center_losses)


def pair_loss(
    negative_weight: float, hidden: Array, outputs: Any, weights: Array, batch: NegativeBatch
) -> Array:
    """Each hidden vector scores its tile's centers and, once for each of its pairs, the negatives."""
    centers, negatives = outputs
    batched_loss = jax.vmap(jax.vmap(losses.logistic, in_axes=(0, None, 0, 0)))
    noise_weights = batch.grouped(weights.sum(axis=2, keepdims=True) * negative_weight).repeat(
        negatives.shape[1], 2
    )
    positive_losses = batched_loss(hidden, centers, weights, jnp.zeros_like(weights))
    negative_losses = batched_loss(
        batch.grouped(hidden), negatives, jnp.zeros_like(noise_weights), noise_weights
    )
    return positive_losses.sum() + negative_losses.sum()


def resolve_samples(settings: Prediction, tile_length: int, tile_count: int) -> tuple[int, int]:
    """Return a tile count that fills whole groups, and the number of negatives that a group shares."""
    negative_count = settings.negatives
    default_count = _count_window_negatives(settings) * math.ceil(math.sqrt(negative_count / 5))
    tile_count -= tile_count % _count_tiles_per_group(settings, tile_length, tile_count)
    return tile_count, settings.shared_negatives or max(negative_count, default_count)


def _count_window_negatives(settings: Prediction) -> int:
    """Return the shared negative count for the window: about 8 for every 3 predictions of a center."""
    is_fixed = contexts.get_window_kind(settings) == "fixed"
    predictions = 2 * settings.window if is_fixed else settings.window + 1
    target_count = 8 * math.ceil(predictions / 3) if settings.pairwise else 0
    return min(max(target_count, _MIN_SHARED_NEGATIVES), _MAX_SHARED_NEGATIVES)


def _count_tiles_per_group(settings: Prediction, tile_length: int, tile_count: int) -> int:
    """Return the number of tiles that share negatives, in a step of about `tile_count` tiles."""
    return min(tile_count, math.ceil(_CENTERS_PER_NEGATIVE * _count_window_negatives(settings) / tile_length))


FACTORY = ObjectiveFactory(
    "negative",
    create_objective,
    freeze_outputs,
    compute_min_tile_length=lambda settings: _count_window_negatives(settings) // 2,
    resolve_samples=resolve_samples,
    count_gradient_terms=lambda settings: (1 + settings.negatives) / 6,
)
