"""Detect divergence from the loss, so that a diverged model is never returned or saved."""

import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from jaxvec.core.errors import DivergenceError

# The allowed loss increase, as a fraction of the untrained loss. Data with no signal stay within it.
_TOLERANCE = 0.02
MAX_MEAN_LOSS = 1e15  # No converging run of any method exceeds this mean loss.


class Totals(NamedTuple):
    """Sums over the steps whose loss was logged."""

    loss: float
    weight: float  # The number of predictions.
    steps: float  # The number of steps that made any prediction.

    @property
    def mean(self) -> float | None:
        return self.loss / self.weight if self.weight else None


def check_loss_limit(totals: Totals, limit: float, epoch: int) -> None:
    """Raise `DivergenceError` if the mean loss is NaN or exceeds `limit`."""
    if not totals.loss <= limit * max(totals.weight, 1):
        _raise_divergence(
            f"diverged in epoch {epoch + 1}: the mean loss reached {totals.loss / max(totals.weight, 1):.3g}"
        )


def check_final_loss(loss: float, untrained: float) -> None:
    """Raise if `loss` exceeds `untrained`. Both must be means over the same examples."""
    if not loss <= untrained + _TOLERANCE * abs(untrained):
        _raise_divergence(
            f"failed: the loss ended at {loss:.4g}, above the untrained model's {untrained:.4g}"
        )


def check_loss_trend(epochs: Sequence[Totals], untrained: float) -> None:
    """Raise if the last epoch's loss exceeds an earlier one's by more than the sampling noise."""
    epoch_losses = [
        (n, epoch.loss / epoch.weight, epoch.steps) for n, epoch in enumerate(epochs, 1) if epoch.steps
    ]
    for epoch_number, earlier_loss, steps in epoch_losses[:-1]:
        _, last_loss, last_steps = epoch_losses[-1]
        # Each epoch samples different examples, and its mean has more variance with fewer steps.
        tolerance = _TOLERANCE + 1 / math.sqrt(min(steps, last_steps))
        if last_loss - earlier_loss > tolerance * max(abs(untrained), abs(earlier_loss)):
            _raise_divergence(
                f"failed: the loss climbed from {earlier_loss:.4g} in epoch {epoch_number} "
                f"to {last_loss:.4g} in the last"
            )


def _raise_divergence(cause: str) -> NoReturn:
    raise DivergenceError(f"training {cause}. Lower the learning rate (--learning-rate).")
