"""Training as plain data and pure functions, for custom models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxvec.core.devices import compiler_options
from jaxvec.core.errors import InputError, check_count, warn
from jaxvec.core.files import StrPath, lock_output
from jaxvec.core.progress import Progress
from jaxvec.core.types import PADDING, Tables, Whole
from jaxvec.counts.cooccurrences import Cooccurrences
from jaxvec.methods.data import create_vocabulary_model, inherit_estimand, read_data_like
from jaxvec.methods.glove import CellBatch
from jaxvec.methods.registry import architecture_of, build_task, read_data
from jaxvec.methods.subword_tasks import pack_subword_task
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.model import Model, record_custom_parts
from jaxvec.optimizers.step import State, gather, init, step
from jaxvec.prediction.architecture import Architecture
from jaxvec.prediction.hierarchical import PathBatch
from jaxvec.prediction.negative import NegativeBatch
from jaxvec.prediction.tiles import Tiles
from jaxvec.settings.custom_objective import Row
from jaxvec.settings.fields import serialize_settings
from jaxvec.settings.groups import GradientSettings, Prediction
from jaxvec.text.stream import Source
from jaxvec.text.tables.columns import Pairs
from jaxvec.training import hosts
from jaxvec.training.checkpoints import DEFAULT_CHECKPOINT_INTERVAL_SECONDS, Checkpoint
from jaxvec.training.chunks import Chunk, concatenate_chunks, iterate_block_chunks
from jaxvec.training.layout import get_array_name
from jaxvec.training.loop import Trained, add_history, run_training
from jaxvec.training.loss_estimates import estimate_loss
from jaxvec.training.task import Task, starting_tables

__all__ = [
    "PADDING",
    "Architecture",
    "CellBatch",
    "Chunk",
    "NegativeBatch",
    "PathBatch",
    "Row",
    "State",
    "Task",
    "Tiles",
    "Trained",
    "Whole",
    "architecture_of",
    "build",
    "chunks",
    "compiler_options",
    "compute_mean_loss",
    "fit",
    "gather",
    "init",
    "starting_tables",
    "step",
]


def build(
    corpus: Source | Cooccurrences,
    method: GradientSettings | None = None,
    *,
    tags: Sequence[int] | np.ndarray | None = None,
    architecture: Architecture | None = None,
    like: Task | None = None,
) -> Task:
    """Read a corpus, and build the task that `jaxvec.train` would train on it.

    Args:
        corpus: Any corpus that `train` takes.
        method: The settings of a gradient-based method. The default is those of `like`.
        tags: A non-negative integer for each line, such as its year's index. Batches hold them in
            `tiles.tags`.
        architecture: Overrides the method's architecture. The method still defines the tiles and objective.
        like: For held-out data, the task whose vocabulary, frequencies and automatic window to use. Its
            tables then fit the new task, which also keeps its functions unless `method` is given.

    Returns:
        The task. `_replace` overrides its functions, such as `loss`.
    """
    keeps_functions = method is None and architecture is None
    if like and not keeps_functions and bool(getattr(like.to_model, "custom_parts", None)):
        raise InputError(
            "like has custom functions, which the new task keeps only without method and architecture"
        )
    if like:
        method = inherit_estimand(method, like.settings) if method else like.settings
    if not isinstance(method, GradientSettings):
        raise InputError(
            f"a task needs a method that takes gradient steps, such as SkipGram(), not {method!r}"
        )
    if tags is not None or architecture:
        if not isinstance(method, Prediction):
            raise InputError(f"{method.name} predicts no words, so it takes no tags and no architecture here")
        if isinstance(corpus, Pairs):
            raise InputError("Pairs have no lines and no windows, so they take no tags and no architecture")
    data: Any
    if like:
        data = read_data_like(corpus, method, create_vocabulary_model(like), tagged=tags is not None)
    else:
        data = read_data(corpus, method, Progress(quiet=True), tagged=tags is not None)
    if tags is not None:
        data = replace(data, tags=_validate_tags(np.asarray(tags), len(data.tags)), tag_names=None)
    task = pack_subword_task(build_task(method, data, load_warm_start(), architecture))
    if like and keeps_functions:
        return like._replace(data=task.data, sampler=task.sampler, reads=task.reads)
    # Assumptions about the built-in loss may not hold after the caller replaces a component.
    assumptions = "untrained_loss", "loss_limit", "paddable", "supports_bfloat16"
    to_model = _ModelFactory(task.to_model, ("architecture",) if architecture else ())
    return _UserTask(
        *task._replace(to_model=to_model, **{name: Task._field_defaults[name] for name in assumptions})
    )


@dataclass(frozen=True)
class _ModelFactory:
    """A task's `to_model`. It takes the tables or a whole `Trained`, and records what is custom."""

    to_model: Callable[[Tables], Model]
    custom_parts: tuple[str, ...]
    vectors: Callable[[Tables], Any] | None = None  # The task's `vectors`, if it was replaced.

    def __call__(self, trained: Trained | Tables) -> Model:
        if isinstance(trained, Trained):
            return add_history(self(trained.tables), trained)
        model = record_custom_parts(self.to_model(trained), self.custom_parts)
        # A file holds only arrays, so each leaf of a pytree becomes a table.
        tables = {
            get_array_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(model.tables)
        }
        if self.vectors is None:
            return replace(model, tables=tables)
        vectors = np.asarray(self.vectors(trained), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(model.words):
            raise InputError(
                f"vectors must return {len(model.words):,} rows, one for each word, not {vectors.shape}"
            )
        return replace(model, tables=tables | {"vectors": vectors}, vector_tables=["vectors"])


class _UserTask(Task):
    """A task whose models record its replaced functions, so that no built-in formula is applied to them."""

    __slots__ = ()

    def _replace(self, /, **changes: Any) -> _UserTask:
        replaced = {name for name, value in changes.items() if value is not getattr(self, name, None)}
        factory: Any = self.to_model
        changes["to_model"] = _ModelFactory(
            changes.get("to_model", factory.to_model),
            (*factory.custom_parts, *replaced & {"loss", "vectors"}),
            changes["vectors"] if "vectors" in replaced else factory.vectors,
        )
        if replaced & {"init", "loss", "scales"}:  # `vary` would restore the built-in ones.
            changes.setdefault("vary", None)
        return super()._replace(**changes)

    __replace__ = _replace


def chunks(task: Task, steps: int = 256, start: int = 0) -> Iterator[Chunk]:
    """Iterate over the batches of all the task's epochs, in bounded memory.

    Args:
        task: A task from `build`.
        steps: The number of steps in each chunk. The last chunk may have fewer.
        start: The number of steps to skip, to resume a run. Their batches are still sampled.

    Yields:
        Batches and their learning rates, with a leading axis of steps, for `jax.lax.scan`.
    """
    check_count("steps", steps)
    if not start >= 0:
        raise InputError(f"start must be at least 0, not {start}")
    skipped_count = int(start)
    pending_chunks: list[Chunk] = []
    for epoch in range(task.settings.epochs):
        for chunk in iterate_block_chunks(task, epoch):
            merged_chunk = concatenate_chunks([*pending_chunks, chunk.part(slice(skipped_count, None))])
            skipped_count = max(skipped_count - len(chunk.rates), 0)
            full_step_count = len(merged_chunk.rates) // steps * steps
            yield from (
                merged_chunk.part(slice(first, first + steps)) for first in range(0, full_step_count, steps)
            )
            pending_chunks = [merged_chunk.part(slice(full_step_count, None))]
    yield from (chunk for chunk in pending_chunks if len(chunk.rates))


def compute_mean_loss(task: Task, tables: Tables) -> float:
    """Compute a task's loss over one pass of its data, with the same random samples on every call.

    Args:
        task: A task from `build`, such as one on held-out text.
        tables: The tables to score.

    Returns:
        The mean loss of a prediction.
    """
    if (loss := estimate_loss(task, tables).mean) is None:
        raise InputError("subsampling left no pair of words to score. Provide a larger corpus.")
    return loss


def fit(
    task: Task,
    *,
    checkpoint: StrPath | None = None,
    checkpoint_seconds: float = DEFAULT_CHECKPOINT_INTERVAL_SECONDS,
    on_epoch: Callable[[Trained], Any] | None = None,
    quiet: bool = False,
) -> Trained:
    """Train a task as `jaxvec.train` does, with its workers, progress and checks of the loss.

    Args:
        task: A task from `build`, with any components replaced.
        checkpoint: A file that stores the run's state until it ends. If it exists, the run resumes
            from it. A change to a custom function is not detected, so delete the file after one.
        checkpoint_seconds: The seconds between checkpoints.
        on_epoch: Called with a copy of the results so far, after each epoch. If it returns a boolean true,
            training stops early.
        quiet: Whether to suppress the progress output.

    Returns:
        The `tables` as NumPy arrays, each epoch's mean loss as `losses`, the `plan`, and the finer `curve`.
    """
    # The trainer updates tables in place, and `init` may return arrays that the caller still references.
    copying_task = task._replace(init=lambda uniform: deepcopy(task.init(uniform)))
    progress = Progress(quiet)
    settings = {"the method": task.settings.name, **serialize_settings(task.settings)}
    with hosts.translate_peer_errors(), ExitStack() as stack:
        if checkpoint is None:
            return run_training(copying_task, progress, None, on_epoch)
        if hosts.is_primary_process():
            stack.enter_context(lock_output(checkpoint))
        file = stack.enter_context(Checkpoint(checkpoint, settings, True, checkpoint_seconds, progress))
        file.check_data(task.data)
        trained = run_training(copying_task, progress, file, on_epoch)
        if file.signals.received:  # It arrived in the last round. Stopping now would lose the tables.
            warn("a stop signal was received, but training had finished, so its tables are returned.")
        if hosts.is_primary_process():
            file.path.unlink(missing_ok=True)
        return trained


def _validate_tags(tags: np.ndarray, line_count: int) -> np.ndarray:
    if tags.shape != (line_count,):
        raise InputError(
            f"the corpus has {line_count:,} lines, so it needs as many tags, not the shape {tags.shape}"
        )
    if tags.dtype.kind not in "iub" or tags.min() < 0 or tags.max() >= PADDING:
        raise InputError(
            "tags must be whole numbers from 0. Number labels with np.unique(..., return_inverse=True)."
        )
    return tags.astype(np.int32)
