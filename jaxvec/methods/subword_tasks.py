"""fastText's subwords: a word's input is the mean of its subword rows (its word row and n-gram rows)."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int
from scipy import sparse

from jaxvec.core.limits import check_memory
from jaxvec.core.types import PADDING, Ids, Tables, Uniform
from jaxvec.methods.warm_start import WarmStart
from jaxvec.model import Model
from jaxvec.text.ngrams import Ngrams
from jaxvec.training.composition import SUBWORD_TABLE, Composition, compose_rows
from jaxvec.training.task import Task, create_random_rows
from jaxvec.vectors.subwords import Subwords

# The fractions of a word's update that are applied to its word row and to each n-gram row. More weight on
# the n-grams improves accuracy on inflections.
WORD_ROW_RATE = 0.3
NGRAM_ROW_RATE = 0.5

_CAPACITY_DEVIATIONS = 4  # A step's capacity is its mean subword count plus this many standard deviations.


class SubwordIndex(NamedTuple):
    """A vocabulary's subwords, with ids in order of decreasing frequency."""

    membership_matrix: sparse.csr_array  # A row for each word, with a 1 at each of its subwords.
    word_row_ids: np.ndarray  # The subword id of each word's row.
    buckets: np.ndarray  # The n-grams' buckets that are in use, in order.
    ngram_row_ids: np.ndarray  # The subword id of each of those buckets.


def build_subword_index(ngrams: Ngrams, words: list[str], occurrences: np.ndarray) -> SubwordIndex:
    segment_ids, buckets = ngrams.hash_words(words)
    buckets, indices = np.unique(buckets, return_inverse=True)
    sizes = np.bincount(segment_ids, minlength=len(words)) + 1
    word_ids = np.arange(len(words))
    bounds = np.append(0, np.cumsum(sizes)).astype(np.int32)
    subword_ids = np.insert(len(words) + indices, bounds[:-1] - word_ids, word_ids)
    order = np.argsort(-np.bincount(subword_ids, occurrences.repeat(sizes)), kind="stable")
    ranks = np.argsort(order).astype(np.int32)
    membership_matrix = sparse.csr_array((np.ones(len(subword_ids), np.float32), ranks[subword_ids], bounds))
    return SubwordIndex(membership_matrix, ranks[: len(words)], buckets, ranks[len(words) :])


def add_subwords(task: Task, ngrams: Ngrams, start: WarmStart) -> Task:
    """Add the table `pieces`, from which `inputs` is composed. A frozen word freezes its subword rows."""
    membership_matrix, word_row_ids, buckets, ngram_row_ids = build_subword_index(
        ngrams, task.words, task.reads
    )
    dim = task.settings.dim
    old_subwords = start.vectors.subwords
    check_memory(4 * dim * membership_matrix.shape[1])

    def init(uniform: Uniform) -> Tables:
        """Initialize the subword rows randomly, except for the n-grams that `start` has.

        The word row of each word in `start` is then set so that the word keeps its vector.
        """
        tables = task.init(uniform)
        subword_table = create_random_rows(uniform, membership_matrix.shape[1], dim)
        if old_subwords:
            rows = old_subwords.rows(buckets)
            subword_table[ngram_row_ids[rows >= 0]] = old_subwords.table[rows[rows >= 0]]
        if task.pretrained:
            is_known = [word in start.vectors for word in task.words]
            sizes = np.diff(membership_matrix.indptr)
            subword_table[word_row_ids[is_known]] += (
                (tables["inputs"] - compose_rows(membership_matrix, subword_table)) * sizes[:, None]
            )[is_known]
        return tables | {SUBWORD_TABLE: subword_table}

    def to_model(tables: Tables) -> Model:
        """The model keeps each word's composed vector, and every known n-gram's row by its bucket."""
        subwords = Subwords(ngrams, buckets, tables[SUBWORD_TABLE][ngram_row_ids])
        if old_subwords:
            merged_buckets, indices = np.unique(
                np.concatenate([buckets, old_subwords.buckets]), return_index=True
            )
            subwords = Subwords(
                ngrams, merged_buckets, np.concatenate([subwords.table, old_subwords.table])[indices]
            )
        model = task.to_model({name: table for name, table in tables.items() if name != SUBWORD_TABLE})
        return replace(model, tables=model.tables | subwords.tables())

    rates = np.full(membership_matrix.shape[1], NGRAM_ROW_RATE, np.float32)
    rates[word_row_ids] = WORD_ROW_RATE
    if "inputs" in task.frozen:
        rates[membership_matrix[task.frozen["inputs"]].indices] = 0
    return task._replace(
        init=init, to_model=to_model, composition=Composition("inputs", membership_matrix, rates)
    )


class PackedSubwords(NamedTuple):
    """The concatenated subwords of a step's words."""

    subword_ids: Int[Array, " slots"]
    segment_ids: Int[Array, " slots"]  # The index of each subword's word in the step.
    sizes: Int[Array, " words"]  # The number of packed subwords of each word.


def pack_subword_task(task: Task) -> Task:
    """If `task` has a composed table, return the equivalent task on the table `pieces`."""
    if not task.composition:
        return task
    table, membership_matrix, rates = task.composition
    sizes = np.diff(membership_matrix.indptr)
    mean = np.average(sizes, weights=task.reads)
    pack = partial(
        _pack_subwords,
        membership_matrix,
        mean,
        math.sqrt(np.average((sizes - mean) ** 2, weights=task.reads)),
    )

    def get_row_ids(batch: Any) -> Ids:
        row_ids = task.ids(batch)
        return row_ids | {SUBWORD_TABLE: pack(row_ids.pop(table).ravel()).subword_ids}

    def loss(rows: dict[str, Any], batch: Any) -> Array:
        words = task.ids(batch)[table]
        _, segment_ids, packed_sizes = pack(words.ravel())
        return task.loss(
            rows
            | {
                table: _compute_segment_means(rows[SUBWORD_TABLE], segment_ids, packed_sizes).reshape(
                    *words.shape, -1
                )
            },
            batch,
        )

    def compute_vectors(tables: Tables) -> Array:
        segment_ids = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
        return _compute_segment_means(
            jnp.asarray(tables[SUBWORD_TABLE])[membership_matrix.indices], segment_ids, sizes
        )

    # A word's update is the mean of its subwords' updates, and each receives a fraction of the gradient.
    scales = rates * ((task.reads * sizes) @ membership_matrix) / (task.reads @ membership_matrix)
    return task._replace(
        init=lambda uniform: {name: array for name, array in task.init(uniform).items() if name != table},
        ids=get_row_ids,
        loss=loss,
        vectors=compute_vectors,
        to_model=lambda tables: task.to_model(
            tables | {table: compose_rows(membership_matrix, np.asarray(tables[SUBWORD_TABLE]))}
        ),
        scales={SUBWORD_TABLE: scales.astype(np.float32)},
        composition=None,
    )


def _compute_segment_means(rows: Array, segment_ids: Any, sizes: Any) -> Array:
    """Return the mean of `rows` for each segment id. Padding is summed in an extra, discarded segment."""
    sums = jax.ops.segment_sum(rows, segment_ids, len(sizes) + 1, mode="promise_in_bounds")[:-1]
    return sums / jnp.maximum(sizes, 1).astype(sums.dtype)[:, None]


def _pack_subwords(
    membership_matrix: sparse.csr_array, mean: float, deviation: float, words: Array
) -> PackedSubwords:
    """Concatenate the subword ids of `words` into a fixed number of slots.

    If they do not fit, each word keeps a subset of its subwords, which varies between steps.
    """
    slot_count = 16 * math.ceil(
        (len(words) * mean + _CAPACITY_DEVIATIONS * deviation * len(words) ** 0.5) / 16
    )
    spans = np.column_stack([membership_matrix.indptr[:-1], np.diff(membership_matrix.indptr)]).astype(
        np.int32
    )
    start_offsets, sizes = jnp.asarray(spans).at[words].get(mode="fill", fill_value=0).T
    extra_sizes = jnp.maximum(sizes - 1, 0).astype(np.float32)
    free_slots = (slot_count - jnp.count_nonzero(sizes)).astype(np.float32)
    retained_sizes = extra_sizes * jnp.minimum(free_slots / jnp.maximum(extra_sizes.sum(), 1), 1)
    packed_sizes = jnp.minimum(sizes, 1) + retained_sizes.astype(np.int32)
    ends = jnp.cumsum(packed_sizes, dtype=np.int32)
    segment_ids = jnp.cumsum(jnp.zeros(slot_count, np.int32).at[ends].add(1, mode="drop"), dtype=np.int32)
    shifts = (
        start_offsets + start_offsets.sum(dtype=np.int32) % (sizes - packed_sizes + 1) + packed_sizes - ends
    )
    indices = np.arange(slot_count, dtype=np.int32) + shifts.take(segment_ids, mode="clip")
    subword_ids = jnp.take(membership_matrix.indices.astype(np.int32), indices, mode="clip")
    return PackedSubwords(
        jnp.where(segment_ids < len(words), subword_ids, PADDING), segment_ids, packed_sizes
    )
