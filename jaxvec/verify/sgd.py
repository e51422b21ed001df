"""One SGD step of a task on a small text, shared by the training step checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxvec.core.types import Tables
from jaxvec.functional import chunks
from jaxvec.optimizers.step import RowSparse, init, step
from jaxvec.training.task import Task

LINE_LENGTHS = {"a": 61, "b": 1, "c": 2, "d": 37}  # The words of a line all start with its key.


@contextmanager
def use_float64_on_cpu() -> Iterator[None]:
    with jax.default_device(jax.local_devices(backend="cpu")[0]), jax.enable_x64(True):
        yield


def create_text(rng: np.random.Generator) -> list[list[str]]:
    """Return lines with enough distinct words for some paths to go below the top of a Huffman tree."""
    return [[f"{line}{word}" for word in rng.zipf(1.5, length) % 13] for line, length in LINE_LENGTHS.items()]


def get_first_batch(task: Task) -> Any:
    return jax.tree.map(lambda array: array[0], next(chunks(task)).batches)


def take_sgd_step(task: Task, batch: Any, tables: Tables) -> tuple[Array, Tables]:
    """Return the loss, and the amount that a step with learning rate 1 subtracts from each table."""
    optimizer = RowSparse(optax.sgd(1.0), in_parts=True)
    state, loss = step(task.loss, optimizer, init(tables, optimizer), task.ids(batch), batch)
    return loss, jax.tree.map(lambda before, after: before - after, tables, state.tables)
