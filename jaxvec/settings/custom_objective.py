"""A user's objective with its options. It is a value of the setting `objective`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, get_args

from jaxvec.core.errors import InputError

OutputInit = Literal["zeros", "random", "tied"]


class Row(NamedTuple):
    """One argument of a `CustomObjective`'s loss. For the negatives, each field has a leading axis.

    Attributes:
        vector: The hidden vector, or a word's output row.
        id: The word's id. For a hidden vector that is not one word's input row, such as CBOW's, it is None.
        log_noise: The log probability of drawing the word as a negative, or None for the hidden vector.
        bias: The word's learnt bias. It is None for the hidden vector, and without `biases`.
    """

    vector: Any
    id: Any = None
    log_noise: Any = None
    bias: Any = None


@dataclass(frozen=True)
class CustomObjective:
    """An objective whose loss gets ids, noise probabilities and biases as well as vectors.

    Attributes:
        loss: Takes a `Row` each for the hidden vector, the true word and the negatives. It returns the loss
            of that one prediction.
        biases: Whether to learn a bias for each predicted word, in the table `output_biases`.
        outputs: The initial output table: `zeros`, `random`, or `tied`, which makes the input table serve as
            both. The default is zeros, unless `loss` has no usable gradient there.
    """

    loss: Callable[[Row, Row, Row], Any]
    _: KW_ONLY
    biases: bool = False
    outputs: OutputInit | None = None

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise InputError(f"loss must be a function of three rows, not {self.loss!r}")
        if self.outputs not in (None, *get_args(OutputInit)):
            raise InputError(f"outputs must be 'zeros', 'random' or 'tied', not {self.outputs!r}")


def is_custom_objective(value: Any) -> bool:
    return callable(value) or isinstance(value, CustomObjective)
