"""Trace the programs of a run for a mesh. Tracing needs only shapes, so the devices need not exist."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.sharding import Mesh

from jaxvec.core.devices import get_compiler_options
from jaxvec.optimizers.step import State
from jaxvec.training import mesh as sharding
from jaxvec.training.composition import DeviceSubwords, index_subwords, update_subwords_on_device
from jaxvec.training.layout import Layout, complete_state, convert_to_state, flatten_state
from jaxvec.training.plan import Plan
from jaxvec.training.programs import Carry, Steps, compute_steps_per_call, sample_block, train_fixed_length
from jaxvec.training.task import Task


class MeshSpecs(NamedTuple):
    """The shapes, types and shardings of the arrays that a run keeps on the mesh."""

    state: State  # The state as it is stored between calls.
    unpadded_state: State  # The state as a step sees it, without the columns that only pad the shards.
    arrays: dict[str, ShapeDtypeStruct]  # The stored state by name, with the types that the host's copy has.
    block: ShapeDtypeStruct
    log: ShapeDtypeStruct
    steps_per_call: int


def create_mesh_specs(task: Task, plan: Plan, layout: Layout, mesh: Mesh, block: np.ndarray) -> MeshSpecs:
    unpadded_state = jax.eval_shape(partial(convert_to_state, task, layout), layout.host_shapes)
    state = sharding.create_state_specs(mesh, unpadded_state)
    arrays = {}
    for name, stored in flatten_state(state).items():
        host = layout.host_shapes[name]
        shape = stored.shape if stored.ndim == host.ndim else host.shape  # A key's data have one more axis.
        arrays[name] = ShapeDtypeStruct(shape, host.dtype, sharding=stored.sharding)
    max_block_steps = task.sampler.max_steps(len(block))
    block_spec, log = sharding.create_replicated_specs(
        mesh, (block, ShapeDtypeStruct((max_block_steps, 3), np.float32))
    )
    return MeshSpecs(
        state, unpadded_state, arrays, block_spec, log, compute_steps_per_call(task, plan, max_block_steps)
    )


def trace_programs(
    task: Task, layout: Layout, mesh: Mesh, specs: MeshSpecs, uploaded_names: Collection[str]
) -> dict[str, Callable[[], jax.stages.Traced]]:
    """Return a function that traces each program. They are independent, so threads may run them at once.

    The programs are:

    - `initialize(arrays, scales) -> state`, where `arrays` has the names in `uploaded_names`
    - `sample(sampler, block, seed) -> (samples, total steps)`
    - `train(carry, sampler, samples, rates) -> carry`
    - `update_subwords(rows, subwords) -> (rows, subwords)`, if the task has a composition
    """
    options = get_compiler_options(mesh.devices[0].platform)
    replicate = partial(sharding.create_replicated_specs, mesh)

    def create_tracer(function: Callable, outputs: Any, donated: tuple[int, ...], *arguments: Any) -> Any:
        out_shardings = sharding.get_shardings(outputs)
        return lambda: jax.jit(
            function, out_shardings=out_shardings, donate_argnums=donated, compiler_options=options
        ).trace(*arguments)

    def resize_tree(tree: Any, shapes: Any, stored: Any) -> Any:
        def resize_leaf(array: Array, shape: ShapeDtypeStruct, spec: ShapeDtypeStruct) -> Array:
            return sharding.resize_columns(array, shape.shape, spec.sharding)

        return jax.tree.map(resize_leaf, tree, shapes, stored)

    def initialize(arrays: dict[str, Array], scales: dict[str, Array]) -> State:
        shapes = flatten_state(specs.unpadded_state)
        for name, array in arrays.items():
            if array.ndim == shapes[name].ndim:
                arrays[name] = resize_tree(array, shapes[name], specs.arrays[name])
        return resize_tree(
            complete_state(task._replace(scales=scales), layout, arrays), specs.state, specs.state
        )

    def train(carry: Carry, sampler: Any, samples: Any, rates: Array) -> Carry:
        carry = carry._replace(state=resize_tree(carry.state, specs.unpadded_state, specs.state))
        carry = train_fixed_length(task, layout, specs.steps_per_call, carry, sampler, samples, rates, {})
        return carry._replace(state=resize_tree(carry.state, specs.state, specs.state))

    sample = partial(sample_block, True)
    sampler, scales = replicate(jax.eval_shape(lambda tree: tree, (task.sampler, dict(task.scales))))
    seed, rates = replicate((np.uint32(0), np.zeros(2, np.float32)))
    samples, total = replicate(jax.eval_shape(sample, sampler, specs.block, seed))
    carry = Carry(specs.state, specs.log, Steps(total, total, total))  # type: ignore[arg-type]
    arrays = {name: specs.arrays[name] for name in uploaded_names}
    programs = {
        "train": create_tracer(train, carry, (0,), carry, sampler, samples, rates),
        "sample": create_tracer(sample, (samples, total), (), sampler, specs.block, seed),
        "initialize": create_tracer(initialize, specs.state, (0,), arrays, scales),
    }
    if task.composition:
        arguments = specs.arrays[task.composition.table], create_subword_specs(task, mesh, specs)
        dim = layout.host_shapes[task.composition.table].shape[1]
        update = partial(update_subwords_on_device, dim)
        programs["update_subwords"] = create_tracer(update, arguments, (0, 1), *arguments)
    return programs


def create_subword_specs(task: Task, mesh: Mesh, specs: MeshSpecs) -> DeviceSubwords:
    assert task.composition
    rows = specs.arrays[task.composition.table]
    subword_table = sharding.create_sharded_spec(
        mesh, (len(task.composition.rates), rows.shape[1]), rows.dtype
    )
    index = sharding.create_replicated_specs(mesh, index_subwords(task.composition))
    return DeviceSubwords(subword_table, rows, index)
