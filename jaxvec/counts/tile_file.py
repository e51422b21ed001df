"""Partition a count matrix into tiles. A tile is a group of cells from one row, scored together."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from jaxvec.core.scratch import TemporaryArrayFile
from jaxvec.core.threads import map_with_prefetch
from jaxvec.core.types import PADDING
from jaxvec.counts.cooccurrences import Cooccurrences
from jaxvec.counts.sorting import Cells
from jaxvec.text.vocabulary import Vocabulary

CELLS_PER_TILE = 32  # The number of cells in a tile.
# The number of int32s in a tile's record: its word, its contexts, and its counts as float32 bits.
_RECORD_LENGTH = 1 + 2 * CELLS_PER_TILE
_MAX_GROUP_SIZE = 64  # Shuffling reads up to this many consecutive tiles at once.
_SCAN_CHUNK_SIZE = 1 << 14  # `iterate_arrays` reads this many tiles at once.


class TileFile:
    """The stored cells of a count matrix, as tiles in a temporary file."""

    unit = "cells"

    def __init__(self, counts: Cooccurrences, seed: int) -> None:
        self.counts = counts
        self._file = TemporaryArrayFile()
        self.vocabulary = Vocabulary(counts.words, np.array(counts.header.counts, np.int64))
        self.tokenizer = counts.header.settings.get("tokenizer")
        self.tiles = 0
        self.size = 0  # The number of cells, including the transposed cells of a symmetric matrix.

        def pack_batch(item: tuple[int, Cells]) -> tuple[np.ndarray, int]:
            batch_index, cells = item
            transposed_count = (
                int(np.count_nonzero(cells.rows != cells.columns)) if counts.header.symmetric else 0
            )
            return _pack_tiles(cells, [seed, 0, batch_index]), len(cells.rows) + transposed_count

        for records, cell_count in map_with_prefetch(pack_batch, enumerate(counts.stored())):
            self._file.write(records)
            self.tiles += len(records)
            self.size += cell_count

    @property
    def length(self) -> int:
        """The capacity of the tiles in cells, including padding."""
        return self.tiles * CELLS_PER_TILE

    def iterate_arrays(self) -> Iterator[np.ndarray]:
        """Yield all tiles in order, in chunks of equal size. The last chunk is padded with empty tiles."""
        for start in range(0, self.tiles, _SCAN_CHUNK_SIZE):
            yield self._file.read_into(
                _create_empty_tiles(min(_SCAN_CHUNK_SIZE, self.tiles)), 4 * _RECORD_LENGTH * start
            )

    def partition_blocks(self, blocks: int, random: np.random.Generator) -> list[Callable[[], np.ndarray]]:
        """Randomly partition the tiles into blocks of equal size, and return a reader for each block."""
        group_size = min(_MAX_GROUP_SIZE, -(-self.tiles // (_MAX_GROUP_SIZE * blocks)))
        group_starts = np.array_split(random.permutation(np.arange(0, self.tiles, group_size)), blocks)
        size = len(group_starts[0]) * group_size + 1
        seeds = random.integers(2**63, size=blocks).tolist()
        return [
            partial(self._read_block, starts, group_size, size, seed)
            for starts, seed in zip(group_starts, seeds, strict=True)
        ]

    def _read_block(self, starts: np.ndarray, group_size: int, size: int, seed: int) -> np.ndarray:
        """Read the tile groups at `starts` and shuffle the tiles. At least one empty tile follows them."""
        block = _create_empty_tiles(size)
        tile_count = 0
        for start in starts.tolist():
            self._file.read_into(block[tile_count : tile_count + group_size], 4 * _RECORD_LENGTH * start)
            tile_count += min(group_size, self.tiles - start)
        block[:tile_count] = block.take(np.random.default_rng(seed).permutation(tile_count), axis=0)
        return block


def _pack_tiles(cells: Cells, seed: list[int]) -> np.ndarray:
    """Pack the cells into tiles, in random order.

    A row's cells are assigned to its tiles round-robin, so each tile has both frequent and rare contexts.
    """
    row_starts = np.flatnonzero(np.diff(cells.rows, prepend=-1)).astype(np.int32)
    row_lengths = np.diff(row_starts, append=np.int32(len(cells.rows)))
    tile_counts = -(-row_lengths // CELLS_PER_TILE)
    ranks = np.arange(len(cells.rows), dtype=np.int32) - row_starts.repeat(row_lengths)
    slots, tile_offsets = np.divmod(ranks, tile_counts.repeat(row_lengths))
    flat_indices = (np.cumsum(tile_counts) - tile_counts).repeat(row_lengths)
    flat_indices += tile_offsets
    flat_indices *= _RECORD_LENGTH
    flat_indices += slots
    records = _create_empty_tiles(int(tile_counts.sum()))
    records[:, 0] = cells.rows[row_starts].repeat(tile_counts)
    records.ravel()[1:][flat_indices] = cells.columns
    records.ravel()[1 + CELLS_PER_TILE :].view(np.float32)[flat_indices] = cells.values
    return records.take(np.random.default_rng(seed).permutation(len(records)), axis=0)


def _create_empty_tiles(size: int) -> np.ndarray:
    return np.tile(
        np.repeat(np.array([PADDING, 0], np.int32), [1 + CELLS_PER_TILE, CELLS_PER_TILE]), (size, 1)
    )
