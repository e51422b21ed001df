"""Train with the state and the data on a mesh of one or more accelerators.

Between checkpoints the host only dispatches programs and reads each round's loss. All processes dispatch the
same programs in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, wait
from itertools import chain, pairwise, tee
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxvec.core.errors import InputError
from jaxvec.core.threads import map_with_prefetch
from jaxvec.training import hosts
from jaxvec.training import mesh as sharding
from jaxvec.training.composition import SUBWORD_TABLE, DeviceSubwords, compose_rows, index_subwords
from jaxvec.training.layout import Arrays, Layout, convert_to_host_arrays
from jaxvec.training.mesh_programs import MeshSpecs, create_subword_specs, trace_programs
from jaxvec.training.plan import Plan
from jaxvec.training.programs import Carry, Steps, count_calls, sum_log
from jaxvec.training.schedule import Block, iterate_block_groups, slice_steps
from jaxvec.training.task import Task

STREAMED_BLOCKS = 2  # The number of blocks that are uploaded ahead if the data are not all resident.


class MeshRound(NamedTuple):
    samples: Any
    steps: Steps
    rates: np.ndarray


def _compile_program(trace: Callable[[], jax.stages.Traced]) -> jax.stages.Compiled:
    try:
        return trace().lower().compile()
    except ValueError as error:
        if "incompatible devices" not in str(error):
            raise
        raise InputError(
            "a function of the task uses a JAX array that is committed to other devices than the mesh's. "
            "Convert it with numpy.asarray, or give workers=1."
        ) from error


class MeshTrainer:
    """Holds a run's device arrays. Every call of JAX runs in `pool`, outside the caller's JAX contexts.

    The constructor empties `arrays`, which has the tables and any optimizer state from a checkpoint. The
    first `resident_block_count` blocks of the data stay on the devices, and the others are uploaded again in
    each epoch.
    """

    def __init__(
        self,
        task: Task,
        plan: Plan,
        layout: Layout,
        mesh: Mesh,
        specs: MeshSpecs,
        arrays: Arrays,
        resident_block_count: int,
        pool: Executor,
    ) -> None:
        self._task = task
        self._plan = plan
        self._layout = layout
        self._mesh = mesh
        self._specs = specs
        self._pool = pool
        self._resident_block_count = resident_block_count
        self._resident_blocks: dict[int, Array] = {}
        tracers = pool.submit(
            trace_programs, task, layout, mesh, specs, arrays.keys() - {SUBWORD_TABLE}
        ).result()
        self._programs = {name: pool.submit(_compile_program, trace) for name, trace in tracers.items()}
        pool.submit(self._upload_state, arrays).result()

    def iterate_rounds(self, first: int) -> Iterator[MeshRound]:
        """Yield each round from index `first`. A block is sampled before the previous block's steps run."""
        groups, prefetch_groups = tee(iterate_block_groups(self._task, self._plan, first, accelerated=True))
        is_resident = self._resident_block_count >= self._plan.blocks
        uploads = map_with_prefetch(
            self._upload_block,
            (block for (block,), _ in prefetch_groups),
            threads=1,
            buffer_size=self._plan.blocks if is_resident else STREAMED_BLOCKS,
        )
        sampled = (self._pool.submit(self._sample_block, *upload).result() for upload in uploads)
        sampled_ahead: Iterator[Any] = (current for current, _ in pairwise(chain(sampled, [None])))
        for ((block,), slice_indices), (samples, total) in zip(groups, sampled_ahead, strict=True):
            wait(self._programs.values())  # The first uploads overlap the compilation.
            for slice_index in slice_indices:
                yield MeshRound(samples, slice_steps(int(total), slice_index, self._plan), block.rates)

    def train(self, current_round: MeshRound, request: int, updates_subwords: bool) -> tuple[np.ndarray, int]:
        """Run a round. Return its `sum_log`, and the maximum `request` of any process."""
        log = self._pool.submit(self._dispatch_round, current_round, updates_subwords).result()
        return sum_log(np.asarray(log), current_round.steps), max(hosts.all_gather_json(request))

    def download_arrays(self) -> Arrays:
        """Download the state and any subword table."""
        return self._pool.submit(self._download_state).result()

    def _run_program(self, program: str, *arguments: Any) -> Any:
        return self._programs[program].result()(*arguments)

    def _upload_state(self, arrays: Arrays) -> None:
        task = self._task
        mesh = self._mesh
        if task.composition:
            subword_table = arrays.pop(SUBWORD_TABLE)
            subwords = DeviceSubwords(
                subword_table,
                compose_rows(task.composition.membership_matrix, subword_table),
                index_subwords(task.composition),
            )
            specs = create_subword_specs(task, mesh, self._specs)
            self._subwords = jax.tree.map(sharding.upload_array, subwords, specs)
        self._sampler, scales = sharding.upload_replicated(mesh, (task.sampler, dict(task.scales)))
        uploaded = {n: sharding.upload_array(arrays.pop(n), self._specs.arrays[n]) for n in list(arrays)}
        self._state = self._run_program("initialize", uploaded, scales)

    def _upload_block(self, block: Block) -> tuple[Array, np.uint32]:
        array = self._resident_blocks.get(block.partition_index)
        if array is None:
            array = sharding.upload_array(block.read(), self._specs.block)
        if block.partition_index < self._resident_block_count:
            self._resident_blocks[block.partition_index] = array
        return array, block.seed

    def _sample_block(self, block: Array, seed: np.uint32) -> tuple[Any, Array]:
        return self._run_program("sample", self._sampler, block, sharding.upload_replicated(self._mesh, seed))

    def _dispatch_round(self, current_round: MeshRound, updates_subwords: bool) -> Array:
        samples, steps, rates = current_round
        inputs: Sequence[Any] = np.zeros(self._specs.log.shape, np.float32), Steps(*np.int32(steps)), rates
        log, device_steps, rates = sharding.upload_replicated(self._mesh, inputs)
        carry = Carry(self._state, log, device_steps)
        for _ in range(count_calls(steps, self._specs.steps_per_call)):
            carry = self._run_program("train", carry, self._sampler, samples, rates)
        self._state = carry.state
        if updates_subwords and self._task.composition:
            tables = self._state.tables
            name = self._task.composition.table
            tables[name], self._subwords = self._run_program("update_subwords", tables[name], self._subwords)
        return carry.log

    def _download_state(self) -> Arrays:
        arrays = convert_to_host_arrays(self._layout, self._state, sharding.download_array)
        if self._task.composition:
            name, membership_matrix, _ = self._task.composition
            dim = arrays[name].shape[1]
            arrays[SUBWORD_TABLE], composed = (
                sharding.download_array(array)[:, :dim] for array in self._subwords[:2]
            )
            # A resumed run composes the rows on the host, which rounds differently. Relative to that result,
            # a row that no step has changed must still have a change of exactly zero.
            arrays[name] = compose_rows(membership_matrix, arrays[SUBWORD_TABLE]) + (arrays[name] - composed)
        return arrays
