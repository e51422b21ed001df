"""Row AdaGrad, the default optimizer: AdaGrad (Duchi et al. 2011) with one accumulator for each row.

A step that reads a row `n` times gets `n` gradients for it. Each makes a separate update and adds its squared
norm to the accumulator, so ids need no deduplication. The updates are divided by the square root of the row's
mean `n`, if that exceeds 1. They are scaled down further in a burst, when `n` is far above its mean, so that
a repeated word does not dominate its other contexts. Ordinary variation in a frequent row's `n` has no
effect, since weights that tracked it would bias a weak signal.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxvec.core.devices import is_accelerated
from jaxvec.core.dtypes import get_logit_dtype
from jaxvec.core.errors import InputError
from jaxvec.core.sharding import is_on_mesh
from jaxvec.optimizers.step import RowSparse


def create_row_adagrad(initial_accumulator_value: float) -> RowSparse:
    """Create row AdaGrad, whose first updates equal SGD's at a rate of 1.

    No row's update has a norm above `2 * sqrt(initial_accumulator_value)`. The bound follows from the
    Cauchy-Schwarz inequality, so it holds for any data.
    """
    return RowSparse(
        _create_transformation(initial_accumulator_value),
        in_parts=True,
        tally=_compute_state_increments,
        scaled=_set_scales,
    )


class RowAdagradState(NamedTuple):
    row_statistics: Any  # For each array of the parameters, the four values of each row.
    step_count: Array


def row_adagrad(
    learning_rate: optax.ScalarOrSchedule, initial_accumulator_value: float = 1000.0
) -> optax.GradientTransformation:
    """Create row AdaGrad as an ordinary optax transformation, for any pytree of arrays.

    An array's rows lie along its first axis. A row whose gradient is zero counts as not read in that step.

    Args:
        learning_rate: A number or an optax schedule. The first updates equal those of SGD at this rate.
        initial_accumulator_value: A row's rate falls by `sqrt(2)` when its squared gradients sum to this.

    Returns:
        The transformation. It works in `optax.chain`, and inside `RowSparse`.
    """
    if not initial_accumulator_value > 0:
        raise InputError(f"initial_accumulator_value must be positive, not {initial_accumulator_value}")
    transformation = _create_transformation(initial_accumulator_value)

    def init(params: Any) -> RowAdagradState:
        statistics = jax.tree.map(lambda array: transformation.init(jnp.atleast_1d(array))[0], params)
        return RowAdagradState(statistics, jnp.zeros((), jnp.int32))

    def update(gradients: Any, state: RowAdagradState, params: Any = None) -> tuple[Any, RowAdagradState]:
        def update_array(gradient: Array, statistics: Array) -> tuple[Array, Array]:
            rows = jnp.atleast_1d(gradient)
            increments = _compute_state_increments(rows)
            statistics += jnp.where(increments[:, 1:2] > 0, increments, 0)
            update, (statistics, _) = transformation.update(rows, (statistics, state.step_count))
            return -update.reshape(gradient.shape).astype(gradient.dtype), statistics

        pairs = jax.tree.map(update_array, gradients, state.row_statistics)
        updates, statistics = (jax.tree.map(lambda _, pair, n=n: pair[n], gradients, pairs) for n in range(2))
        return updates, RowAdagradState(statistics, state.step_count + 1)

    return optax.chain(
        optax.GradientTransformation(init, update), optax.scale_by_learning_rate(learning_rate)
    )


def _create_transformation(initial_accumulator_value: float) -> optax.GradientTransformation:
    """Create the transformation. Its state is four values for each row, and the step count.

    The four are contiguous, so that a step reads and writes them together. They are the row's gradient count
    in this step, the sum of squared norms of all its gradients, its count in previous steps, and its scale.
    """

    def init(table: Array) -> tuple[Float[Array, "rows 4"], Array]:
        columns = [jnp.full(len(table), value, get_logit_dtype(table)) for value in (0, 0, 0, 1)]
        return jnp.stack(columns, axis=1), jnp.zeros((), jnp.int32)

    def update(gradients: Array, state: tuple[Array, Array], params: Any = None) -> tuple[Array, Any]:
        count, squared_norms, previous_count, scale = state[0].T
        steps = state[1] + 1
        mean_count = jax.lax.stop_gradient(previous_count / steps.astype(previous_count.dtype))
        # Three standard deviations above the mean of a Poisson count.
        count_upper_bound = jnp.maximum(mean_count + 3 * jnp.sqrt(mean_count), 1)
        duplicate_scale = jnp.maximum(mean_count, 1) * jnp.maximum(count / count_upper_bound, 1)
        factors = -scale * jnp.sqrt(
            initial_accumulator_value
            / ((initial_accumulator_value + scale**2 * squared_norms) * duplicate_scale)
        )
        state = (
            jnp.stack([jnp.zeros_like(count), squared_norms, previous_count + count, scale], axis=1),
            steps,
        )
        return jnp.expand_dims(factors, range(1, gradients.ndim)) * gradients, state

    return optax.GradientTransformation(init, update)


def _set_scales(state: tuple[Array, Array], scales: ArrayLike) -> tuple[Array, Array]:
    return state[0].at[:, 3].set(jnp.asarray(scales, state[0].dtype)), state[1]


def _compute_state_increments(gradients: Array) -> Float[Array, "rows 4"]:
    """Return each gradient's increment to its row's state: 1, and its squared norm."""
    gradients = gradients.astype(get_logit_dtype(gradients))  # bfloat16 cannot count past 256.
    squared_norms = _compute_squared_norms(gradients.reshape(len(gradients), -1))
    zeros = jnp.zeros_like(squared_norms)
    return jnp.stack([jnp.ones_like(squared_norms), squared_norms, zeros, zeros], axis=1)


def _compute_squared_norms(rows: Array) -> Array:
    """Compute `sum(rows ** 2, axis=1)`, in a form that makes a step on a CPU up to 20% faster.

    XLA delegates a plain sum to a library, which first copies the rows and may wake other threads. It does
    not recognize `a - (0 - b)` as a sum, so it compiles that into a vectorized loop. An accelerator gets the
    plain sum, which is the only form that XLA can partition across a mesh.
    """
    width = rows.shape[1]
    lanes = math.gcd(width, 16)
    if width < 16 or is_accelerated() or is_on_mesh(rows):
        return jnp.sum(rows**2, axis=1)
    if lanes < 4:  # The last few columns do not fill a vector, so they are summed separately.
        aligned_columns, remaining_columns = jnp.split(rows, [width // 16 * 16], axis=1)
        return _compute_squared_norms(aligned_columns) + _compute_squared_norms(remaining_columns)
    squared_norms = rows.reshape(len(rows), -1, lanes) ** 2
    return jax.lax.reduce(squared_norms, np.zeros((), rows.dtype), lambda a, b: a - (0 - b), [1]).sum(axis=1)
