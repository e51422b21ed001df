"""A task: the data and pure functions that define a training problem. It is the trainer's only input."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from jaxvec.core.types import Ids, Sampler, Tables, Uniform
from jaxvec.model import Model
from jaxvec.optimizers.step import Loss, Optimizer
from jaxvec.text.vocabulary import Vocabulary
from jaxvec.training.composition import SUBWORD_TABLE, Composition, compose_rows
from jaxvec.training.divergence import MAX_MEAN_LOSS


class Data(Protocol):
    """Text or counts, on disk. A block is an array that holds a random subset of them."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def unit(self) -> str:
        """The name of what `size` counts, such as words."""

    @property
    def size(self) -> int:
        """The amount of data in `unit`, for reports."""

    @property
    def length(self) -> int:
        """The number of items that an epoch's blocks hold."""

    def partition_blocks(
        self, blocks: int, random: np.random.Generator
    ) -> Sequence[Callable[[], np.ndarray]]:
        """Shuffle the data into `blocks` blocks of equal length. Return a reader function for each."""

    def iterate_arrays(self) -> Iterable[np.ndarray]:
        """Yield all the data in order, in chunks."""


class Task(NamedTuple):
    """The data and pure functions that define a training problem. `_replace` replaces any field.

    Attributes:
        settings: The method's settings, with every automatic value filled in.
        data: The text or the counts.
        sampler: Converts a block of the data into batches.
        init: Creates the initial tables, given a function from a shape to uniform draws from [0, 1).
        ids: Takes a batch, and returns the ids of the rows that it reads from each table.
        loss: Takes those rows and the batch, and returns the loss summed over the batch's predictions.
        predictions: Takes a batch, and returns its number of predictions, by which reports divide its loss.
        optimizer: A `RowSparse`, an optax optimizer, or a dict with one of those for each table.
        vectors: Takes the tables, and returns the word vectors, `[words, dim]`.
        to_model: Takes the trained tables, and returns a `Model`.
        from_model: Takes a `Model`, and returns its tables in the form that `loss` reads.
        reads: The approximate number of reads of each word's rows per epoch, `[words]`.
        cost: The time that an item of the data takes, relative to a word of default skip-gram.
        scales: For some tables, row AdaGrad's factor for all the gradients, or one for each row's.
        frozen: For some tables, a boolean for each row that says whether it must not change.
        composition: Defines one table's rows as means of shared subword rows, or is None.
        pretrained: Whether the initial tables come from a trained model.
        untrained_loss: The approximate mean loss of untrained tables, if known.
        loss_limit: A mean loss above this indicates divergence, after the first half epoch.
        paddable: Whether columns of zeros may be added to every table, and would stay zeros.
        supports_bfloat16: Whether `loss` takes rows in bfloat16, and then accumulates its logits in float32.
        vary: Takes a dict of settings, which may be traced, and returns the task with those. Only GloVe
            has one.
    """

    settings: Any
    data: Data
    sampler: Sampler
    init: Callable[[Uniform], Tables]
    ids: Callable[[Any], Ids]
    loss: Loss
    predictions: Callable[[Any], Array]
    optimizer: Optimizer
    vectors: Callable[[Tables], Array]
    to_model: Callable[[Tables], Model]
    from_model: Callable[[Model], Tables]
    reads: np.ndarray
    cost: float
    scales: Mapping[str, Any] = {}
    frozen: Mapping[str, np.ndarray] = {}
    composition: Composition | None = None
    pretrained: bool = False
    untrained_loss: float | None = None
    loss_limit: float = MAX_MEAN_LOSS
    paddable: bool = False
    supports_bfloat16: bool = False
    vary: Callable[[dict[str, Any]], "Task"] | None = None

    @property
    def words(self) -> list[str]:
        """The vocabulary. A word's id is its index in this list."""
        return self.data.vocabulary.words


def count_table_bytes(tables: Tables) -> int:
    """Return the size of `tables` in float32."""
    return sum(4 * np.size(array) for array in jax.tree.leaves(tables))


def create_random_rows(uniform: Uniform, row_count: int, dim: int, norm: float | None = None) -> Any:
    """Return rows uniform in `[-1 / dim, 1 / dim)`, or of about `norm`. In-place scaling saves memory."""
    table = uniform((row_count, dim))
    table -= 0.5
    table *= 2 / dim if norm is None else norm * (12 / dim) ** 0.5
    return table


def starting_tables(task: Task) -> Tables:
    """Create a task's initial tables, from the seed in its settings.

    Args:
        task: A task from `build`.

    Returns:
        The arrays that `task.init` creates, by name.
    """
    rng = np.random.default_rng([task.settings.seed, 2])
    tables = task.init(lambda shape: rng.random(shape, np.float32))
    if task.composition:
        tables[task.composition.table] = compose_rows(
            task.composition.membership_matrix, tables[SUBWORD_TABLE]
        )
    return tables
