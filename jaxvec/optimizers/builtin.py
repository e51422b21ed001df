"""The built-in optimizers. Each has a learning rate of 1, and the loop applies the decaying rate."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxvec.core.types import Tables
from jaxvec.optimizers.adagrad import create_row_adagrad
from jaxvec.optimizers.step import Optimizer, RowSparse
from jaxvec.settings.groups import GradientSettings


def create_optimizer(
    settings: GradientSettings, base_learning_rate: float, max_update_norm: float
) -> Optimizer:
    """At `base_learning_rate`, the norm of a row AdaGrad update is at most about `max_update_norm`."""
    if not isinstance(settings.optimizer, str):
        return settings.optimizer
    return {
        "row-adagrad": create_row_adagrad((max_update_norm / base_learning_rate) ** 2),
        "sgd": RowSparse(optax.sgd(1.0), in_parts=True),
        "momentum": RowSparse(optax.sgd(1.0, momentum=0.9)),
        "adagrad": RowSparse(optax.adagrad(1.0)),
        "adam": RowSparse(optax.adam(1.0, eps_root=1e-16)),  # Differentiable at a zero gradient.
    }[settings.optimizer]


def interpolate_rate(initial_rate: Any, final_rate: Any, fraction: Any) -> Any:
    """Return the learning rate after `fraction` of a linear decay. The arguments may be arrays or traced."""
    return initial_rate + (final_rate - initial_rate) * fraction


def is_constraining(optimizer: Optimizer, tables: Tables) -> bool:
    """Whether `optimizer` moves large parameters far at a zero gradient, as a projection does."""
    if isinstance(optimizer, Mapping):
        return any(is_constraining(optimizer[name], {name: table}) for name, table in tables.items())
    if not isinstance(optimizer, RowSparse):
        return _has_large_update(optimizer, tables)
    if optimizer.tally:  # Row AdaGrad ignores the parameters, and the test would cost a compilation.
        return False
    rows = (np.atleast_1d(leaf)[:4] for leaf in jax.tree.leaves(tables))
    return any(_has_large_update(optimizer.optimizer, table_rows) for table_rows in rows)


def _has_large_update(optimizer: optax.GradientTransformation, template: Any) -> bool:
    @jax.jit
    def compute_max_update(value: float) -> jax.Array:
        params = jax.tree.map(lambda leaf: jnp.full(np.shape(leaf), value, "float32"), template)
        updates, _ = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)
        return optax.tree.norm(updates, ord="inf")

    # A NaN shows that the value is outside the optimizer's domain.
    return not all(compute_max_update(value) < abs(value) / 2 for value in (1e4, -1e4))
