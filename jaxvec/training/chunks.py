"""A task's batches as stacked arrays, for a loop other than the trainer's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxvec.core.threads import map_with_prefetch
from jaxvec.core.types import Sampler
from jaxvec.optimizers.builtin import interpolate_rate
from jaxvec.training.plan import MIN_BLOCK_LENGTH, Plan
from jaxvec.training.programs import sample_block
from jaxvec.training.schedule import Block, create_epoch_blocks
from jaxvec.training.task import Task


class Chunk(NamedTuple):
    """Some consecutive steps. Every array leads with an axis of steps, as `jax.lax.scan` expects.

    Attributes:
        batches: The batches of the steps, stacked.
        rates: The learning rate that the trainer would use at each step, `[steps]`.
    """

    batches: Any
    rates: np.ndarray

    def part(self, steps: slice) -> Chunk:
        """Select some of the steps.

        Args:
            steps: A slice of the axis of steps.

        Returns:
            A chunk with only those steps.
        """
        return jax.tree.map(lambda array: array[steps], self)


def iterate_block_chunks(task: Task, epoch: int) -> Iterator[Chunk]:
    """Yield a chunk for each block of `epoch`. A thread prefetches the next chunk."""
    plan = Plan("", 1, -(-task.data.length // (4 * MIN_BLOCK_LENGTH)), 1, 1, 1)

    def create_chunk(block: Block) -> Chunk:
        batches, steps = jax.device_get(_sample_all_batches(task.sampler, block.read(), block.seed))
        rates = interpolate_rate(
            block.rates[0], block.rates[1], np.arange(steps, dtype=np.float32) / max(int(steps), 1)
        )
        return Chunk(batches, rates).part(slice(int(steps)))

    return map_with_prefetch(create_chunk, create_epoch_blocks(task, plan, epoch), threads=1)


def concatenate_chunks(chunks: list[Chunk]) -> Chunk:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)


@jax.jit
def _sample_all_batches(sampler: Sampler, block: Array, seed: Array) -> tuple[Any, Array]:
    samples, steps = sample_block(False, sampler, block, seed)
    step_indices = np.arange(sampler.max_steps(len(block)), dtype=np.int32)
    return jax.vmap(lambda step: sampler.batch(samples, step))(step_indices), steps
