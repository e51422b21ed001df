"""The pure functions of an embedding layer. `jaxvec.embedding_table` creates its table."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxvec.core.sharding import infer_gather_sharding


def one_hot(ids: ArrayLike, words: int) -> Float[Array, "... words"]:
    """Encode ids as one-hot vectors, so that `one_hot(ids, len(table)) @ table` is `lookup(table, ids)`.

    Args:
        ids: Integer ids of any shape, `[...]`.
        words: The size of the vocabulary.

    Returns:
        An array `[..., words]` with a 1 at each id and zeros elsewhere. An id outside the vocabulary gives a
        vector of NaN.
    """
    return lookup(jnp.ones((words, 1)), ids) * jax.nn.one_hot(jnp.asarray(ids), words)


def lookup(table: ArrayLike, ids: ArrayLike) -> Array:
    """Read the rows of a table by id.

    Args:
        table: The table, `[words, dim]`.
        ids: Integer ids of any shape, `[...]`.

    Returns:
        The rows, `[..., dim]`. An id outside the table gives NaN, where plain indexing would read another
        row. On a mesh with explicit axes, they are sharded as `ids` and the table's columns are.

    >>> lookup(jnp.array([[0.0, 1.0], [2.0, 3.0]]), [1, -1]).tolist()
    [[2.0, 3.0], [nan, nan]]
    """
    table, ids = jnp.asarray(table), jnp.asarray(ids)
    sharding = infer_gather_sharding(table, ids)
    return table.at[ids].get(mode="fill", wrap_negative_indices=False, out_sharding=sharding)


def sinusoidal_positions(length: int, dim: int) -> Float[Array, "length dim"]:
    """The Transformer's position encodings (Vaswani et al. 2017).

    Args:
        length: The number of positions.
        dim: The length of each encoding.

    Returns:
        An array `[length, dim]` with sines in the even columns and cosines in the odd ones.
    """
    columns = jnp.arange(dim)[None]
    angles = jnp.arange(length)[:, None] / 10_000 ** (columns // 2 * 2 / dim)
    return jnp.where(columns % 2 == 0, jnp.sin(angles), jnp.cos(angles))
