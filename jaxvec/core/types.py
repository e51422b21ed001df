"""The types and constants that the layers share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from jax import Array

PADDING = 2**31 - 1
"""An id that is never updated. It reads an arbitrary row, so a loss must give it no weight."""

Tables = dict[str, Any]
"""Arrays by name. A table that is only ever read whole may be any pytree of arrays, such as a network."""
Ids = dict[str, Any]
"""For each table that a batch reads: an array of row ids, a list of such arrays, or `Whole()`."""

Uniform = Callable[[tuple[int, ...]], Any]
"""Takes a shape, and returns a new NumPy or JAX array of draws from [0, 1)."""


class Whole(NamedTuple):
    """Pass `Whole()` instead of a table's row ids to indicate that the loss reads the entire table."""


class Sampler(Protocol):
    """A pytree whose pure methods turn a block into batches, on the device."""

    def max_steps(self, block_length: int) -> int: ...

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[Any, Array]:
        """Return all the random samples of `block`, and its number of steps.

        `shuffle` draws the order of the examples from `key`, for a block that is used in several epochs.
        """

    def batch(self, samples: Any, step: Array) -> Any: ...


class Machine(NamedTuple):
    workers: int = 1  # The cores or devices of all the processes.
    processes: int = 1
    accelerated: bool = False  # Whether the devices need large batches.
