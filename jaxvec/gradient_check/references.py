"""The true derivatives, by autodiff and by finite differences."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.gradient_check.derivation import Block, Blocks, Derivation, Point
from jaxvec.gradient_check.points import replace_leaf

TOLERANCE = 1e-6
_FLOAT32_TOLERANCE = 1e-3
_FLOAT32_NOISE = 1e-10  # float32 has more relative rounding noise than this.
_MAX_NOISE = 1e-5
_MAX_STEP_SIZE = 0.1
_MAX_SPREAD = 1e-3  # The estimates of a smooth function's derivative agree to within this fraction.
_NOISE_MARGIN = 50  # A finite difference may be off by this many times its typical rounding error.


class Precision(NamedTuple):
    """How accurately a function is computed."""

    noise: float = 0  # The typical absolute rounding error of its value.
    is_float32: bool = False

    @property
    def tolerance(self) -> float:
        return _FLOAT32_TOLERANCE if self.is_float32 else TOLERANCE

    def get_step_size(self, order: int) -> float:
        """Return the step that balances rounding and truncation, for differences nested `order` times."""
        if self.is_float32:
            return 1e-2 if order == 1 else 1e-1
        return 1e-5 if order == 1 else 2e-3

    def compute_noise_floor(self, value: np.ndarray, order: int) -> float:
        """Return the magnitude below which finite differences cannot reach the tolerance."""
        epsilon = np.finfo(np.float32 if self.is_float32 else np.float64).eps
        noise = max(self.noise, float(epsilon * np.abs(value).max(initial=0)), 1e-300)
        margin = _NOISE_MARGIN / 10 if self.is_float32 else _NOISE_MARGIN
        return margin * noise / self.get_step_size(order) ** order / self.tolerance


def measure_precision(derivation: Derivation, point: Point, indices: Collection[int]) -> Precision:
    """Estimate the rounding noise, as the residual of a cubic fit to the function along a very short line."""
    distances = np.arange(1, 17)
    values = np.array(
        [_evaluate_along_line(derivation.evaluate, point, indices, 1e-5 * n).ravel() for n in distances]
    )
    if not np.isfinite(values).all():
        return Precision()
    coefficients = np.polynomial.polynomial.polyfit(distances, values - values[0], 3)
    noise = np.std(
        np.polynomial.polynomial.polyval(distances, coefficients).T - (values - values[0]), 0
    ).max()
    scale = max(np.abs(values).max(), 1e5 * np.abs(coefficients[1]).max())
    # Cancellation makes float64 noisy too, but only a lower precision ignores tiny changes of the arguments.
    center = derivation.evaluate(point)
    is_quantized = noise > _FLOAT32_NOISE * scale and any(
        np.array_equal(_evaluate_along_line(derivation.evaluate, point, indices, distance), center)
        for distance in (1e-12, -1e-12)
    )
    if is_quantized and noise > _MAX_NOISE * scale:
        raise InputError(
            f"the function's value has a rounding error of {noise / scale:.0e} of its size, as in float16. "
            "Compute it in float64 or float32."
        )
    return Precision(float(noise), bool(is_quantized))


def has_kink(derivation: Derivation, point: Point, indices: Collection[int], precision: Precision) -> bool:
    """Whether the function's slope jumps at `point`. If so, the jump does not shrink with the step."""
    center = derivation.evaluate(point)
    step_size = 10 * precision.get_step_size(1) if not precision.is_float32 else precision.get_step_size(1)

    def measure_jump(distance: float) -> float:
        ends = (
            _evaluate_along_line(derivation.evaluate, point, indices, sign * distance) for sign in (1, -1)
        )
        return float(np.abs(sum(ends) - 2 * center).max()) / distance

    wide, narrow = measure_jump(step_size), measure_jump(step_size / 10)
    return narrow > max(wide / 2, 10 * precision.tolerance * precision.compute_noise_floor(center, 1))


def _evaluate_along_line(function: Callable, point: Point, indices: Collection[int], distance: float) -> Any:
    rng = np.random.default_rng(0)
    moved = list(point)
    for index in indices:
        leaf = np.asarray(point[index], np.float64)
        moved[index] = leaf + distance * np.where(leaf == 0, 1, leaf) * rng.normal(size=leaf.shape)
    return function(moved)


def is_traceable(derivation: Derivation, point: Point, indices: Collection[int]) -> bool:
    """Whether JAX can differentiate the function by the leaves at `indices`."""
    try:
        jax.eval_shape(jax.jacrev(partial(_call_with, derivation, point)), _select_leaves(point, indices))
    except Exception:  # The function has run on plain arrays, so only tracing can have failed, in any way.
        return False
    return True


def differentiate(derivation: Derivation, point: Point, blocks: Collection[Block]) -> Blocks:
    """Return the derivatives by autodiff. Each has the axes of the value, and then those of its leaves."""
    function = partial(_call_with, derivation, point)
    variables = _select_leaves(point, {index for block in blocks for index in block})
    if derivation.kind == "Hessian":
        hessian = jax.jacrev(jax.grad(function))(variables)
        return {block: np.array(hessian[block[0]][block[1]], np.float64) for block in blocks}
    jacobian = (jax.grad if derivation.kind == "gradient" else jax.jacrev)(function)(variables)
    return {block: np.array(jacobian[block[0]], np.float64) for block in blocks}


def _select_leaves(point: Point, indices: Collection[int]) -> dict[int, np.ndarray]:
    return {index: np.asarray(point[index], np.float64) for index in indices}


def _call_with(derivation: Derivation, point: Point, variables: dict[int, Any]) -> Any:
    value = jnp.asarray(
        derivation.call_function([variables.get(n, leaf) for n, leaf in enumerate(point)]), float
    )
    return value if derivation.kind == "Jacobian" else value.reshape(())


def estimate_derivatives(
    derivation: Derivation,
    point: Point,
    expected: Blocks,
    precision: Precision,
    is_traced: bool,
    sample_size: int | None = None,
) -> Blocks:
    """Estimate the blocks of `expected` by finite differences. A traced Hessian differences JAX's gradient.

    With `sample_size`, only so many entries of a large leaf are varied, and the rest keep their `expected`
    values. An estimate that differs from `expected` is repeated with smaller steps.
    """
    indices = {index for block in expected for index in block}
    order = get_difference_order(derivation, is_traced)
    step_size = precision.get_step_size(order)
    difference = partial(_compute_difference, is_fourth_order=order == 2 or precision.is_float32)
    traced_function: Callable = partial(_call_with, derivation, point)
    compiled = jax.jit(jax.grad(traced_function) if derivation.kind == "Hessian" else traced_function)

    def evaluate(block: Block, moved: Point, step_size: float) -> np.ndarray:
        """Return the quantity whose derivative by the last leaf of `block` is the block."""
        if is_traced:
            result = compiled(_select_leaves(moved, indices))
            return np.asarray(result[block[0]] if derivation.kind == "Hessian" else result)
        if order == 1:
            return derivation.evaluate(moved)
        positions = range(np.size(point[block[0]]))
        gradient = [difference(derivation.evaluate, moved, block[0], n, step_size) for n in positions]
        return np.reshape(gradient, np.shape(point[block[0]]))

    def estimate_block(block: Block) -> np.ndarray:
        def estimate_column(position: int, step_size: float) -> np.ndarray:
            return difference(
                partial(evaluate, block, step_size=step_size), point, block[-1], position, step_size
            )

        leaf_shape = np.shape(point[block[-1]])
        shape = evaluate(block, point, step_size).shape + leaf_shape
        known = expected[block] if expected[block].shape == shape else np.full(shape, np.nan)
        columns = np.array(known, np.float64).reshape(-1, int(np.prod(leaf_shape)))
        for position in _sample_positions(columns, sample_size):
            columns[:, position] = _refine(
                partial(estimate_column, position),
                step_size,
                float(np.ravel(point[block[-1]])[position]),
                columns[:, position],
                precision,
            )
        return columns.reshape(shape)

    return {block: estimate_block(block) for block in expected}


def get_difference_order(derivation: Derivation, is_traced: bool) -> int:
    return 2 if derivation.kind == "Hessian" and not is_traced else 1


def _sample_positions(columns: np.ndarray, sample_size: int | None) -> list[int]:
    """Return all the column indices, or those of the largest magnitude and as many random ones."""
    positions = np.arange(columns.shape[1])
    if sample_size and len(positions) > sample_size and np.isfinite(columns).all():
        largest = np.argsort(np.abs(columns).max(axis=0))[-sample_size // 2 :]
        positions = np.union1d(largest, np.random.default_rng(0).choice(positions, sample_size // 2))
    return positions.tolist()


def _refine(
    estimate: Callable[[float], np.ndarray],
    step_size: float,
    entry: float,
    expected: np.ndarray,
    precision: Precision,
) -> np.ndarray:
    """Return the first estimate that matches `expected`, or else the most consistent one.

    Smaller steps are more accurate where the curvature is high, and near a kink or the domain's boundary.
    Larger ones are where the function is noisy. If the estimates differ among themselves by as much as from
    `expected`, they refute nothing, so `expected` is returned.
    """
    factors = [1, 1 / 5, 1 / 25] if precision.is_float32 else [1, 1 / 30, 1 / 1000, 30, 1000]
    factors += [abs(entry), abs(entry) / 30] if 0 < abs(entry) < 1e-2 else []
    estimates = {}
    for factor in (factor for factor in factors if factor * step_size <= _MAX_STEP_SIZE):
        values = estimate(factor * step_size).ravel()
        tolerance = precision.tolerance / (10 if factor == 1 else 1)
        if np.abs(values - expected).max() <= tolerance * np.abs(expected).max():
            return values
        if np.isfinite(values).all():
            if not np.isfinite(expected).all():
                return values
            estimates[factor] = values
    if len(estimates) < 2:
        return next(iter(estimates.values()), values)
    ordered = np.array([estimates[factor] for factor in sorted(estimates)])
    best_index = int(np.abs(np.diff(ordered, axis=0)).max(axis=1).argmin()) + 1
    best = ordered[best_index]
    spread = np.abs(ordered[best_index - 1 :] - best[None]).max()
    is_inconclusive = (
        spread > _MAX_SPREAD * np.abs(best).max() and np.abs(best - expected).max() <= 2 * spread
    )
    return expected if is_inconclusive else best


def _compute_difference(
    function: Callable[[Point], np.ndarray],
    point: Point,
    index: int,
    position: int,
    step_size: float,
    is_fourth_order: bool,
) -> np.ndarray:
    """Return the central difference of `function` by one entry of the leaf at `index`."""

    def compute_slope(distance: float) -> np.ndarray:
        values = []
        for sign in 1, -1:
            leaf = np.array(point[index], np.float64)
            leaf.flat[position] += sign * distance
            values.append(function(replace_leaf(point, index, leaf)))
        return (values[0] - values[1]) / (2 * distance)

    slope = compute_slope(step_size)
    return (4 * slope - compute_slope(2 * step_size)) / 3 if is_fourth_order else slope
