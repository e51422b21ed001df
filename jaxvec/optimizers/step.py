"""One optax step on the table rows that a batch reads.

The loss is differentiated with respect to the gathered rows, never the tables, so a row-sparse step costs
the same whatever the size of the vocabulary.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxvec.core.devices import is_accelerated
from jaxvec.core.errors import InputError
from jaxvec.core.sharding import call_with_automatic_axes, infer_gather_sharding
from jaxvec.core.types import PADDING, Ids, Tables, Whole

Loss = Callable[[dict[str, Any], Any], Array]
"""`(rows, batch) -> summed loss`, where `rows` is the batch's ids with each id replaced by its row."""


@dataclass(frozen=True)
class RowSparse:
    """Apply an optax optimizer to only the rows that a batch reads, and to their state.

    That equals the dense step for SGD and AdaGrad, and gives the standard lazy momentum and Adam. It is wrong
    for optimizers that couple rows, such as Adafactor, LAMB and L-BFGS.

    Attributes:
        optimizer: The optax optimizer.
        in_parts: A step may read a row several times, and its gradients are normally summed before the
            update. With this, each makes a separate update, which is faster. It suits an optimizer that has
            no state, or that has a `tally`.
        tally: A function from gradients to the amounts that they add to their rows of the state's first
            array, such as AdaGrad's sums of squares. All are added before any update.
        scaled: A function from an initial state and a factor for each row's gradient to a state that applies
            those factors. `init` calls it for the tables that have `scales`.
    """

    optimizer: optax.GradientTransformation
    in_parts: bool = False
    tally: Callable[[Array], Array] | None = None
    scaled: Callable[[Any, ArrayLike], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, optax.GradientTransformation):
            raise InputError(f"RowSparse takes an optimizer such as optax.adam(0.01), not {self.optimizer!r}")


type TableOptimizer = RowSparse | optax.GradientTransformation
type Optimizer = TableOptimizer | Mapping[str, TableOptimizer]


class State(NamedTuple):
    """Everything that `step` carries from one step to the next.

    Attributes:
        tables: The arrays that are trained, by name.
        optimizer: The optimizer's state. For a `RowSparse` or a dict of optimizers, it has a state for each
            table.
        frozen: For some tables, a boolean for each row that says whether it must not change.
        scratch: For some tables, an integer for each row, with which a step finds repeated ids without
            sorting.
    """

    tables: Tables
    optimizer: Any
    frozen: dict[str, Array]
    scratch: dict[str, Array]


def init(
    tables: Tables,
    optimizer: Optimizer,
    frozen: Mapping[str, ArrayLike] = {},
    scales: Mapping[str, ArrayLike] = {},
) -> State:
    """Create the initial state for `step`.

    Args:
        tables: The initial arrays, by name.
        optimizer: A `RowSparse`, or any optax optimizer, which then updates whole tables at every step. It
            may also be a dict with one of those for each table.
        frozen: For some tables, a boolean for each row that says whether it must not change.
        scales: For some tables, one factor for all the gradients or one for each row's. Only row AdaGrad
            uses them.

    Returns:
        The `State`, with the tables as JAX arrays.
    """
    tables = jax.tree.map(jnp.asarray, tables)
    masks = {name: jnp.asarray(mask) for name, mask in frozen.items()}
    if isinstance(optimizer, optax.GradientTransformation):
        return State(tables, optimizer.init(tables), masks, {})
    if isinstance(optimizer, Mapping) and optimizer.keys() != tables.keys():
        raise InputError(f"there are optimizers for {list(optimizer)}, but the tables are {list(tables)}")

    def init_table_state(name: str) -> Any:
        table_optimizer = get_table_optimizer(optimizer, name)
        if not isinstance(table_optimizer, RowSparse):
            return table_optimizer.init(tables[name])
        return jax.tree.map(partial(_init_array_state, table_optimizer, scales.get(name)), tables[name])

    optimizer_state = {name: init_table_state(name) for name in tables}
    return State(tables, optimizer_state, masks, create_deduplication_buffers(tables, optimizer))


def _init_array_state(optimizer: RowSparse, scales: ArrayLike | None, array: Array) -> Any:
    optimizer_state = optimizer.optimizer.init(jnp.atleast_1d(array))
    if optimizer.scaled and scales is not None:
        return optimizer.scaled(optimizer_state, scales)
    return optimizer_state


def get_table_optimizer(optimizer: Optimizer, table_name: str) -> TableOptimizer:
    return optimizer[table_name] if isinstance(optimizer, Mapping) else optimizer


def create_deduplication_buffers(tables: Tables, optimizer: Optimizer) -> dict[str, Array]:
    return {
        name: jnp.zeros(len(table), jnp.int32)
        for name, table in tables.items()
        if getattr(table, "ndim", 0) and not getattr(get_table_optimizer(optimizer, name), "in_parts", True)
    }


def step(
    loss: Callable[[dict[str, Any], Any], Any],
    optimizer: Optimizer,
    state: State,
    ids: Ids,
    batch: Any,
    rate: ArrayLike = 1.0,
    *,
    has_aux: bool = False,
) -> tuple[State, Any]:
    """Take one step. It is a pure function, for use under `jit`, `scan`, `vmap` and `grad`.

    The tables keep their types and their shardings.

    Args:
        loss: Takes the gathered rows and the batch. An id array of shape `S` gives rows of shape `[*S, dim]`.
        optimizer: The one that `init` was given.
        state: The state from `init`, or from the last step.
        ids: The rows that the batch reads. The id `PADDING` reads an arbitrary row and updates none.
        batch: Any pytree, which is passed on to `loss`.
        rate: Multiplies the optimizer's update.
        has_aux: Whether `loss` returns a pair of the loss and any other pytree, as in `jax.grad`.

    Returns:
        The next state, and what `loss` returned before the update.
    """
    is_dense = isinstance(optimizer, optax.GradientTransformation)
    take_step: Callable = _take_dense_step if is_dense else _take_sparse_step
    return call_with_automatic_axes(partial(take_step, loss, has_aux, optimizer), state, ids, batch, rate)


def _take_sparse_step(
    loss: Callable, has_aux: bool, optimizer: Optimizer, state: State, ids: Ids, batch: Any, rate: ArrayLike
) -> tuple[State, Any]:
    result, gradients = jax.value_and_grad(loss, has_aux=has_aux)(gather(state.tables, ids), batch)
    new_state = State(*map(dict, state))
    for name, row_ids in ids.items():
        table = state.tables[name]
        table_optimizer = get_table_optimizer(optimizer, name)
        optimizer_state = state.optimizer[name]
        scale_update = partial(_scale_update, state, name, rate)
        if not isinstance(table_optimizer, RowSparse):
            _, scatter = jax.vjp(partial(_gather_table, row_ids), table)
            updates, new_state.optimizer[name] = table_optimizer.update(
                *scatter(gradients[name]), optimizer_state, table
            )
            new_state.tables[name] = optax.apply_updates(table, jax.tree.map(scale_update, updates))
        elif isinstance(row_ids, Whole):
            update_array = partial(_update_whole_table, table_optimizer, scale_update)
            pairs = jax.tree.map(update_array, table, optimizer_state, gradients[name])
            new_state.tables[name], new_state.optimizer[name] = (
                jax.tree.map(lambda _, pair, n=n: pair[n], table, pairs) for n in range(2)
            )
        else:
            row_ids, gradient_arrays = _flatten_gradients(row_ids, gradients[name], table)
            if not table_optimizer.in_parts:
                new_state.scratch[name], row_ids, gradient_arrays = _sum_duplicate_gradients(
                    state.scratch[name], row_ids, gradient_arrays
                )
            new_state.tables[name], new_state.optimizer[name] = _update_rows(
                table_optimizer, scale_update, table, optimizer_state, row_ids, gradient_arrays
            )
    return new_state, result


def gather(tables: Tables, ids: Ids) -> dict[str, Any]:
    """Read the rows that a loss needs from each table.

    Args:
        tables: The arrays, by name.
        ids: For each table to read, an array of row ids, a list of such arrays, or `Whole()`.

    Returns:
        `ids` with each id replaced by its row, so that ids of shape `S` give `[*S, dim]`. `Whole()` is
        replaced by the whole table.
    """
    if unknown := ids.keys() - tables.keys():
        raise InputError(f"there are ids for {', '.join(sorted(unknown))}, but the tables are {list(tables)}")
    return {name: _gather_table(row_ids, tables[name]) for name, row_ids in ids.items()}


def _gather_table(row_ids: Any, table: Any) -> Any:
    return table if isinstance(row_ids, Whole) else jax.tree.map(partial(_gather_rows, table), row_ids)


def _scale_update(state: State, name: str, rate: ArrayLike, update: Array, ids: Array | None = None) -> Array:
    """Multiply the `update` of the rows `ids`, or of all, by `rate`. Frozen rows get zero."""
    rates = jnp.asarray(rate, update.dtype)
    if name in state.frozen:
        frozen = state.frozen[name] if ids is None else _gather_rows(state.frozen[name], ids)
        rates = jnp.expand_dims(jnp.where(frozen, 0, rates), range(1, update.ndim))
    return rates * update


def _take_dense_step(
    loss: Callable,
    has_aux: bool,
    optimizer: optax.GradientTransformation,
    state: State,
    ids: Ids,
    batch: Any,
    rate: ArrayLike,
) -> tuple[State, Any]:
    def compute_table_loss(tables: Tables) -> tuple[Array, Any]:
        result = loss(gather(tables, ids), batch)
        return result[0] if has_aux else result, result

    (value, result), gradients = jax.value_and_grad(compute_table_loss, has_aux=True)(state.tables)
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        gradients,
        state.optimizer,
        state.tables,
        value=value,
        grad=gradients,
        value_fn=lambda tables: compute_table_loss(tables)[0],
    )
    updates = {
        name: jax.tree.map(partial(_scale_update, state, name, rate), u) for name, u in updates.items()
    }
    tables = optax.apply_updates(state.tables, updates)
    return state._replace(tables=tables, optimizer=optimizer_state), result


def _update_whole_table(
    optimizer: RowSparse, scale_update: Callable, array: Array, optimizer_state: Any, gradient: Array
) -> tuple:
    gradient = jnp.atleast_1d(gradient)
    if optimizer.tally:
        optimizer_state = (optimizer_state[0] + optimizer.tally(gradient), *optimizer_state[1:])
    update, optimizer_state = optimizer.optimizer.update(gradient, optimizer_state, jnp.atleast_1d(array))
    return optax.apply_updates(array, scale_update(update).reshape(array.shape)), optimizer_state


def _flatten_gradients(ids: Any, gradients: Any, table: Array) -> tuple[Array, list[Array]]:
    """Concatenate all the ids, since XLA copies a table at every step if it has several scatters."""
    gradient_arrays = [part.reshape(-1, *table.shape[1:]) for part in jax.tree.leaves(gradients) if part.size]
    if is_accelerated():  # One kernel then serves all the parts. A CPU vectorizes them better separately.
        gradient_arrays = [jnp.concatenate(gradient_arrays)]
    return jnp.concatenate([part.ravel() for part in jax.tree.leaves(ids)]), gradient_arrays


def _sum_duplicate_gradients(
    deduplication_buffer: Array, ids: Array, gradient_arrays: list[Array]
) -> tuple[Array, Array, list[Array]]:
    """Sum each id's gradients at one of its positions, and set its other positions to `PADDING`."""
    # Every position writes its index under its id, and reads back the index whose write took effect.
    positions = jnp.arange(len(ids), dtype=jnp.int32)
    gradient = jnp.concatenate(gradient_arrays)
    deduplication_buffer = _scatter_set(deduplication_buffer, ids, positions)
    segment_ids = jnp.where(ids == PADDING, positions, _gather_rows(deduplication_buffer, ids))
    sums = _scatter_add(jnp.zeros_like(gradient), segment_ids, gradient)
    return deduplication_buffer, jnp.where(segment_ids == positions, ids, PADDING), [sums]


def _update_rows(
    optimizer: RowSparse,
    scale_update: Callable,
    table: Array,
    optimizer_state: Any,
    ids: Array,
    gradient_arrays: list[Array],
) -> tuple[Array, Any]:
    if optimizer.tally:
        increments = jnp.concatenate([optimizer.tally(part) for part in gradient_arrays])
        optimizer_state = (_scatter_add(optimizer_state[0], ids, increments), *optimizer_state[1:])

    def is_per_row(leaf: Array) -> bool:
        return leaf.shape[:1] == table.shape[:1]

    old_state = jax.tree.map(
        lambda leaf: _gather_rows(leaf, ids) if is_per_row(leaf) else leaf, optimizer_state
    )
    update, new_state = optimizer.optimizer.update(
        jnp.concatenate(gradient_arrays), old_state, _gather_rows(table, ids)
    )
    optimizer_state = jax.tree.map(
        lambda leaf, rows: _scatter_set(leaf, ids, rows) if is_per_row(leaf) else rows,
        optimizer_state,
        new_state,
    )
    return _scatter_add(table, ids, scale_update(update, ids)), optimizer_state


def _gather_rows(table: Array, ids: Array) -> Array:
    table = jnp.asarray(table)
    sharding = infer_gather_sharding(table, ids)
    return table.at[ids].get(mode="clip", wrap_negative_indices=False, out_sharding=sharding)


def _scatter_add(table: Array, ids: Array, rows: ArrayLike) -> Array:
    return table.at[ids].add(jnp.asarray(rows, table.dtype), mode="drop", wrap_negative_indices=False)


def _scatter_set(table: Array, ids: Array, rows: Array) -> Array:
    return table.at[ids].set(rows.astype(table.dtype), mode="drop", wrap_negative_indices=False)
