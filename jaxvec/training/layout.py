"""A run's state as plain NumPy arrays by name, which is how it is merged, exchanged and saved."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxvec.core.types import Tables, Whole
from jaxvec.optimizers.step import RowSparse, State, create_deduplication_buffers, get_table_optimizer, init
from jaxvec.training.task import Task

Arrays = dict[str, np.ndarray]
_LANES = 16  # Rows are moved and multiplied faster if they fill whole SIMD vectors or tensor core tiles.


class Layout(NamedTuple):
    shapes: State  # With a `ShapeDtypeStruct` for each array, and no scratch.
    host_shapes: dict[str, Any]  # The same by name, in the form that `convert_to_host_arrays` returns.
    parameters: list[str]  # The names of the tables' arrays. The others are optimizer state.
    row_tables: dict[str, str]  # For each array that is read by rows, the table whose ids index it.
    padding: int  # The columns of zeros that each table has while it trains.
    step_bytes: int  # The size of the rows that a step gathers.
    uses_bfloat16: bool  # Whether the loss gets its rows in bfloat16. The tables are always float32.


def create_layout(
    task: Task, tables: Tables, block: np.ndarray, shard_count: int, allows_bfloat16: bool
) -> Layout:
    def get_first_batch_ids() -> Any:
        samples, _ = task.sampler.sample_block(jnp.empty(block.shape, block.dtype), jax.random.key(0), False)
        return task.ids(task.sampler.batch(samples, jnp.int32(0)))

    ids = jax.eval_shape(get_first_batch_ids)
    shapes = jax.eval_shape(lambda tables: _init_state(task, tables), tables)
    arrays = flatten_state(shapes)
    parameters = list(flatten_state(State(shapes.tables, {}, {}, {})))
    row_tables: dict[str, str] = {}
    step_bytes = 0
    for table, row_ids in ids.items():
        is_read_by_rows = table in tables and not isinstance(row_ids, Whole)
        if is_read_by_rows and isinstance(get_table_optimizer(task.optimizer, table), RowSparse):
            row_count = len(tables[table])
            table_state = State(*({table: part[table]} if table in part else {} for part in shapes))
            row_tables |= {
                name: table
                for name, array in flatten_state(table_state).items()
                if array.shape[:1] == (row_count,)
            }
            step_bytes += (
                sum(part.size for part in jax.tree.leaves(row_ids)) * 4 * (arrays[table].size // row_count)
            )
    widths = {arrays[name].shape[1:] for name in parameters}
    padding = 0
    # An optimizer that keeps a value for each column would have to be padded too.
    if task.paddable and len(widths) == 1 and task.settings.optimizer in ("row-adagrad", "sgd"):
        ((width,),) = widths
        padding = -width % (shard_count * (_LANES if width >= 2 * _LANES * shard_count else 1))
    host_shapes = jax.eval_shape(lambda arrays: jax.tree.map(_convert_to_storage_type, arrays), arrays)
    uses_bfloat16 = allows_bfloat16 and task.supports_bfloat16
    return Layout(shapes, host_shapes, parameters, row_tables, padding, step_bytes, uses_bfloat16)


def create_initial_arrays(task: Task, layout: Layout, tables: Tables) -> Arrays:
    """Return `tables`, not copied, and the initial optimizer state."""
    init_non_table_state = jax.jit(
        lambda tables, scales: _init_state(task._replace(scales=scales), tables)._replace(tables={})
    )
    state = init_non_table_state(tables, dict(task.scales))._replace(tables=tables)
    return {name: ensure_writable(array) for name, array in convert_to_host_arrays(layout, state).items()}


def ensure_writable(array: np.ndarray) -> np.ndarray:
    """Return `array` if it is C-contiguous and writable, and otherwise a copy."""
    return np.require(array, requirements=["C", "W"])


def flatten_state(state: State) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state._replace(scratch={}))
    return {get_array_name(path): leaf for path, leaf in leaves}


def get_array_name(path: tuple) -> str:
    """A table keeps its name. Any other array is named by its path, such as `optimizer/inputs/0`."""
    return jax.tree_util.keystr(path, simple=True, separator="/").removeprefix("tables/")


def convert_to_host_arrays(
    layout: Layout, state: State, download: Callable[[Any], np.ndarray] = np.asarray
) -> Arrays:
    """Return the arrays without zero columns, in types that any file can hold. On a CPU they are views."""
    arrays = {}
    for name, leaf in flatten_state(state).items():
        array = download(_convert_to_storage_type(leaf))
        arrays[name] = array[..., : layout.host_shapes[name].shape[-1]] if array.ndim > 1 else array
    return arrays


def convert_to_state(task: Task, layout: Layout, arrays: Mapping[str, Any]) -> State:
    """Invert `convert_to_host_arrays`, for any number of rows. Call it under `jit`."""
    leaves = []
    for name, shape in flatten_state(layout.shapes).items():
        if _is_key(shape):
            leaves.append(jax.random.wrap_key_data(arrays[name], dtype=shape.dtype))
        else:
            array = arrays[name].astype(shape.dtype)
            leaves.append(
                jnp.pad(array, [(0, 0), (0, layout.padding)]) if _is_padded(layout, name) else array
            )
    state = jax.tree.unflatten(jax.tree.structure(layout.shapes), leaves)
    return state._replace(scratch=create_deduplication_buffers(state.tables, task.optimizer))


def complete_state(task: Task, layout: Layout, arrays: Mapping[str, Any]) -> State:
    """Like `convert_to_state`, for padded tables. Missing optimizer arrays get initial values."""
    initial_arrays = jax.tree.map(
        _convert_to_storage_type, flatten_state(_init_state(task, extract_tables(layout, dict(arrays))))
    )
    return convert_to_state(task, layout._replace(padding=0), initial_arrays | dict(arrays))


def extract_tables(layout: Layout, arrays: Arrays) -> Tables:
    return jax.tree.unflatten(
        jax.tree.structure(layout.shapes.tables), [arrays[n] for n in layout.parameters]
    )


def _init_state(task: Task, tables: Tables) -> State:
    return init(tables, task.optimizer, task.frozen, task.scales)._replace(scratch={})


def _convert_to_storage_type(array: Any) -> Any:
    array = array if isinstance(array, jax.Array) else np.asarray(array)  # A table may be a Python number.
    if _is_key(array):
        return jax.random.key_data(array)
    if jnp.issubdtype(array.dtype, jnp.floating) and array.dtype != np.float32:
        return array.astype(np.float32)
    return array


def _is_padded(layout: Layout, name: str) -> bool:
    return bool(layout.padding) and name in layout.parameters


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
