"""The data block, random seed and learning rates of each worker in each round."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from jaxvec.optimizers.builtin import interpolate_rate
from jaxvec.training.plan import Plan
from jaxvec.training.programs import Steps
from jaxvec.training.task import Task

Partition = Sequence[Callable[[], np.ndarray]]
"""A function that reads each block of the data."""


class Block(NamedTuple):
    read: Callable[[], np.ndarray]
    seed: np.uint32  # Seeds its random draws.
    rates: np.ndarray  # The learning rates at its start and at its end.
    partition_index: int  # Its index in the `Partition`.


def partition_data(task: Task, plan: Plan, epoch: int) -> Partition:
    return task.data.partition_blocks(plan.blocks, np.random.default_rng([task.settings.seed, 1, epoch]))


def create_epoch_blocks(
    task: Task, plan: Plan, epoch: int, partition: Partition | None = None
) -> list[Block]:
    """Return the blocks of a new partition of the data, or those of `partition` in a random order.

    The rate decays linearly to zero, but an optax optimizer's updates are applied as they are.
    """
    seed = task.settings.seed
    rate = task.settings.learning_rate
    epochs = task.settings.epochs
    if partition is None:
        partition = partition_data(task, plan, epoch)
        order = np.arange(plan.blocks)
    else:
        order = np.random.default_rng([seed, 3, epoch]).permutation(plan.blocks)
    blocks = []
    for position, index in enumerate(order.tolist()):
        completed_groups = (epoch * plan.blocks + position) // plan.workers + np.arange(2)
        fractions = completed_groups * plan.workers / (epochs * plan.blocks)
        rates = np.ones(2) if rate is None else interpolate_rate(rate, 0, fractions)
        block_seed = np.random.SeedSequence(seed, spawn_key=(epoch, position)).generate_state(1)[0]
        blocks.append(Block(partition[index], block_seed, rates.astype(np.float32), index))
    return blocks


def iterate_block_groups(
    task: Task, plan: Plan, first_round: int, accelerated: bool
) -> Iterator[tuple[list[Block], range]]:
    """From `first_round`, yield a block for each worker, and the indices of the slices that remain in those.

    An accelerator keeps one partition for all epochs, so that its blocks can stay in device memory. Its
    sampler shuffles within each block.
    """
    partition = partition_data(task, plan, 0) if accelerated else None
    for epoch in range(first_round // plan.rounds, task.settings.epochs):
        blocks = create_epoch_blocks(task, plan, epoch, partition)
        for index, group in enumerate(batched(blocks, plan.workers, strict=True)):
            finished_slices = max(first_round - epoch * plan.rounds - index * plan.slices, 0)
            if finished_slices < plan.slices:
                yield list(group), range(finished_slices, plan.slices)


def slice_steps(total: int, slice_index: int, plan: Plan) -> Steps:
    """Return the range of steps of one slice of a block that has `total` steps."""
    return Steps(total * slice_index // plan.slices, total * (slice_index + 1) // plan.slices, total)
