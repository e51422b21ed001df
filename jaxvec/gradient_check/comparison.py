"""Compare a derivation with the true derivatives at one point."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxvec.gradient_check import references
from jaxvec.gradient_check.derivation import Block, Blocks, Derivation, Point
from jaxvec.gradient_check.references import Precision

_AUTODIFF_SAMPLE_SIZE = 2000  # The entries of a leaf that finite differences vary, if autodiff covers all.


class Comparison(NamedTuple):
    """The derivatives at one point, and the relative error of each block."""

    point: Point
    claimed: Blocks
    expected: Blocks  # By autodiff if possible, and otherwise by finite differences.
    errors: dict[Block, float]  # Between `claimed` and `expected`.
    noise_floor: float  # The magnitude below which `expected` is not accurate to the tolerance.
    reference_error: float | None = None  # Between autodiff and finite differences.
    finite_difference_error: float | None = None  # Between `claimed` and finite differences.

    @property
    def max_error(self) -> float:
        return max(self.errors.values())


class Checker(NamedTuple):
    """A derivation, and how to check it."""

    derivation: Derivation
    is_traced: bool
    precision: Precision
    tolerance: float

    def compare(self, point: Point, cross_checks: bool = False, sample_size: int | None = None) -> Comparison:
        """Compare at `point`. With `cross_checks`, autodiff is compared with finite differences too.

        Without autodiff, `sample_size` limits the entries of a leaf that are checked.
        """
        derivation = self.derivation
        value = derivation.evaluate(point)
        claimed = {
            block: _restore_shape(array, block, point, value)
            for block, array in derivation.claim(point).items()
        }
        order = references.get_difference_order(derivation, self.is_traced)
        precision = self.precision
        if cross_checks or not self.is_traced:  # The noise differs between points.
            indices = {index for block in claimed for index in block}
            precision = precision._replace(
                noise=references.measure_precision(derivation, point, indices).noise
            )
        numeric_floor = precision.compute_noise_floor(value, order)
        if not self.is_traced:
            numeric = references.estimate_derivatives(
                derivation, point, claimed, self.precision, False, sample_size
            )
            errors = compute_errors(numeric, claimed, numeric_floor)
            return Comparison(point, claimed, numeric, errors, numeric_floor, None, max(errors.values()))
        exact = references.differentiate(derivation, point, claimed)
        exact_floor = (1e-3 if self.precision.is_float32 else 1e-8) * np.abs(value).max(initial=1)
        comparison = Comparison(
            point, claimed, exact, compute_errors(exact, claimed, exact_floor), exact_floor
        )
        if not cross_checks:
            return comparison
        numeric = references.estimate_derivatives(
            derivation, point, exact, self.precision, True, _AUTODIFF_SAMPLE_SIZE
        )
        return comparison._replace(
            reference_error=max(compute_errors(exact, numeric, numeric_floor).values()),
            finite_difference_error=max(compute_errors(numeric, claimed, numeric_floor).values()),
        )

    def try_compare(self, point: Point | None, sample_size: int | None = None) -> Comparison | None:
        """Like `compare`, but return None if a function rejects `point` or has no finite derivative."""
        try:
            comparison = None if point is None else self.compare(point, sample_size=sample_size)
        except Exception:  # Both functions ran at the user's point, so any error is a rejection of this one.
            return None
        is_finite = comparison and all(np.isfinite(array).all() for array in comparison.expected.values())
        return comparison if is_finite else None

    def compute_gradients(self, point: Point, indices: Collection[int]) -> list[np.ndarray]:
        """Return the true gradients of any leaves, whether or not the derivation covers them."""
        blocks: Blocks = {(index,): np.zeros(0) for index in indices}
        if references.is_traceable(self.derivation, point, indices):
            return list(references.differentiate(self.derivation, point, blocks).values())
        return list(
            references.estimate_derivatives(self.derivation, point, blocks, self.precision, False).values()
        )

    def list_failed_blocks(self, comparison: Comparison) -> list[Block]:
        return [block for block, error in comparison.errors.items() if error > self.tolerance]


def compute_errors(expected: Blocks, actual: Blocks, noise_floor: float) -> dict[Block, float]:
    return {block: compute_error(expected[block], actual[block], noise_floor) for block in expected}


def compute_error(expected: np.ndarray, actual: np.ndarray, noise_floor: float) -> float:
    """Return the largest difference over the largest entry. A NaN or another shape gives infinity."""
    if expected.shape != actual.shape or not (np.isfinite(expected) & np.isfinite(actual)).all():
        return np.inf
    return float(np.abs(expected - actual).max(initial=0) / np.abs(expected).max(initial=noise_floor))


def _restore_shape(array: np.ndarray, block: Block, point: Point, value: np.ndarray) -> np.ndarray:
    """Give a Jacobian or a Hessian its full shape, from its diagonal or with other axes of length 1."""
    shape = np.shape(point[block[-1]])
    value_shape = np.shape(point[block[0]]) if len(block) == 2 else value.shape
    if shape and array.shape == shape == value_shape:
        return np.diag(array.ravel()).reshape(shape + shape)
    if value_shape and np.squeeze(array).shape == tuple(size for size in value_shape + shape if size != 1):
        return array.reshape(value_shape + shape)
    return array
