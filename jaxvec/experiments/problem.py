"""A corpus in memory and a method, as pure functions of a random key."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.errors import InputError, check_count
from jaxvec.core.progress import Progress
from jaxvec.core.types import Tables, Whole
from jaxvec.counts.cooccurrences import Cooccurrences
from jaxvec.methods.data import create_vocabulary_model, read_data_like
from jaxvec.methods.registry import build_task, read_data
from jaxvec.methods.subword_tasks import pack_subword_task
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.model import Model
from jaxvec.optimizers import step
from jaxvec.optimizers.builtin import interpolate_rate
from jaxvec.optimizers.step import State
from jaxvec.settings.fields import fill_defaults
from jaxvec.settings.groups import GradientSettings, LanguageModel, Prediction
from jaxvec.text.stream import Source
from jaxvec.training.chunks import concatenate_chunks, iterate_block_chunks
from jaxvec.training.task import Task

_DEFAULT_BATCH_SIZE = 512  # The default number of words or cells in a batch.
# The pool of batches holds repeated passes over a small corpus, up to about `_POOL_WORD_COUNT` words.
_POOL_WORD_COUNT = 1 << 18
_MAX_PASSES = 128


class Problem:
    """A pool of the batches that `train` would sample, with its step and its losses.

    The keyword `settings` of the methods below may be traced. They are `learning_rate`, GloVe's `x_max` and
    `alpha`, and for a method that predicts words `weights`, with one number for each line or token list.
    For a task, `weights` has a number for each of the `tags` that `functional.build` was given.

    Args:
        corpus: Any corpus that `train` takes, or a `Task`, which may have custom functions.
        method: The settings of a method that takes gradient steps. A task has its own.
        like: For held-out text, the problem or model whose words and frequencies to use.
        full_batch: Whether each batch holds the whole corpus.
    """

    def __init__(
        self,
        corpus: Source | Cooccurrences | Task,
        method: GradientSettings | None = None,
        like: "Problem | Model | None" = None,
        full_batch: bool = False,
    ) -> None:
        reference = like._vocabulary_model if isinstance(like, Problem) else like
        if isinstance(corpus, Task):
            if method or like:
                raise InputError("a task has its own settings and vocabulary, so omit method and like")
            self.task = corpus
        else:
            self.task = _build_problem_task(corpus, method, reference)
        self.method: GradientSettings = method or self.task.settings
        self._vocabulary_model: Model = reference or create_vocabulary_model(self.task)
        self.words: list[str] = self._vocabulary_model.words
        self.counts: np.ndarray = self._vocabulary_model.counts
        self.tokenizer: Any = self._vocabulary_model.tokenizer
        self.phrases: Any = self._vocabulary_model.phrases
        self.learning_rate: float = self.task.settings.learning_rate or 1.0

        pass_count = 1  # Only the order of GloVe's cells is random, so one pass is enough.
        if isinstance(self.method, Prediction):
            pass_count = max(
                self.task.settings.epochs, min(_POOL_WORD_COUNT // self.task.data.length, _MAX_PASSES)
            )
        epochs = [
            concatenate_chunks(list(iterate_block_chunks(self.task, epoch))) for epoch in range(pass_count)
        ]
        pool = concatenate_chunks(epochs)
        if not len(pool.rates):
            raise InputError(
                "subsampling left no words. Raise subsample (0 keeps every word), or give more text."
            )
        self._pool = jax.device_put(pool.batches)
        self._pool_size = len(pool.rates)
        self._batches_per_pass = max(len(epochs[0].rates), 1)
        self._full_batch = full_batch
        # These methods are compiled for each problem, since a cache on the class would keep all problems
        # alive.
        vars(self).update({name: jax.jit(getattr(self, name)) for name in ("init", "batch", "step")})

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in one pass over the corpus. It is 1 with `full_batch`."""
        return 1 if self._full_batch else self._batches_per_pass

    def init(self, key: Array, **settings: Any) -> State:
        """Create the initial state, with randomly initialized tables.

        Args:
            key: A JAX random key.
            **settings: The settings to vary. Only GloVe's `x_max` and `alpha` matter here, since its initial
                biases and per-word learning rates depend on them.

        Returns:
            The `State` from which `step` starts.
        """
        task = self._override_settings(settings)
        key_counter = count()
        tables = task.init(
            lambda shape: jax.random.uniform(jax.random.fold_in(key, next(key_counter)), shape)
        )
        tables = jax.tree.map(lambda table: jnp.asarray(table, float), tables)
        return step.init(tables, task.optimizer, task.frozen, task.scales)

    def batch(self, key: Array) -> Any:
        """Sample a batch from the pool, with replacement.

        Args:
            key: A JAX random key. With `full_batch` it is not used.

        Returns:
            A batch for `step`. With `full_batch`, it is all the batches of one pass, stacked.
        """
        selection = (
            slice(self._batches_per_pass)
            if self._full_batch
            else jax.random.randint(key, (), 0, self._pool_size)
        )
        return jax.tree.map(lambda array: array[selection], self._pool)

    def step(self, state: State, batch: Any, **settings: Any) -> tuple[State, Array]:
        """Take one training step.

        Args:
            state: The state from `init`, or from the last step.
            batch: A batch from `batch`.
            **settings: The settings to vary, such as `learning_rate`. The default rate is the method's
                initial learning rate.

        Returns:
            The next state, and the batch's mean loss before the update.
        """
        task = (
            _vectorize_task(self._override_settings(settings))
            if self._full_batch
            else self._override_settings(settings)
        )
        learning_rate = settings.get("learning_rate", self.learning_rate)
        state, loss_sum = step.step(task.loss, task.optimizer, state, task.ids(batch), batch, learning_rate)
        return state, loss_sum / jnp.maximum(task.predictions(batch), 1)

    def run(self, key: Array, steps: int, **settings: Any) -> tuple[Tables, Array]:
        """Initialize the tables and train them.

        The learning rate decays to zero, unless the method has an optax optimizer, which uses its own
        schedule. Under `grad`, memory grows with the square root of the steps.

        Args:
            key: A JAX random key, for the initial tables and the batches.
            steps: The number of steps. It cannot be traced.
            **settings: The settings to vary. `learning_rate` is the initial learning rate.

        Returns:
            The trained tables, and the mean loss of each step, `[steps]`.
        """
        check_count("steps", steps)
        learning_rate = settings.pop("learning_rate", self.learning_rate)
        init_key, key = jax.random.split(key)
        # An optax optimizer uses its own schedule, so the learning rate does not decay here.
        final_rate = 0 if isinstance(self.method.optimizer, str) else learning_rate

        def take_step(state: State, index: Array) -> tuple[State, Array]:
            current_rate = interpolate_rate(learning_rate, final_rate, index / steps)
            return self.step(
                state, self.batch(jax.random.fold_in(key, index)), learning_rate=current_rate, **settings
            )

        state, losses = _scan_in_segments(take_step, self.init(init_key, **settings), steps)
        return state.tables, losses

    def loss(self, tables: Tables, **settings: Any) -> Array:
        """Compute the mean loss over one pass of the corpus, with the same random samples on every call.

        Args:
            tables: The tables to score, such as those from `run`.
            **settings: The settings to vary. `learning_rate` has no effect here.

        Returns:
            The mean loss of a prediction, a scalar.
        """
        task = self._override_settings(settings)

        @jax.checkpoint
        def compute_batch_totals(batch: Any) -> tuple[Array, Array]:
            return task.loss(step.gather(tables, task.ids(batch)), batch), task.predictions(batch)

        losses, counts = jax.lax.map(
            compute_batch_totals, jax.tree.map(lambda array: array[: self._batches_per_pass], self._pool)
        )
        return losses.sum() / counts.sum()

    def vectors(self, tables: Tables) -> Array:
        """Compute the word vectors from the tables.

        Args:
            tables: The tables from `run`, or those of a state.

        Returns:
            An array `[words, dim]`, in the order of `words`.
        """
        return self.task.vectors(tables)

    def _override_settings(self, settings: dict[str, Any]) -> Task:
        """Return the task with `settings` overriding those of the method."""
        task = self.task
        supported = ["learning_rate"]
        if task.vary:
            supported += ["x_max", "alpha"]
        if isinstance(self.method, Prediction) and getattr(task.data, "tags", None) is not None:
            supported += ["weights"]
        if unknown := sorted(settings.keys() - supported):
            raise InputError(
                f"{self.method.name} cannot vary {', '.join(unknown)}. It takes {', '.join(supported)}."
            )
        if "weights" in settings:
            return _apply_document_weights(task, jnp.asarray(settings["weights"]))
        if task.vary and settings.keys() - {"learning_rate"}:
            varied = task.vary(settings)
            return task._replace(init=varied.init, loss=varied.loss, scales=varied.scales)
        return task


def _build_problem_task(corpus: Any, method: GradientSettings | None, like: Model | None) -> Task:
    if not isinstance(method, GradientSettings):
        raise InputError(f"a problem needs a method that takes gradient steps, not {method!r}")
    settings = fill_defaults(method, batch_size=_DEFAULT_BATCH_SIZE, workers=1)
    if isinstance(settings, LanguageModel):
        settings = replace(settings, held_out=0)
    if like:
        data = read_data_like(corpus, settings, like, tagged=True)
    else:
        data = read_data(corpus, settings, Progress(quiet=True), tagged=True)
    return pack_subword_task(build_task(settings, data, load_warm_start()))


def _apply_document_weights(task: Task, weights: Array) -> Task:
    """Multiply the loss of each line by its weight. Trailing empty lines need no weight."""
    corpus: Any = task.data
    line_count = -int(corpus.read(corpus.length - 1, corpus.length)[0])
    document_count = int(corpus.tags[:line_count].max()) + 1
    if weights.ndim != 1 or not document_count <= len(weights) <= len(corpus.tags):
        raise InputError(
            f"the weights need a number for each of {document_count:,} documents, not {weights.shape}"
        )

    def loss(rows: dict[str, Any], batch: Any) -> Array:
        tiles = replace(batch.tiles, emphasis=weights.take(batch.tiles.tags, mode="clip"))
        return task.loss(rows, batch._replace(tiles=tiles))

    return task._replace(loss=loss)


def _vectorize_task(task: Task) -> Task:
    """Return `task` with functions that take several batches, stacked along a leading axis."""

    def loss(rows: dict[str, Any], batches: Any) -> Array:
        axes = {
            name: None if isinstance(row_ids, Whole) else 0
            for name, row_ids in jax.vmap(task.ids)(batches).items()
        }
        return jax.vmap(task.loss, (axes, 0))(rows, batches).sum()

    return task._replace(
        ids=jax.vmap(task.ids),
        loss=loss,
        predictions=lambda batches: jax.vmap(task.predictions)(batches).sum(),
    )


def _scan_in_segments(body: Callable, state: State, steps: int) -> tuple[State, Array]:
    """Run `lax.scan`, and store only each segment's first state for the backward pass."""
    segment_length = math.isqrt(steps)
    scan_segment = jax.checkpoint(partial(jax.lax.scan, body))
    segmented_steps = steps // segment_length * segment_length
    state, losses = jax.lax.scan(scan_segment, state, jnp.arange(segmented_steps).reshape(-1, segment_length))
    if segmented_steps == steps:
        return state, losses.ravel()
    state, remaining_losses = scan_segment(state, jnp.arange(segmented_steps, steps))
    return state, jnp.append(losses, remaining_losses)
