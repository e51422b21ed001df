"""The floating-point types of mixed-precision training."""

from typing import Any

import jax.numpy as jnp
from jax import Array


def get_logit_dtype(*operands: Array) -> Any:
    """Return the type in which products of `operands` accumulate: theirs, or float32 for bfloat16."""
    dtype = jnp.result_type(*operands)
    return jnp.float32 if dtype == jnp.bfloat16 else dtype
