"""Make indexing work on a mesh with explicit axes, where JAX does not infer the result's sharding."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec


def infer_gather_sharding(table: Array, ids: Any) -> NamedSharding | None:
    """Return the `out_sharding` of `table[ids]`, or None if neither array is on explicit axes.

    The result is sharded as `ids` is, and as the table's columns are on the axes that `ids` does not use.
    """
    if not (mesh := _find_explicit_mesh((table, ids))):
        return None
    id_spec, table_spec = (tuple(jax.typeof(array).sharding.spec) for array in (ids, table))
    id_axes = set(jax.tree.leaves(id_spec))
    column_spec = [axes if id_axes.isdisjoint(jax.tree.leaves(axes)) else None for axes in table_spec[1:]]
    return NamedSharding(mesh, PartitionSpec(*id_spec, *column_spec))


def call_with_automatic_axes[State](
    update: Callable[..., tuple[State, Any]], state: State, *arguments: Any
) -> tuple[State, Any]:
    """Return `update(state, *arguments)`, letting XLA choose the shardings within it.

    On explicit axes, the new state is sharded as `state` is, and the second result is replicated.
    """
    if not (mesh := _find_explicit_mesh((state, arguments))):
        return update(state, *arguments)
    state_specs = jax.tree.map(lambda leaf: jax.typeof(leaf).sharding.spec, state)
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), (state_specs, PartitionSpec()))
    return jax.sharding.auto_axes(update, out_sharding=shardings)(state, *arguments)


def is_on_mesh(array: Array) -> bool:
    """Whether `array` may be partitioned across several devices."""
    return jax.typeof(array).sharding.mesh.size > 1


def _find_explicit_mesh(tree: Any) -> Any:
    """Return the mesh of an array of `tree` that has explicit axes, or None. It is abstract under tracing."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Array) and (mesh := jax.typeof(leaf).sharding.mesh).explicit_axes:
            return mesh if isinstance(leaf, jax.core.Tracer) else leaf.sharding.mesh  # type: ignore[attr-defined]
    return None
