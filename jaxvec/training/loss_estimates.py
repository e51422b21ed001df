"""Evaluate a task's loss on given tables, without training and with fixed random seeds."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.devices import create_thread_pool, get_device_memory
from jaxvec.core.types import Sampler, Tables
from jaxvec.optimizers.step import gather
from jaxvec.training.divergence import Totals
from jaxvec.training.task import Data, Task, count_table_bytes

_BLOCK_LENGTH = 1 << 17


def partition_evaluation_blocks(data: Data) -> Sequence[Callable[[], np.ndarray]]:
    return data.partition_blocks(-(-data.length // _BLOCK_LENGTH), np.random.default_rng(0))


def estimate_loss(task: Task, tables: Tables, max_steps: int | None = None) -> Totals:
    """Return the totals over one pass of the data, or over at most `max_steps` steps."""
    blocks = partition_evaluation_blocks(task.data)

    def sum_block_totals() -> Any:
        compiled = jax.jit(partial(_compute_block_totals, task, max_steps))
        arrays = jax.device_put((tables, task.sampler))
        selected_blocks = blocks[:1] if max_steps else blocks
        return np.sum([compiled(*arrays, read(), n) for n, read in enumerate(selected_blocks)], 0, np.float64)

    # Tables that were sharded across a mesh or kept on the host may not fit in one accelerator.
    fits_in_device = 2 * count_table_bytes(tables) < (get_device_memory() or math.inf)
    with create_thread_pool(1, None if fits_in_device else jax.local_devices(backend="cpu")[0]) as pool:
        return Totals(*pool.submit(sum_block_totals).result().tolist())


def _compute_block_totals(
    task: Task, max_steps: int | None, tables: Tables, sampler: Sampler, block: Array, seed: Array
) -> Array:
    def accumulate_step(index: Array, totals: Array) -> Array:
        batch = sampler.batch(samples, index)
        terms = task.loss(gather(tables, task.ids(batch)), batch), task.predictions(batch), 1
        return totals + jnp.stack([jnp.asarray(term, totals.dtype) for term in terms])

    samples, steps = sampler.sample_block(block, jax.random.key(seed), False)
    return jax.lax.fori_loop(
        0, jnp.minimum(steps, max_steps or steps), accumulate_step, jnp.zeros(3, jnp.float32)
    )
