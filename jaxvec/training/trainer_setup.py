"""Plan a run, and choose between a mesh and workers with working sets."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import jax

from jaxvec.core import devices
from jaxvec.core.errors import InputError
from jaxvec.core.types import Tables
from jaxvec.optimizers.builtin import is_constraining
from jaxvec.optimizers.step import State
from jaxvec.training import memory
from jaxvec.training.checkpoints import Checkpoint
from jaxvec.training.layout import Arrays, Layout, create_initial_arrays, create_layout, flatten_state
from jaxvec.training.mesh import create_mesh
from jaxvec.training.mesh_programs import create_mesh_specs
from jaxvec.training.mesh_trainer import MeshTrainer
from jaxvec.training.plan import Plan, create_accelerator_plan, create_cpu_plan
from jaxvec.training.programs import create_programs
from jaxvec.training.schedule import partition_data
from jaxvec.training.task import Task, count_table_bytes
from jaxvec.training.workers import Workers

_WORKING_SET_FRACTION = 0.15  # The fraction of an accelerator's memory that a working set's tables may take.


class Setup(NamedTuple):
    plan: Plan
    layout: Layout
    arrays: Arrays  # The initial state, without subwords. A mesh initializes the optimizer's arrays itself.
    create_trainer: Callable[[Arrays], MeshTrainer | Workers]


def set_up_mesh(task: Task, tables: Tables, pool: Executor) -> Setup | None:
    """Return the setup for a mesh of `settings.workers` devices, or None if the state does not fit in it."""
    mesh = create_mesh(devices.select_mesh_devices(task.settings.workers))
    plan = create_accelerator_plan(task, count_table_bytes(tables), devices.get_device_name())
    plan = plan._replace(devices=mesh.size)
    block = partition_data(task, plan, 0)[0]()
    layout = pool.submit(create_layout, task, tables, block, mesh.size, devices.allows_bfloat16()).result()
    specs = pool.submit(create_mesh_specs, task, plan, layout, mesh, block).result()
    resident_block_count = pool.submit(memory.count_resident_blocks, task, plan, layout, specs).result()
    if resident_block_count is None:
        return None
    return Setup(
        plan,
        layout,
        flatten_state(State(tables, {}, {}, {})),
        lambda arrays: MeshTrainer(task, plan, layout, mesh, specs, arrays, resident_block_count, pool),
    )


def set_up_workers(task: Task, tables: Tables, checkpoint: Checkpoint | None, pool: Executor) -> Setup:
    """Return the setup for a worker on each core, or for one in each process that has accelerators."""
    table_bytes = count_table_bytes(tables)
    device = devices.get_device_name()
    if devices.is_accelerated():
        budget = _WORKING_SET_FRACTION * (devices.get_device_memory() or table_bytes)
        plan = create_accelerator_plan(task, table_bytes, device, jax.process_count(), budget)
    else:
        saved_plan = checkpoint.get_saved_plan(device, task.settings.workers) if checkpoint else None
        plan = saved_plan or create_cpu_plan(task, table_bytes, device)
    if plan.workers > 1 and pool.submit(is_constraining, task.optimizer, tables).result():
        raise InputError(
            f"the optimizer constrains the parameters, but merging the changes of {plan.workers} workers "
            "would violate the constraint. Set workers=1, in one process."
        )
    block = partition_data(task, plan, 0)[0]()
    layout = pool.submit(create_layout, task, tables, block, 1, devices.allows_bfloat16()).result()
    is_resident = pool.submit(memory.check_working_sets, task, plan, layout, block).result()
    programs = create_programs(
        task, plan, layout, task.sampler.max_steps(len(block)), devices.is_accelerated()
    )
    return Setup(
        plan,
        layout,
        pool.submit(create_initial_arrays, task, layout, tables).result(),
        lambda arrays: Workers(task, plan, layout, programs, arrays, is_resident, pool),
    )
