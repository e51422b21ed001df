"""Split text into tiles: short runs of words whose pairs are scored together.

A tile reads each of its words' rows once, and turns its pairs into one small matrix product.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxvec.core.types import PADDING
from jaxvec.prediction.contexts import WindowKind, compute_context_probabilities
from jaxvec.prediction.sampling import (
    compact_array,
    convert_bits_to_integers,
    convert_bits_to_uniform,
    draw_random_bits,
    shuffle_groups,
    shuffle_lines,
)
from jaxvec.text.runs import LINE_END


def declare_static_field() -> Any:
    """Declare a dataclass field that JAX treats as a constant at compile time, and not as an array."""
    return field(metadata={"static": True})


class TileShape(NamedTuple):
    """The layout of a tile, which is a run of center words with a margin of context words on each side.

    word2vec draws each center's radius from 1 to `window`, and pairs it with the words within it. So does a
    tile whose margin is `window` words. A loss that is a sum over pairs needs only the right expected
    weights. Its tiles have no margin, which saves reading those rows, and their edges move at random with
    each block.

    Attributes:
        centers: The number of center words in a tile.
        margin: The number of words on each side that serve only as context.
        window: The maximum distance between a center and its context.
        kind: A `random` window has a random radius, and a `fixed` one always reaches `window`. A `whole` one
            is fixed too, on lines whose words are shuffled.
    """

    centers: int
    margin: int
    window: int
    kind: WindowKind

    @property
    def span(self) -> int:
        """The number of words in a tile, margins included."""
        return self.centers + 2 * self.margin

    @property
    def middle(self) -> slice:
        """The slice of the centers among a tile's words."""
        return slice(self.margin, self.margin + self.centers)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiles:
    """Short runs of consecutive words, whose predictions are scored together.

    A tile has `span` positions, of which the middle `centers` hold its center words. A position with no
    word has the id `PADDING`, and is in no pair.

    Attributes:
        words: The word ids, `[tiles, span]`.
        lines: Ids that are equal for the words of one line within a tile, `[tiles, span]`.
        radii: The radius of each center's window, `[tiles, centers]`, or None if radii are not drawn.
        tags: The tag of each center's line, `[tiles, centers]`, or None if the corpus has no tags.
        emphasis: A factor for the loss of predicting each center, `[tiles, centers]`, or None for no factor.
        shape: The layout of a tile, with its `centers`, `margin`, `span` and `window`. It is not traced.
    """

    words: Int[Array, "tiles span"]
    lines: Int[Array, "tiles span"]
    radii: Int[Array, "tiles centers"] | None
    tags: Int[Array, "tiles centers"] | None
    emphasis: Float[Array, "tiles centers"] | None
    shape: TileShape = declare_static_field()

    @property
    def centers(self) -> Int[Array, "tiles centers"]:
        """The ids of the center words, `[tiles, centers]`."""
        return self.words[:, self.shape.middle]

    @property
    def offsets(self) -> Int[np.ndarray, "centers span"]:
        """The signed offset of each position from each center, `[centers, span]`. Negative is before."""
        positions = np.arange(self.shape.span, dtype=np.int32)
        return positions - positions[self.shape.middle, None]

    @property
    def weights(self) -> Float[Array, "tiles centers span"]:
        """The weight of each word as a context of each center, `[tiles, centers, span]`.

        It is 0 for the center itself, and outside the window or the line.
        """
        centers, margin, window, kind = self.shape
        distances = np.abs(self.offsets)[None]
        window_weights: Any = compute_context_probabilities(distances, window, kind)
        if self.radii is not None:
            window_weights = (distances > 0) & (distances <= self.radii[:, :, None])
        elif not margin:  # Compensate for the pairs that are lost because they cross a tile boundary.
            window_weights = window_weights / (1 - distances / centers)
        same_line = self.lines[:, self.shape.middle, None] == self.lines[:, None, :]
        return same_line.astype(np.float32) * window_weights.astype(np.float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TileSampler:
    keep_probabilities: np.ndarray  # Each word's probability of being kept by subsampling.
    tags: np.ndarray | None  # The tag of each line.
    shape: TileShape = declare_static_field()
    tiles_per_step: int = declare_static_field()  # The number of tiles in a step.

    def max_steps(self, block_length: int) -> int:
        return -(-(block_length + self.shape.centers) // (self.shape.centers * self.tiles_per_step))

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[Tiles, Array]:
        """Return the tiles of `block` in random order, followed by empty ones, and their step count."""
        centers, margin, window, kind = self.shape
        span = self.shape.span
        keep_key, window_key = jax.random.split(key)
        block = shuffle_lines(block, window_key) if kind == "whole" else block
        bits = draw_random_bits(keep_key, (len(block) + 1,))
        words, line_starts, tags, size = self._subsample(block, bits[:-1])
        tile_count = self.max_steps(len(block)) * self.tiles_per_step
        if shuffle:
            order: Any = shuffle_groups(jax.random.fold_in(key, 2), jnp.arange(tile_count, dtype=jnp.int32))
        else:  # The host has shuffled the passages, so one order of the tiles serves all blocks.
            order = np.random.default_rng([0, 0]).permutation(tile_count)
        starts = jnp.asarray(order * centers, np.int32) - convert_bits_to_integers(bits[-1], centers)
        starts, count = compact_array(starts < size, starts)
        offsets = jnp.minimum(starts, size + margin) + span - margin
        words, line_starts, tags = jax.tree.map(
            lambda array: jax.vmap(lambda offset: jax.lax.dynamic_slice(array, [offset], [span]))(offsets),
            (words, line_starts, tags),
        )
        # Each padding position gets a unique line id.
        padding_line_ids = ~np.arange(span, dtype=np.int32)[None]
        lines = jnp.where(words == PADDING, padding_line_ids, jnp.cumsum(line_starts, 1, jnp.int32))
        has_random_radii = margin and kind == "random"
        radii = (
            1 + convert_bits_to_integers(draw_random_bits(window_key, (len(words), centers)), window)
            if has_random_radii
            else None
        )
        tags = None if tags is None else tags[:, self.shape.middle]
        return Tiles(words, lines, radii, tags, None, self.shape), -(-count // self.tiles_per_step)

    def batch(self, tiles: Any, step: Array) -> Any:
        return select_step_tiles(tiles, step, self.tiles_per_step)

    def _subsample(self, block: Array, bits: Array) -> tuple[Array, Array, Array | None, Array]:
        """Drop words at random and compact the rest, so that windows extend past dropped words.

        Return the kept words with a tile's span of padding on each side, whether each starts a line, the
        tag of each, and their number.
        """
        padding = self.shape.span
        is_line_end = block < 0
        length = len(block) + 2 * padding
        is_kept = ~is_line_end & (
            convert_bits_to_uniform(bits) < jnp.take(self.keep_probabilities, block, mode="clip")
        )
        ranks = jnp.cumsum(is_kept, dtype=jnp.int32)
        # One scatter fills two halves. The kept words go in the first, and each line-end marker goes in the
        # second, at the index of the word that follows it.
        # The dropped words are written to a dummy index, which is faster than masking them.
        positions = jnp.where(
            is_kept, padding + ranks - 1, jnp.where(is_line_end, length + padding + ranks, 2 * length)
        )

        def scatter_values(values: Array) -> Array:
            empty = jnp.full(2 * length + 1, PADDING, values.dtype)
            return empty.at[positions].set(values, wrap_negative_indices=False)

        halves = scatter_values(block)
        tags = None
        if self.tags is not None:
            marker_indices = jnp.where(is_line_end, jnp.arange(len(block), dtype=jnp.int32), len(block) - 1)
            lines = LINE_END - block[jax.lax.cummin(marker_indices, reverse=True)]
            tags = scatter_values(jnp.take(self.tags, lines, mode="clip"))[:length]
        return halves[:length], halves[length:-1] < 0, tags, ranks[-1]


def select_step_tiles(tiles: Any, step: Array, tiles_per_step: int) -> Any:
    """Return the rows for `step` of a pytree of arrays that have a row for each tile.

    It is a gather, since XLA does not vectorize a loop into which it has fused a dynamic slice.
    """
    positions = step * tiles_per_step + np.arange(tiles_per_step, dtype=np.int32)
    return jax.tree.map(lambda array: array.take(positions, 0, mode="clip"), tiles)
