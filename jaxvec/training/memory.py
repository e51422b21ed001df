"""Estimate the memory that a run needs, on the host and on each device."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvec.core import devices
from jaxvec.core.limits import check_memory, get_usable_memory
from jaxvec.training import hosts
from jaxvec.training.layout import Layout, flatten_state
from jaxvec.training.mesh_programs import MeshSpecs
from jaxvec.training.mesh_trainer import STREAMED_BLOCKS
from jaxvec.training.plan import Plan, estimate_accessed_row_fraction
from jaxvec.training.programs import sample_block
from jaxvec.training.task import Task

# The samples of three blocks and the sampler's temporary arrays take this many times the size of one's.
_SAMPLING_FACTOR = 5
_RESIDENT_FRACTION = 0.5  # Resident blocks may take this fraction of the device memory that is left.


class StateSizes(NamedTuple):
    """Sizes in bytes, without sharding."""

    total: int
    row_arrays: int  # The part of `total` that steps read by rows.
    step_rows: float  # A step's rows and their gradients, and a gradient and an update for any whole table.
    step_scores: float
    subwords: int  # The subword table, and a copy of the composed table.


def count_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def estimate_sizes(task: Task, layout: Layout) -> StateSizes:
    sizes = {name: count_bytes(array) for name, array in flatten_state(layout.shapes).items()}
    dense_bytes = sum(sizes[name] for name in layout.parameters if name not in layout.row_tables)
    subword_bytes = 0
    if task.composition:
        row_count, subword_count = task.composition.membership_matrix.shape
        subword_bytes = sizes[task.composition.table] // row_count * (row_count + subword_count)
    return StateSizes(
        sum(sizes.values()),
        sum(sizes[name] for name in layout.row_tables),
        4 * layout.step_bytes + 2 * dense_bytes,
        768 * task.cost * task.settings.batch_size,
        subword_bytes,
    )


def estimate_sampling_bytes(task: Task, block: Any) -> int:
    samples = jax.eval_shape(partial(sample_block, True), task.sampler, block, np.uint32(0))
    return _SAMPLING_FACTOR * count_bytes(samples)


def count_resident_blocks(task: Task, plan: Plan, layout: Layout, specs: MeshSpecs) -> int | None:
    """Return how many data blocks fit on each device beside its shards, or None if those do not fit."""
    sizes = estimate_sizes(task, layout)
    block_bytes = count_bytes(specs.block)
    shards = [
        jax.ShapeDtypeStruct(spec.sharding.shard_shape(spec.shape), spec.dtype)
        for spec in jax.tree.leaves(specs.state)
    ]
    # A call copies each array from which it must remove zero columns.
    copies = [
        shard
        for shard, stored, unpadded in zip(
            shards, jax.tree.leaves(specs.state), jax.tree.leaves(specs.unpadded_state), strict=True
        )
        if stored.shape != unpadded.shape
    ]
    # The subword update needs a temporary array as large as each of its tables.
    sharded_bytes = sizes.step_rows + 2 * sizes.subwords
    index_bytes = 16 * task.composition.membership_matrix.nnz if task.composition else 0
    required_bytes = (
        count_bytes((shards, copies))
        + sharded_bytes / plan.devices
        + sizes.step_scores
        + index_bytes
        + estimate_sampling_bytes(task, specs.block)
    )
    host_bytes = sizes.total + sizes.subwords
    limit = devices.get_device_memory()
    if limit is None:  # Virtual devices share the host's memory.
        local_device_count = plan.devices // jax.process_count()
        check_memory(host_bytes + local_device_count * required_bytes)
        limit = (get_usable_memory() - host_bytes) // local_device_count
    check_memory(host_bytes)
    free_bytes = limit - required_bytes - min(plan.blocks, STREAMED_BLOCKS + 1) * block_bytes
    if free_bytes < 0:
        return None
    if plan.blocks <= STREAMED_BLOCKS + 1:
        return plan.blocks
    return min(int(_RESIDENT_FRACTION * free_bytes / block_bytes), plan.blocks)


def check_working_sets(task: Task, plan: Plan, layout: Layout, block: np.ndarray) -> bool:
    """Raise an error if the workers cannot fit. Return whether a single worker can hold the whole state."""
    sizes = estimate_sizes(task, layout)
    accessed_fraction = estimate_accessed_row_fraction(task.reads, 1 / (plan.blocks * plan.slices))
    working_set_bytes = sizes.total - sizes.row_arrays * (1 - accessed_fraction)
    step_bytes = sizes.step_rows + sizes.step_scores
    host_bytes: float = sizes.total + sizes.subwords
    local_worker_count = len(hosts.get_local_worker_ids(plan.workers))
    if plan.workers == 1 and not task.composition and not devices.is_accelerated():
        check_memory(host_bytes + sizes.total + step_bytes)
        return True
    host_bytes += working_set_bytes * (plan.workers + local_worker_count)
    if limit := devices.get_device_memory():
        sampling_bytes = estimate_sampling_bytes(task, block)
        check_memory(working_set_bytes + step_bytes + sampling_bytes, limit, " on each device")
        check_memory(host_bytes)
    else:
        check_memory(host_bytes + step_bytes * local_worker_count)
    return False
