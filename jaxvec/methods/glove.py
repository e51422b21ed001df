"""GloVe: fit the logarithms of the counts by weighted least squares.

Training uses one packed table, with a row per word: `[input, bias, zeros, output, bias, zeros]`.
One read of a context's row then serves both the cell `(i, j)` and its mirror `(j, i)`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxvec import losses
from jaxvec.core.devices import create_thread_pool
from jaxvec.core.limits import check_memory
from jaxvec.core.types import PADDING, Machine, Tables, Uniform
from jaxvec.counts.tile_file import CELLS_PER_TILE, TileFile
from jaxvec.methods.customization import add_penalty
from jaxvec.methods.data import create_empty_model
from jaxvec.methods.spec import Algorithm
from jaxvec.methods.warm_start import WarmStart, apply_warm_start, merge_vocabularies
from jaxvec.model import record_custom_parts
from jaxvec.optimizers.builtin import create_optimizer
from jaxvec.prediction.sampling import shuffle_groups
from jaxvec.prediction.tiles import declare_static_field, select_step_tiles
from jaxvec.settings.fields import fill_defaults
from jaxvec.settings.method_settings import GloVe
from jaxvec.training.defaults import (
    choose_batch_size,
    compute_prose_score,
    interpolate_geometric,
    resolve_learning_rate,
    resolve_workers,
)
from jaxvec.training.divergence import MAX_MEAN_LOSS
from jaxvec.training.task import Task

_TABLE_NAMES = "inputs", "input_biases", "outputs", "output_biases"
_INITIAL_NORM = 0.5  # The norm of an initial vector.
_RELATIVE_CELL_COST = 0.2  # The time that a stored cell takes, relative to a word of default skip-gram.

_PRIOR_CELLS = 500  # A pseudocount added to each word's cells, which stabilizes the rates of rare words.
# The initial biases underestimate a log count by this much, so co-occurring words' dot products increase.
_RESIDUAL = 2
_EPSILON = 1e-15
GLOVE_EPOCHS = 6  # The minimum automatic epoch count. A smaller matrix gets more.


class CellBatch(NamedTuple):
    """One step of GloVe. A tile holds some cells of one word's row of the co-occurrence matrix.

    A symmetric matrix stores one triangle, so its cell `(i, j)` also represents the mirror cell `(j, i)`.

    Attributes:
        words: The id of each tile's word, `[tiles]`.
        contexts: The id of each cell's context word, `[tiles, cells]`.
        counts: The count in each cell, `[tiles, cells]`. It is zero for padding.
        shares: The weight of each cell and of its mirror, `[tiles, 2, cells]`.
    """

    words: Int[Array, " tiles"]
    contexts: Int[Array, "tiles cells"]
    counts: Float[Array, "tiles cells"]
    shares: Float[Array, "tiles 2 cells"]


def decode_records(records: Array, symmetric: bool) -> CellBatch:
    """Decode the records of a `TileFile`."""
    words, contexts = records[:, 0], records[:, 1 : 1 + CELLS_PER_TILE]
    counts = jax.lax.bitcast_convert_type(records[:, 1 + CELLS_PER_TILE :], jnp.float32)
    cell_weights = (counts > 0).astype(counts.dtype)
    if symmetric:  # A cell of the diagonal is its own mirror.
        cell_weights *= jnp.where(words[:, None] == contexts, 0.5, 1.0)
    mirror_mask = np.array([1, symmetric], np.float32)[None, :, None]
    return CellBatch(words, contexts, counts, cell_weights[:, None] * mirror_mask)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CellSampler:
    tiles_per_step: int = declare_static_field()  # The number of tiles in a step.
    symmetric: bool = declare_static_field()

    def max_steps(self, block_length: int) -> int:
        return -(-block_length // self.tiles_per_step)

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[Array, Array]:
        """The block is in random order already, and ends with empty tiles."""
        if shuffle:
            tile_ids = jnp.where(block[:, 0] == PADDING, PADDING, jnp.arange(len(block), dtype=jnp.int32))
            block = block[shuffle_groups(key, tile_ids)]
        return block, jnp.sum(block[:: self.tiles_per_step, 0] != PADDING, dtype=jnp.int32)

    def batch(self, block: Array, step: Array) -> CellBatch:
        return decode_records(select_step_tiles(block, step, self.tiles_per_step), self.symmetric)


def build_task(settings: GloVe, tiles: TileFile, start: WarmStart) -> Task:
    dim = settings.dim
    word_count = len(tiles.vocabulary.words)
    check_memory(16 * word_count * dim)
    statistics = compute_count_statistics(tiles, settings.x_max, settings.alpha)
    model = create_empty_model(settings, tiles.counts, "weighted squared error per cell, halved")
    if settings.objective:
        model = record_custom_parts(model, ["objective"])

    def override_settings(values: dict[str, Any]) -> Task:
        x_max, alpha = (jnp.asarray(values.get(name, vars(settings)[name])) for name in ("x_max", "alpha"))
        statistics = compute_count_statistics(tiles, x_max, alpha)
        return packed_task._replace(
            init=lambda uniform: pack_tables(_init_tables(settings, statistics, uniform)),
            loss=partial(loss, dim, x_max, alpha),
            scales={"joined": statistics.compute_scales()},
        )

    task = Task(
        settings=settings,
        data=tiles,
        sampler=CellSampler(settings.batch_size // CELLS_PER_TILE, tiles.counts.header.symmetric),
        init=partial(_init_tables, settings, statistics),
        ids=lambda batch: {"joined": [batch.words, batch.contexts]},
        loss=partial(loss, dim, settings.x_max, settings.alpha),
        predictions=lambda batch: batch.shares.sum(),
        optimizer=create_optimizer(
            settings, compute_glove_learning_rate(settings.epochs), compute_glove_max_update_norm(tiles)
        ),
        vectors=lambda tables: unpack_tables(dim, tables)["inputs"] + unpack_tables(dim, tables)["outputs"],
        to_model=lambda tables: replace(model, tables=tables, vector_tables=["inputs", "outputs"]),
        from_model=lambda model: pack_tables(model.tables),
        reads=statistics.cells.max(axis=0) / 2,
        cost=_RELATIVE_CELL_COST,
        scales={"joined": statistics.compute_scales().astype(np.float32)},
        untrained_loss=statistics.compute_untrained_loss(),
        loss_limit=statistics.compute_loss_limit(),
        vary=override_settings,
    )
    task = apply_warm_start(
        task, start, merge_vocabularies(start, tiles.vocabulary), _get_inherited_tables(start)
    )
    packed_task = task._replace(
        init=lambda uniform: pack_tables(task.init(uniform)),
        to_model=lambda tables: task.to_model(jax.tree.map(np.array, unpack_tables(dim, tables))),
        frozen={"joined": task.frozen["inputs"]} if task.frozen else {},
    )
    if settings.objective is None and settings.penalty is None:
        return packed_task
    custom_task = packed_task._replace(untrained_loss=None, loss_limit=MAX_MEAN_LOSS, vary=None)
    if settings.objective:
        custom_task = custom_task._replace(loss=partial(_sum_custom_losses, dim, settings.objective))
    if settings.penalty:
        penalty = settings.penalty(task.words)
        return add_penalty(custom_task, penalty, "joined", lambda rows: task.vectors({"joined": rows}))
    return custom_task


def _sum_custom_losses(dim: int, function: Callable, rows: dict[str, Any], batch: CellBatch) -> Array:
    """Return half the sum of `function` over the cells of `batch` and their mirrors."""
    words, contexts = (part.reshape(*part.shape[:-1], 2, -1) for part in rows["joined"])
    counts = jnp.where(
        batch.counts > 0, batch.counts, 1
    )  # Padding has no weight, but its loss must be finite.

    def compute_cell_losses(word: Array, context: Array, count: Array) -> Array:
        directions = (word[0], context[1]), (context[0], word[1])
        return jnp.stack([function(i[:dim], j[:dim], i[dim], j[dim], count) for i, j in directions])

    cell_losses = jax.vmap(jax.vmap(compute_cell_losses, (None, 0, 0), out_axes=1))(words, contexts, counts)
    return jnp.sum(batch.shares * cell_losses) / 2


def loss(dim: int, x_max: ArrayLike, alpha: ArrayLike, rows: dict[str, Any], batch: CellBatch) -> Array:
    """Return half the summed `losses.glove` of `batch`, which is the cost that Stanford's program reports.

    Slicing the contexts' rows is slow, so the word's vector is padded to their full width instead. In the dot
    product it lines up with the context's vector, a 1 lines up with the context's bias, and zeros cancel the
    other half of the row.
    """
    words, contexts = rows["joined"]
    halves = words.reshape(len(words), 2, 1, -1)
    vectors = jnp.where(np.arange(halves.shape[-1])[None, None, None] == dim, 1, halves)
    padded_vectors = (vectors * np.eye(2, dtype=np.float32)[None, ::-1, :, None]).reshape(len(words), 2, -1)

    def cell_loss(word: Array, bias: Array, context: Array, count: Array) -> Array:
        return losses.glove(word, context, bias, 0, count, x_max, alpha)

    batched_cell_loss = jax.vmap(jax.vmap(jax.vmap(cell_loss, (None, None, 0, 0)), (0, 0, None, None)))
    return (
        jnp.sum(
            batch.shares * batched_cell_loss(padded_vectors, halves[:, :, 0, dim], contexts, batch.counts)
        )
        / 2
    )


def pack_tables(tables: Tables) -> Tables:
    """Concatenate the model's four NumPy or JAX tables into the single table that is trained.

    Each half is zero-padded to a multiple of four, which lets XLA vectorize a whole row.
    """
    inputs, input_biases, outputs, output_biases = (tables[name] for name in _TABLE_NAMES)
    zeros = np.zeros((len(inputs), 3 - inputs.shape[1] % 4), inputs.dtype)
    parts = [inputs, input_biases[:, None], zeros, outputs, output_biases[:, None], zeros]
    return {"joined": inputs.__array_namespace__().concat(parts, axis=1)}


def unpack_tables(dim: int, tables: Tables) -> Tables:
    """Split the packed table into the model's four tables."""
    halves = tables["joined"].reshape(len(tables["joined"]), 2, -1)
    parts = [halves[:, half, columns] for half in range(2) for columns in (slice(dim), dim)]
    return dict(zip(_TABLE_NAMES, parts, strict=True))


def _init_tables(settings: GloVe, statistics: CountStatistics, uniform: Uniform) -> Tables:
    """Return small random vectors, and biases fitted to `statistics`."""
    biases = statistics.compute_biases()
    scale = _INITIAL_NORM * compute_glove_rate_scale(settings.epochs) * math.sqrt(3 / settings.dim)
    vectors = (2 * uniform((*biases.shape, settings.dim)) - 1) * scale
    biases = biases.astype(vectors.dtype)
    return dict(zip(_TABLE_NAMES, [vectors[0], biases[0], vectors[1], biases[1]], strict=True))


def _get_inherited_tables(start: WarmStart) -> Tables:
    """Return the tables of `start` if it is a GloVe model, or else half of each vector in each table."""
    if start.model and start.model.method == GloVe.name:
        return start.model.tables
    return dict.fromkeys(["inputs", "outputs"], start.vectors.matrix / 2)


class CountStatistics(NamedTuple):
    """Sums over each word's row and column of the matrix, where `x` is a count and `f` is its weight.

    Each field is a NumPy or JAX array of shape `[2, words]`.
    """

    cells: Any
    f: Any
    f_squared: Any
    f_log_x: Any
    f_log_x_squared: Any

    def compute_biases(self) -> np.ndarray:
        """Return input and output biases that predict about each word's mean log count less `_RESIDUAL`."""
        weights = self.f + _EPSILON
        return self.f_log_x / weights - (self.f_log_x.sum() / weights.sum() + _RESIDUAL) / 2

    def compute_scales(self) -> np.ndarray:
        """Return each word's rate factor. As in AdaGrad, it is the inverse root of a sum of squares.

        The sum is that of the word's squared weights.
        """
        prior = _PRIOR_CELLS * self.f_squared.sum() / self.cells.sum()
        return (self.f_squared.max(axis=0) + prior + _EPSILON) ** -0.5

    def compute_untrained_loss(self) -> float:
        """Return the mean loss of an error of `_RESIDUAL`, about the minimum for the initial biases."""
        return _RESIDUAL**2 / 2 * self.f[0].sum() / self.cells[0].sum()

    def compute_loss_limit(self) -> float:
        """Return the mean loss that indicates divergence.

        It is six times the mean loss of predicting zero plus that of an error of `_RESIDUAL`.
        """
        return 3 * (self.f_log_x_squared + _RESIDUAL**2 * self.f).sum() / self.cells.sum()


def compute_count_statistics(tiles: TileFile, x_max: Any, alpha: Any) -> CountStatistics:
    """Sum over all the counts, in float64 unless `x_max` or `alpha` is a JAX array, which may be traced."""
    shape = len(tiles.vocabulary.words), tiles.counts.header.symmetric
    compute_block = partial(_compute_block_statistics, *shape, x_max, alpha)
    if isinstance(x_max, jax.Array) or isinstance(alpha, jax.Array):
        return CountStatistics(
            *jax.lax.map(compute_block, np.stack(list(tiles.iterate_arrays()))).sum(axis=0)
        )
    with create_thread_pool(1) as pool:
        parts = (np.array(compute_block(block), np.float64) for block in tiles.iterate_arrays())
        return CountStatistics(*pool.submit(lambda: reduce(np.add, parts)).result())


@partial(jax.jit, static_argnums=(0, 1))
def _compute_block_statistics(
    word_count: int, symmetric: bool, x_max: ArrayLike, alpha: ArrayLike, block: Array
) -> Array:
    tiles = decode_records(block, symmetric)
    f = losses.glove_weight(tiles.counts, x_max, alpha)
    log_counts = jnp.log(jnp.where(tiles.counts > 0, tiles.counts, 1))
    terms = jnp.stack([jnp.ones_like(f), f, f * f, f * log_counts, f * log_counts**2], axis=-1)
    terms *= tiles.shares[:, 0, :, None]
    zeros = jnp.zeros((word_count, terms.shape[-1]), terms.dtype)
    sums = jnp.stack([zeros.at[tiles.words].add(terms.sum(axis=1)), zeros.at[tiles.contexts].add(terms)])
    return jnp.moveaxis(sums + sums[::-1] if symmetric else sums, -1, 0)


def compute_glove_max_update_norm(tiles: TileFile) -> float:
    """Return the limit on the norm of a row's update: 10 for prose, down to 3 for items."""
    return interpolate_geometric(compute_prose_score(tiles), 3, 10)


def compute_glove_learning_rate(epochs: int) -> float:
    """Return row AdaGrad's automatic rate, before the per-word scale."""
    return 2.8 * compute_glove_rate_scale(epochs)


def compute_glove_rate_scale(epochs: int) -> float:
    """Return the factor for the rate and initial norm: `sqrt(GLOVE_EPOCHS / epochs)` clipped to [0.5, 1].

    Lower values of both leave less noise after a long run. The runs with the most epochs are on tiny
    matrices and take few steps in total, so a factor below 0.5 would underfit them.
    """
    return min(max(math.sqrt(GLOVE_EPOCHS / epochs), 0.5), 1)


def resolve_settings(settings: GloVe, tiles: TileFile, machine: Machine) -> GloVe:
    scaled_epochs = int(GLOVE_EPOCHS * math.sqrt(400_000 / tiles.tiles))  # A quarter of the cells doubles it.
    settings = fill_defaults(settings, epochs=min(max(scaled_epochs, GLOVE_EPOCHS), 100))
    # In a small corpus few counts reach 100, so most cells would have almost no weight.
    prose_x_max = np.clip(6e-6 * tiles.vocabulary.counts.sum(), 1, 100)
    settings = fill_defaults(
        settings, x_max=interpolate_geometric(compute_prose_score(tiles), 100, prose_x_max)
    )
    total_tile_count = tiles.tiles * settings.epochs
    settings = resolve_workers(
        settings, 8 * total_tile_count, machine
    )  # A tile of cells counts as eight words.
    batch_size = settings.batch_size or CELLS_PER_TILE * choose_batch_size(
        settings, total_tile_count, 16, 256, machine
    )
    settings = replace(settings, batch_size=CELLS_PER_TILE * max(1, batch_size // CELLS_PER_TILE))
    return resolve_learning_rate(settings, compute_glove_learning_rate(settings.epochs), sgd_rate=0.05)


ALGORITHM = Algorithm(resolve_settings, build_task)
