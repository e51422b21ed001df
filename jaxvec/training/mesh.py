"""Shard a run's arrays by columns across a mesh of devices (Ordentlich et al. 2016).

Every device holds a range of each table's columns, and a replica of all other arrays. Gathers and scatters
are then local, and XLA's partitioner inserts all-reduces for the logits and the squared gradient norms.

JAX requires the shards of a program's arguments to have equal shapes, so a sharded array is stored with zero
columns up to a multiple of the device count. XLA has no such requirement inside a program.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxvec.optimizers.step import State
from jaxvec.training import hosts

COLUMN_AXIS = "columns"


def create_mesh(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), (COLUMN_AXIS,))


def get_replicated_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def create_replicated_specs(mesh: Mesh, tree: Any) -> Any:
    """Return a `ShapeDtypeStruct` with a replicated sharding for each array of `tree`."""
    sharding = get_replicated_sharding(mesh)
    return jax.tree.map(lambda leaf: ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree)


def create_sharded_spec(mesh: Mesh, shape: tuple[int, ...], dtype: Any) -> ShapeDtypeStruct:
    """Return the stored form of an array whose last axis is sharded, including its zero columns."""
    *leading_shape, width = shape
    sharding = NamedSharding(mesh, PartitionSpec(*[None] * len(leading_shape), COLUMN_AXIS))
    return ShapeDtypeStruct((*leading_shape, width + -width % mesh.size), dtype, sharding=sharding)


def create_state_specs(mesh: Mesh, shapes: State) -> State:
    """Shard each table with two or more axes, and each optimizer array that has such a table's shape."""
    table_shapes = {table.shape for table in jax.tree.leaves(shapes.tables) if table.ndim > 1}

    def create_spec(leaf: ShapeDtypeStruct) -> ShapeDtypeStruct:
        if leaf.shape in table_shapes:
            return create_sharded_spec(mesh, leaf.shape, leaf.dtype)
        return create_replicated_specs(mesh, leaf)

    return jax.tree.map(create_spec, shapes)


def get_shardings(specs: Any) -> Any:
    return jax.tree.map(lambda spec: spec.sharding, specs)


def resize_columns(array: Array, shape: tuple[int, ...], sharding: NamedSharding) -> Array:
    """Remove or append zero columns to give `array` this `shape`. No column changes its device."""
    if array.shape != shape:
        padding = [(0, new_size - size, 0) for size, new_size in zip(array.shape, shape, strict=True)]
        array = jax.lax.pad(array, jnp.zeros((), array.dtype), padding)
    return jax.lax.with_sharding_constraint(array, sharding)


def upload_array(array: np.ndarray, spec: ShapeDtypeStruct) -> Array:
    """Copy each local device's shard of `array` to it, with any zero columns that `spec` has.

    Unlike `jax.device_put`, this does not communicate with other processes, so any thread may call it.
    """

    def read_shard(index: Any) -> np.ndarray:
        shard = np.asarray(array)[index].astype(spec.dtype, copy=False)
        shard_shape = spec.sharding.shard_shape(spec.shape)
        if shard.shape == shard_shape:
            return shard
        return np.pad(shard, [(0, missing) for missing in np.subtract(shard_shape, shard.shape)])

    return jax.make_array_from_callback(spec.shape, spec.sharding, read_shard)


def upload_replicated(mesh: Mesh, tree: Any) -> Any:
    tree = jax.tree.map(lambda leaf: np.asarray(leaf, jax.dtypes.result_type(leaf)), tree)
    return jax.tree.map(upload_array, tree, create_replicated_specs(mesh, tree))


def download_array(array: Array) -> np.ndarray:
    """Assemble `array` in the host's memory. Every process of its mesh must make this call."""
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[-1].start)
    local_shards = [{"columns": np.asarray(shard.data)} for shard in shards]
    return np.concatenate(
        [shard["columns"] for shard in hosts.all_gather_worker_arrays(local_shards)], axis=-1
    )
