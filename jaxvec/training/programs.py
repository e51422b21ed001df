"""The functions that are compiled for training: sample a block, mark the rows it reads, and take steps."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.devices import compiler_options
from jaxvec.core.types import PADDING, Ids, Sampler
from jaxvec.optimizers.builtin import interpolate_rate
from jaxvec.optimizers.step import State, gather, step
from jaxvec.training.layout import Layout, convert_to_state, flatten_state, get_array_name
from jaxvec.training.plan import CURVE_POINTS, Plan
from jaxvec.training.task import Task

# A gradient needs no loss value, and computing one costs a tenth more time. So a long epoch logs the loss of
# only one step in each stride.
_MAX_STRIDE = 64
_LOGGED_CPU_STEPS = 1024
_LOGGED_ACCELERATOR_ITEMS = 1 << 18
_MAX_ITEMS_PER_CALL = 1 << 21  # A fixed-length call holds the batches of all its steps in device memory.


class Steps(NamedTuple):
    """A range of the steps of a block."""

    start: Any
    stop: Any
    total: Any  # The number of steps in the whole block.


class Carry(NamedTuple):
    """The arrays that a call of a training program updates in place."""

    state: State
    log: Array  # `[steps of the block, 3]`: the `Totals` of each logged step, and zeros for the others.
    steps: Steps  # The steps that remain.


class CompiledSteps(NamedTuple):
    """The compiled programs of a worker that has a working set."""

    sample: Callable  # `(sampler, block, seed) -> (samples, total steps)`
    mark_accessed_rows: Callable  # `(masks, sampler, samples, steps) -> masks`
    load: Callable  # `(arrays, donated) -> state`, in the memory of the `donated` state unless that is None.
    train: Callable  # `(carry, sampler, samples, rates, local_row_indices) -> carry`
    steps_per_call: int | None  # The number of steps in a call of `train`, or None if one call takes all.


def create_programs(
    task: Task, plan: Plan, layout: Layout, max_block_steps: int, accelerated: bool
) -> CompiledSteps:
    steps_per_call = None
    if accelerated:
        steps_per_call = compute_steps_per_call(task, plan, max_block_steps)
        train = partial(train_fixed_length, task, layout, steps_per_call)
    else:
        stride = min(max_block_steps * plan.blocks // _LOGGED_CPU_STEPS + 1, _MAX_STRIDE)
        train = partial(train_variable_length, task, stride)
    jit = partial(jax.jit, compiler_options=compiler_options())
    return CompiledSteps(
        jit(partial(sample_block, accelerated)),
        jit(partial(mark_accessed_rows, task), donate_argnums=0),
        jit(
            lambda arrays, donated: convert_to_state(task, layout, arrays), donate_argnums=1, keep_unused=True
        ),
        jit(train, donate_argnums=0),
        steps_per_call,
    )


def compute_steps_per_call(task: Task, plan: Plan, max_block_steps: int) -> int:
    """Return the length of an accelerator's loop, which logs the loss of its first step.

    It is short enough to log every point of the loss curve, and divides the expected steps of a round with
    little remainder, since padding steps fill the last call.
    """
    batch_size = task.settings.batch_size
    epoch_steps = min(float(task.reads.sum()) / batch_size, max_block_steps * plan.blocks) / plan.workers
    max_length = min(
        _MAX_STRIDE,
        epoch_steps / CURVE_POINTS,
        epoch_steps * batch_size / _LOGGED_ACCELERATOR_ITEMS,
        _MAX_ITEMS_PER_CALL / batch_size,
    )
    round_steps = np.ceil(epoch_steps / plan.rounds) + 1
    return int(np.ceil(round_steps / np.ceil(round_steps / max(int(max_length), 1))))


def count_calls(steps: Steps, steps_per_call: int | None) -> int:
    step_count = steps.stop - steps.start
    return -(-step_count // (steps_per_call or max(step_count, 1)))


def sum_log(log: np.ndarray, steps: Steps) -> np.ndarray:
    """Split the log of `steps` into `CURVE_POINTS` equal ranges, and return the sums over each."""
    log = log[steps.start : steps.stop]
    point_indices = np.arange(len(log)) * CURVE_POINTS // max(len(log), 1)
    return np.column_stack([np.bincount(point_indices, column, CURVE_POINTS) for column in log.T])


def sample_block(shuffle: bool, sampler: Sampler, block: Array, seed: Array) -> tuple[Any, Array]:
    return sampler.sample_block(block, jax.random.key(seed, impl="philox4x32"), shuffle)


def create_empty_masks(layout: Layout) -> dict[str, np.ndarray]:
    shapes = flatten_state(layout.shapes)
    return {table: np.zeros(shapes[table].shape[0], bool) for table in set(layout.row_tables.values())}


def mark_accessed_rows(task: Task, masks: dict, sampler: Sampler, samples: Any, steps: Steps) -> dict:
    """Set the mask of each row that `steps` read."""

    def mark_step(index: Array, masks: dict[str, Array]) -> dict[str, Array]:
        ids = task.ids(sampler.batch(samples, index))
        flat = {
            name: jnp.concatenate([part.ravel() for part in jax.tree.leaves(ids[name])]) for name in masks
        }
        return {n: masks[n].at[flat[n]].set(True, mode="drop", wrap_negative_indices=False) for n in masks}

    return jax.lax.fori_loop(steps.start, steps.stop, mark_step, masks)


def train_variable_length(
    task: Task,
    stride: int,
    carry: Carry,
    sampler: Sampler,
    samples: Any,
    rates: Array,
    local_row_indices: dict[str, Array],
) -> Carry:
    """Take all of `carry.steps`, and log one step in each `stride`.

    For each table of which the state holds only some rows, `local_row_indices` maps a row id to its index.
    """
    steps = carry.steps

    def take_step(index: Array, loop_carry: tuple[State, Array]) -> tuple[State, Array]:
        state, log = loop_carry
        is_logged = index % stride == 0
        batch = sampler.batch(samples, index)
        ids = _get_local_ids(task, local_row_indices, batch)
        rows = gather(state.tables, ids)
        state, loss = step(
            task.loss, task.optimizer, state, ids, batch, _compute_step_rate(rates, index, steps)
        )
        if stride > 1:
            loss = jax.lax.cond(is_logged, lambda: task.loss(rows, batch), partial(jnp.zeros_like, loss))
        totals = _stack_totals(loss, task.predictions(batch), log.dtype)
        return state, log.at[index].set(jnp.where(is_logged, totals, 0), mode="drop")

    state, log = jax.lax.fori_loop(steps.start, steps.stop, take_step, (carry.state, carry.log))
    return Carry(state, log, steps._replace(start=steps.stop))


def train_fixed_length(
    task: Task,
    layout: Layout,
    step_count: int,
    carry: Carry,
    sampler: Sampler,
    samples: Any,
    rates: Array,
    local_row_indices: dict[str, Array],
) -> Carry:
    """Take the next `step_count` of `carry.steps`, and log the first.

    A GPU runs a loop of fixed length without waiting for the host. Iterations past `steps.stop` are padding
    steps, which leave the state unchanged. Work that does not depend on the tables precedes the loop, where
    one kernel serves all the steps.
    """
    steps = carry.steps
    row_tables = sorted(set(layout.row_tables.values()))  # Every process must trace the same program.
    row_dtype = jnp.bfloat16 if layout.uses_bfloat16 else None

    def loss(rows: dict[str, Any], batch: Any) -> Array:
        rows = dict(rows)
        by_size = sorted(row_tables, key=lambda name: sum(part.size for part in jax.tree.leaves(rows[name])))
        for name in by_size:
            rows[name] = jax.tree.map(lambda part: part.astype(row_dtype or part.dtype), rows[name])
        for name in by_size[:-1]:  # One table's gather may stay fused, since that cannot form a cycle.
            rows[name] = jax.tree.map(_materialize, rows[name])
        return task.loss(rows, batch)

    def prepare_step(index: Array) -> tuple[Any, Ids, Array, Array]:
        is_active = index < steps.stop
        batch = sampler.batch(samples, jnp.minimum(index, steps.stop - 1))
        ids = _get_local_ids(task, local_row_indices, batch)
        for name in row_tables:
            ids[name] = jax.tree.map(lambda part: jnp.where(is_active, jnp.int32(part), PADDING), ids[name])
        return batch, ids, _compute_step_rate(rates, index, steps), is_active

    def take_step(state: State, inputs: tuple[Any, Ids, Array, Array]) -> tuple[State, None]:
        batch, ids, rate, is_active = inputs
        new_state, _ = step(loss, task.optimizer, state, ids, batch, rate)
        return _select_state(is_active, new_state, state, layout.row_tables), None

    inputs = jax.vmap(prepare_step)(steps.start + np.arange(step_count, dtype=np.int32))
    batch, ids, _, _ = jax.tree.map(lambda array: array[0], inputs)
    totals = _stack_totals(
        loss(gather(carry.state.tables, ids), batch), task.predictions(batch), carry.log.dtype
    )
    state, _ = jax.lax.scan(take_step, carry.state, inputs)
    return Carry(state, carry.log.at[steps.start].set(totals), steps._replace(start=steps.start + step_count))


def _select_state(is_active: Array, new_state: State, old_state: State, row_arrays: Collection[str]) -> State:
    """Return `new_state` if `is_active`, and otherwise `old_state`.

    The `row_arrays` need no selection, since a padding step updates them only at the id `PADDING`.
    """

    def select_array(path: tuple, new: Array, old: Array) -> Array:
        return new if get_array_name(path) in row_arrays else jax.lax.select(is_active, new, old)

    selected = jax.tree.map_with_path(
        select_array, new_state._replace(scratch={}), old_state._replace(scratch={})
    )
    return selected._replace(scratch=new_state.scratch)


@jax.custom_jvp
def _materialize(rows: Array) -> Array:
    """Return `rows` unchanged, but keep XLA from fusing their gather into the scatter of another table.

    If two scatters each read the other's table, XLA must copy one of the tables at every step.
    """
    return jax.lax.optimization_barrier(rows)


_materialize.defjvps(lambda tangent, *_: tangent)


def _get_local_ids(task: Task, local_row_indices: dict[str, Array], batch: Any) -> Ids:
    def map_ids(indices: Array, ids: Array) -> Array:
        return indices.at[ids].get(mode="fill", fill_value=PADDING, wrap_negative_indices=False)

    ids = task.ids(batch)
    return ids | {
        name: jax.tree.map(partial(map_ids, indices), ids[name])
        for name, indices in local_row_indices.items()
    }


def _compute_step_rate(rates: Array, index: Array, steps: Steps) -> Array:
    return interpolate_rate(rates[0], rates[1], index.astype(rates.dtype) / steps.total.astype(rates.dtype))


def _stack_totals(loss: Array, prediction_count: Array, dtype: Any) -> Array:
    return jnp.stack([jnp.asarray(total, dtype) for total in (loss, prediction_count, prediction_count > 0)])
