"""Workers, which are threads that each drive a core, or an accelerator if the tables fit in no mesh.

There is one copy of the tables, in the host's memory. In a round, each worker copies the rows that its
slice reads into a small *working set*, trains that, and returns it to be merged. A single worker needs no
merging, so it keeps the tables between rounds on a CPU.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxvec.core.devices import get_local_devices, is_accelerated
from jaxvec.optimizers.step import State
from jaxvec.training import hosts
from jaxvec.training.composition import SUBWORD_TABLE, create_host_updater
from jaxvec.training.layout import Arrays, Layout, convert_to_host_arrays
from jaxvec.training.merging import WorkingSet, merge_working_sets
from jaxvec.training.plan import Plan
from jaxvec.training.programs import Carry, CompiledSteps, Steps, count_calls, create_empty_masks, sum_log
from jaxvec.training.schedule import Block, iterate_block_groups, slice_steps
from jaxvec.training.task import Task

_GROWTH_FACTOR = 1.1  # Working sets are overallocated by this factor, since growth forces recompilation.


class Slice(NamedTuple):
    """A worker's inputs for one round."""

    block: Block
    samples: Any
    steps: Steps
    max_steps: int
    rows: Arrays  # For each table of which the worker gets only some rows, their sorted ids.


class Workers:
    """This process's workers. If `is_resident`, the single worker keeps the tables between rounds."""

    def __init__(
        self,
        task: Task,
        plan: Plan,
        layout: Layout,
        programs: CompiledSteps,
        arrays: Arrays,
        is_resident: bool,
        pool: Executor,
    ) -> None:
        self._task = task
        self._plan = plan
        self._layout = layout
        self._programs = programs
        self._pool = pool
        self._worker_ids = hosts.get_local_worker_ids(plan.workers)
        self._device = get_local_devices()[0]
        self._sampler = pool.submit(jax.device_put, task.sampler, self._device).result()
        self._subword_arrays: Arrays = {}
        if task.composition:
            self._subword_arrays[SUBWORD_TABLE] = arrays.pop(SUBWORD_TABLE)
            self._update_subwords = create_host_updater(
                task.composition, self._subword_arrays[SUBWORD_TABLE], pool
            )
        self._states: list[State | None] = [None] * len(self._worker_ids)
        self._arrays = arrays
        self._is_resident = is_resident
        # For each table of which a working set holds only some rows, its capacity in rows.
        self._capacities = dict.fromkeys(
            [] if is_resident or plan.whole_tables else layout.row_tables.values(), 0
        )
        self._buffers = threading.local()
        if is_resident:
            self._states[0] = pool.submit(self._load_state, 0, arrays).result()
            arrays.clear()
        elif plan.whole_tables:
            for name, array in list(arrays.items()):
                arrays[name] = _allocate_aligned_zeros(array.shape, array.dtype)
                arrays[name][...] = array

    def iterate_rounds(self, first_round: int) -> Iterator[list[Slice]]:
        """Yield each round's slices from index `first_round`. The next round's are prefetched."""
        prepared_slices: list[Any] = [None] * len(self._worker_ids)
        groups = iterate_block_groups(self._task, self._plan, first_round, is_accelerated())
        schedule = (
            (blocks, slice_index) for blocks, slice_indices in groups for slice_index in slice_indices
        )
        for round_index, (blocks, slice_index) in enumerate(schedule):
            futures = [
                self._pool.submit(self._prepare_slice, blocks[worker], slice_index, previous_worker_slice)
                for worker, previous_worker_slice in zip(self._worker_ids, prepared_slices, strict=True)
            ]
            if round_index:
                yield prepared_slices
            prepared_slices = [future.result() for future in futures]
        yield prepared_slices

    def train(self, slices: Sequence[Slice], request: int, updates_subwords: bool) -> tuple[np.ndarray, int]:
        """Run a round. Return its `sum_log`, and the maximum `request` of any process."""
        self._grow_working_sets(slices)
        jobs: list[Future] = [self._pool.submit(self._train_slice, *job) for job in enumerate(slices)]
        results = hosts.all_gather_worker_arrays(
            [job.result() | {"request": np.array(request)} for job in jobs]
        )
        if not self._is_resident:
            working_sets = [
                WorkingSet(
                    {table: result[f"rows of {table}"] for table in self._capacities},
                    {name: result[name] for name in self._arrays if name in result},
                )
                for result in results
            ]
            layout = self._layout
            limit = self._plan.merge_limit
            merge_working_sets(
                self._arrays, working_sets, layout.parameters, layout.row_tables, limit, self._pool
            )
        if updates_subwords and self._task.composition:
            self._update_subwords(self._arrays[self._task.composition.table])
        summed_log = np.sum([result["summed log"] for result in results], axis=0)
        return summed_log, max(int(result["request"]) for result in results)

    def download_arrays(self) -> Arrays:
        """Return the whole state and any subword table, between rounds."""
        if self._is_resident and self._states[0]:
            return self._pool.submit(convert_to_host_arrays, self._layout, self._states[0]).result()
        return self._arrays | self._subword_arrays

    def _prepare_slice(self, block: Block, slice_index: int, previous_slice: Slice | None) -> Slice:
        if previous_slice and previous_slice.block is block:
            samples, total, max_steps = (
                previous_slice.samples,
                previous_slice.steps.total,
                previous_slice.max_steps,
            )
        else:
            ids = block.read()
            samples, total = self._programs.sample(
                self._sampler, jax.device_put(ids, self._device), block.seed
            )
            total = int(total)
            max_steps = self._sampler.max_steps(len(ids))
        steps = slice_steps(total, slice_index, self._plan)
        if not self._capacities:
            return Slice(block, samples, steps, max_steps, {})
        masks = jax.device_put(create_empty_masks(self._layout), self._device)
        masks = self._programs.mark_accessed_rows(
            masks, self._sampler, samples, Steps(*np.array(steps, np.int32))
        )
        return Slice(block, samples, steps, max_steps, {t: np.flatnonzero(mask) for t, mask in masks.items()})

    def _grow_working_sets(self, slices: Sequence[Slice]) -> None:
        for table in slices[0].rows:
            required_rows = max(len(worker_slice.rows[table]) for worker_slice in slices)
            if required_rows >= self._capacities[table] < len(self._arrays[table]):
                new_capacity = 256 * math.ceil(_GROWTH_FACTOR * (required_rows + 1) / 256)
                self._capacities[table] = min(new_capacity, len(self._arrays[table]))
                self._states = [None] * len(self._states)

    def _train_slice(self, worker: int, worker_slice: Slice) -> Arrays:
        local_row_indices = {}
        for table, rows in worker_slice.rows.items():
            local_row_indices[table] = np.zeros(len(self._arrays[table]), np.int32)
            local_row_indices[table][rows] = np.arange(len(rows), dtype=np.int32)
        state = (
            self._states[worker]
            if self._is_resident
            else self._load_state(worker, self._gather_working_set(worker_slice.rows))
        )
        log = np.zeros((worker_slice.max_steps, 3), np.float32)
        steps = Steps(*np.array(worker_slice.steps, np.int32))
        log, steps, local_row_indices = jax.device_put((log, steps, local_row_indices), self._device)
        assert state
        carry = Carry(state, log, steps)
        for _ in range(count_calls(worker_slice.steps, self._programs.steps_per_call)):
            carry = self._programs.train(
                carry, self._sampler, worker_slice.samples, worker_slice.block.rates, local_row_indices
            )
        self._states[worker] = carry.state
        result: dict[str, Any] = {"summed log": sum_log(np.asarray(carry.log), worker_slice.steps)}
        if not self._is_resident:
            result |= {f"rows of {table}": rows for table, rows in worker_slice.rows.items()}
            result |= convert_to_host_arrays(self._layout, carry.state)
        return result

    def _gather_working_set(self, rows: Arrays) -> Arrays:
        """Gather a working set's arrays into thread-local buffers that are reused in each round."""
        arrays = dict(self._arrays)
        buffers = vars(self._buffers)
        for name, table in self._layout.row_tables.items() if rows else ():
            full_array = self._arrays[name]
            capacity = self._capacities[table]
            if len(buffers.get(name, ())) != capacity:
                buffers[name] = _allocate_aligned_zeros((capacity, *full_array.shape[1:]), full_array.dtype)
            arrays[name] = buffers[name]
            full_array.take(rows[table], axis=0, out=arrays[name][: len(rows[table])], mode="clip")
        return arrays

    def _load_state(self, worker: int, arrays: Arrays) -> State:
        device_arrays = jax.device_put(arrays, self._device)
        return self._programs.load(device_arrays, self._states[worker])


def _allocate_aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return zeros aligned to 64 bytes, which JAX requires to read an array without a copy."""
    size = math.prod(shape) * dtype.itemsize
    data = np.zeros(size + 64, np.uint8)
    return data[-data.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
