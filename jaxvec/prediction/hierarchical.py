"""Hierarchical softmax: predict each branch on a word's path in the Huffman tree.

CBOW reads each center's whole path. Sorting the centers by path would cut its rows from 15 a word to about 5,
but the larger products cancel most of that. Reading the top of the tree once a step, as skip-gram does, saves
CBOW under a tenth, and makes it less stable with many workers.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxvec import losses
from jaxvec.core.types import PADDING
from jaxvec.prediction.objective import FrozenOutputs, Objective, ObjectiveFactory, Targets
from jaxvec.prediction.sampling import compact_array
from jaxvec.prediction.tiles import Tiles, TileSampler, declare_static_field
from jaxvec.settings.groups import Prediction
from jaxvec.text.huffman import huffman_paths

_ROOT_FREQUENCY = 0.125  # The root limits the rate of plain SGD like a word of this relative frequency.
_TOP_NODES = 16  # Every word of a step scores all of these, so more would cost more than they save.


class PathBatch(NamedTuple):
    """One step of hierarchical softmax.

    The Huffman tree's nodes are numbered by decreasing frequency, and the first few are its top. Below the
    top, the centers' paths are split into segments of a few nodes, and each segment fills one of its tile's
    slots. A tile with more segments than slots is repeated with the rest.

    Attributes:
        tiles: The step's tiles.
        top_signs: Each center's branch at each node of the top, `[tiles, centers, top]`. It is +1 for left,
            -1 for right, and 0 off the path or in a repeated tile.
        nodes: The ids of the nodes in each slot, or `PADDING`, `[tiles, slots, segment]`.
        signs: The branch at each of those nodes, `[tiles, slots, segment]`. It is 0 for padding.
        owners: For each slot, the index in the tile of the center whose path it holds, `[tiles, slots]`.
        first: Whether each tile appears for the first time, `[tiles]`. The predictions of a repeat are not
            counted again.
    """

    tiles: Tiles
    top_signs: Int[Array, "tiles centers top"]
    nodes: Int[Array, "tiles slots segment"]
    signs: Int[Array, "tiles slots segment"]
    owners: Int[Array, "tiles slots"]
    first: Bool[Array, " tiles"]


class _Queue(NamedTuple):
    tiles: Tiles
    ends: Int[Array, "tiles centers"]  # Where each center's segments end among its tile's.
    entries: Int[Array, " entries"]  # Each is `tile index * repeats + repeat index`.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PathSampler:
    tile_sampler: TileSampler
    top_signs: Int[np.ndarray, "words top"]
    branches: Int[np.ndarray, "words segments segment"]  # Each is `sign * (node id + 1)`.
    depths: Int[np.ndarray, " words"]  # The length of each word's path below the top, in segments.
    slots: int = declare_static_field()

    @property
    def repeats(self) -> int:
        """The maximum number of times that a tile appears."""
        return -(-self.tile_sampler.shape.centers * self.branches.shape[1] // self.slots)

    def max_steps(self, block_length: int) -> int:
        return self.tile_sampler.max_steps(block_length) * self.repeats

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[_Queue, Array]:
        tiles, _ = self.tile_sampler.sample_block(block, key, shuffle)
        ends = jnp.cumsum(jnp.take(self.depths, tiles.centers, fill_value=0), axis=1, dtype=jnp.int32)
        # A tile whose paths all end within the top has no segments, but must still appear once.
        lengths = jnp.maximum(
            ends[:, -1:], jnp.any(tiles.centers != PADDING, 1, keepdims=True).astype(np.int32)
        )
        is_needed = lengths > np.arange(self.repeats, dtype=np.int32)[None] * self.slots
        entries, count = compact_array(is_needed.ravel(), jnp.arange(is_needed.size, dtype=jnp.int32))
        return _Queue(tiles, ends, entries), -(-count // self.tile_sampler.tiles_per_step)

    def batch(self, queue: _Queue, step: Array) -> PathBatch:
        entries = queue.entries.reshape(-1, self.tile_sampler.tiles_per_step)[step]
        tile_indices, repeats = jnp.divmod(entries, self.repeats)
        is_valid = entries != PADDING
        tiles, ends = jax.tree.map(lambda array: array.take(tile_indices, 0, mode="clip"), queue[:2])
        tiles = replace(tiles, words=jnp.where(is_valid[:, None], tiles.words, PADDING))
        branches, center_indices = jax.vmap(self._pack_paths)(tiles.centers, ends, repeats)
        nodes = jnp.where(branches == 0, PADDING, jnp.abs(branches) - 1)
        is_first = is_valid & (repeats == 0)
        top_signs = jnp.take(
            self.top_signs, jnp.where(is_first[:, None], tiles.centers, PADDING), 0, fill_value=0
        )
        return PathBatch(tiles, top_signs, nodes, jnp.sign(branches), center_indices, is_first)

    def _pack_paths(self, centers: Array, ends: Array, repeat: Array) -> tuple[Array, Array]:
        """Return the branches of one `repeat` of a tile's concatenated paths, and their center indices."""
        positions = repeat * self.slots + jnp.arange(self.slots, dtype=jnp.int32)
        center_indices = jnp.zeros_like(positions)
        starts = jnp.zeros_like(positions)
        for index in range(len(centers) - 1):
            is_past_end = positions >= ends[index]
            center_indices = center_indices + is_past_end.astype(jnp.int32)
            starts = jnp.where(is_past_end, ends[index], starts)
        branches = jnp.asarray(self.branches).at[centers[center_indices], positions - starts]
        return branches.get(mode="fill", fill_value=0), center_indices


def create_path_sampler(
    nodes: np.ndarray, signs: np.ndarray, occurrences: np.ndarray, tile_sampler: TileSampler
) -> PathSampler:
    """Create the sampler for words with these `huffman_paths` and occurrences.

    The slots are sized so that about one tile in ten overflows. A tile without margins scores all its nodes
    in one product, so its segments are single nodes. In any other tile, each segment is one product, and the
    top is left empty, since scoring all of it would cost as much as it saves.
    """
    segment_length, top = (4, 0) if tile_sampler.shape.margin else (1, _TOP_NODES)
    centers = tile_sampler.shape.centers
    top_signs, branches = _split_at_top(nodes, signs, top)
    branches = np.pad(branches, [(0, 0), (0, -branches.shape[1] % segment_length)])
    branches = branches.reshape(len(nodes), -1, segment_length)
    depths = np.count_nonzero(branches[:, :, 0], axis=1).astype(np.int32)
    mean = np.average(depths, weights=occurrences)
    variance = np.average((depths - mean) ** 2, weights=occurrences)
    slots = centers * mean + 1.2 * np.sqrt(centers * variance)
    lanes = 16 // segment_length  # A multiple of 16 nodes fills the CPU's SIMD registers.
    return PathSampler(tile_sampler, top_signs, branches, depths, lanes * max(int(np.ceil(slots / lanes)), 1))


def _split_at_top(nodes: np.ndarray, signs: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each word's sign at each node of the top, and the branches of the rest of its path."""
    in_top = (signs != 0) & (nodes < top)
    top_signs = np.zeros((len(nodes), min(top, nodes.max() + 1)), np.int8)
    top_signs[np.nonzero(in_top)[0], nodes[in_top]] = signs[in_top]
    below_top = (signs != 0) & ~in_top
    lengths = below_top.sum(axis=1, keepdims=True)
    branches = np.zeros((len(nodes), max(lengths.max(), 1)), np.int32)
    branches[np.arange(branches.shape[1]) < lengths] = signs[below_top] * (nodes[below_top] + 1)
    return top_signs, branches


def create_objective(settings: Prediction, targets: Targets, tile_length: int) -> Objective:
    """Create the objective for the Huffman tree of all the model's words."""
    occurrences = targets.occurrences
    nodes, signs = (part[targets.model_rows] for part in huffman_paths(targets.model_counts))
    depth = np.average(np.count_nonzero(signs, axis=1), weights=occurrences)
    return Objective(
        rows=len(targets.model_counts) - 1,
        sampler=partial(create_path_sampler, nodes, signs, occurrences),
        ids=lambda batch: [np.arange(batch.top_signs.shape[2], dtype=np.int32), batch.nodes],
        loss=loss,
        pair_loss=pair_loss,
        untrained_loss=float(depth) * math.log(2),
        cost=3,
        predictions=lambda weights, batch: jnp.sum(
            weights.reshape(len(weights), -1), where=batch.first[:, None]
        ),
    )


def freeze_outputs(
    settings: Prediction, counts: np.ndarray, outputs: np.ndarray, step_count: int
) -> FrozenOutputs:
    """Each word's full path is one segment, so the top of the tree is left empty."""

    def frozen_loss(arrays: dict, step: Array, tiles: Tiles, hidden: Array, weights: Array) -> Array:
        nodes, signs = (part.take(tiles.centers, 0, mode="clip") for part in arrays["paths"])
        center_indices = jnp.broadcast_to(jnp.arange(tiles.shape.centers), tiles.centers.shape)
        batch = PathBatch(tiles, signs[:, :, :0], nodes, signs, center_indices, jnp.ones(len(nodes), bool))
        loss_fn = pair_loss if weights.ndim == 3 else loss
        return loss_fn(hidden, (arrays["outputs"][:0], arrays["outputs"][nodes]), weights, batch)

    return FrozenOutputs({"paths": huffman_paths(counts)}, frozen_loss)


def loss(hidden: Array, outputs: Any, weights: Array, batch: PathBatch) -> Array:
    """Score each segment of a path (a few consecutive nodes) against its center's hidden vector."""
    top, nodes = outputs
    left, right = (
        weights[:, :, None] * branch_mask for branch_mask in _compute_branch_masks(batch.top_signs, weights)
    )
    top_loss = _top_loss(hidden, top, left, right)
    # Without the barrier, XLA computes these again inside the loops below, which it then cannot vectorize.
    weights, signs = jax.lax.optimization_barrier((weights, batch.signs.astype(weights.dtype)))
    tiles, centers = weights.shape
    center_indices = (batch.owners + centers * np.arange(tiles, dtype=np.int32)[:, None]).ravel()
    hidden, weights = (
        jax.lax.collapse(a, 0, 2).take(center_indices, 0, mode="clip") for a in (hidden, weights)
    )
    nodes, signs = (jax.lax.collapse(array, 0, 2) for array in (nodes, signs))
    return top_loss + jnp.sum(weights * jax.vmap(losses.hierarchical_softmax)(hidden, nodes, signs))


def pair_loss(hidden: Array, outputs: Any, weights: Array, batch: PathBatch) -> Array:
    """Each hidden vector scores all of its tile's nodes, with the weight of each node's center."""
    top, nodes = outputs
    left, right = (weights @ branch_mask for branch_mask in _compute_branch_masks(batch.top_signs, weights))
    top_loss = _top_loss(hidden, top, left, right)
    center_indices = batch.owners.repeat(nodes.shape[2], axis=1)
    weights = weights @ jax.nn.one_hot(center_indices, weights.shape[2], axis=1, dtype=weights.dtype)
    signs = batch.signs.reshape(len(nodes), 1, -1)
    left, right = (weights * branch_mask for branch_mask in _compute_branch_masks(signs, weights))
    batched_loss = jax.vmap(jax.vmap(losses.logistic, in_axes=(0, None, 0, 0)))
    return top_loss + batched_loss(hidden, jax.lax.collapse(nodes, 1, 3), left, right).sum()


def _top_loss(hidden: Array, top: Array, left: Array, right: Array) -> Array:
    """Every hidden vector scores the top of the tree, with the branch weights `left` and `right`."""
    hidden, left, right = (jax.lax.collapse(array, 0, 2) for array in (hidden, left, right))
    return jax.vmap(losses.logistic, in_axes=(0, None, 0, 0))(hidden, top, left, right).sum()


def _compute_branch_masks(signs: Array, dtype_source: Array) -> tuple[Array, Array]:
    return (signs > 0).astype(dtype_source.dtype), (signs < 0).astype(dtype_source.dtype)


FACTORY = ObjectiveFactory(
    "hierarchical", create_objective, freeze_outputs, compute_max_row_frequency=lambda _: _ROOT_FREQUENCY
)
