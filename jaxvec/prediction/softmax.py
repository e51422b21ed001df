"""The full softmax: score every word of the vocabulary."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec import losses
from jaxvec.core.types import PADDING, Whole
from jaxvec.prediction.objective import FrozenOutputs, Objective, ObjectiveFactory, Targets
from jaxvec.prediction.tiles import Tiles, TileSampler
from jaxvec.settings.groups import Prediction

_MAX_LOGITS = 1 << 24  # The maximum number of logits in a step of automatic size.


class SoftmaxBatch(NamedTuple):
    tiles: Tiles


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _SoftmaxSampler:
    tile_sampler: TileSampler

    def max_steps(self, block_length: int) -> int:
        return self.tile_sampler.max_steps(block_length)

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[Tiles, Array]:
        return self.tile_sampler.sample_block(block, key, shuffle)

    def batch(self, tiles: Tiles, step: Array) -> SoftmaxBatch:
        return SoftmaxBatch(self.tile_sampler.batch(tiles, step))


def create_objective(settings: Prediction, targets: Targets, tile_length: int) -> Objective:
    word_count = len(targets.counts)
    return Objective(
        rows=word_count,
        sampler=_SoftmaxSampler,
        ids=lambda batch: Whole(),
        loss=loss,
        pair_loss=pair_loss,
        untrained_loss=math.log(word_count),
        cost=max(word_count / 48, 1),
        supports_bfloat16=False,
    )


def freeze_outputs(
    settings: Prediction, counts: np.ndarray, outputs: np.ndarray, step_count: int
) -> FrozenOutputs:
    def frozen_loss(arrays: dict, step: Array, tiles: Tiles, hidden: Array, weights: Array) -> Array:
        loss_fn = pair_loss if weights.ndim == 3 else loss
        return loss_fn(hidden, arrays["outputs"], weights, SoftmaxBatch(tiles))

    return FrozenOutputs({}, frozen_loss)


def loss(hidden: Array, outputs: Array, weights: Array, batch: SoftmaxBatch) -> Array:
    batched_loss = jax.vmap(jax.vmap(losses.softmax, in_axes=(0, None, 0)), in_axes=(0, None, 0))
    return jnp.sum(weights * batched_loss(hidden, outputs, _get_targets(batch.tiles)))


def pair_loss(hidden: Array, outputs: Array, weights: Array, batch: SoftmaxBatch) -> Array:
    pairwise_loss = jax.vmap(jax.vmap(losses.softmax, in_axes=(None, None, 0)), in_axes=(0, None, None))
    return jnp.sum(
        weights * jax.vmap(pairwise_loss, in_axes=(0, None, 0))(hidden, outputs, _get_targets(batch.tiles))
    )


def _get_targets(tiles: Tiles) -> Array:
    """Return the center ids, with 0 for padding. Padding has no weight, but its loss must still be finite."""
    return jnp.where(tiles.centers == PADDING, 0, tiles.centers)


FACTORY = ObjectiveFactory(
    "softmax",
    create_objective,
    freeze_outputs,
    compute_max_batch_size=lambda word_count: _MAX_LOGITS // word_count,
)
