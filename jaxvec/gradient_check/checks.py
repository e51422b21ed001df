"""Check a hand-derived gradient, Jacobian or Hessian, at the user's point and at random points near it."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.gradient_check import points, references
from jaxvec.gradient_check.comparison import Checker, Comparison
from jaxvec.gradient_check.derivation import Derivation, Kind, Point, create_derivation, get_dtype_kind
from jaxvec.gradient_check.diagnoses import MAX_SEARCHED_SIZE, describe_correct_parts, diagnose
from jaxvec.gradient_check.report import GradientCheck, find_worst_mismatch

_NEARBY_POINT_COUNT = 3
_LABEL_DRAW_COUNT = 6
_NEARBY_SAMPLE_SIZE = 200  # The entries of a leaf that finite differences vary at a nearby point.
# The limits on the entries of a derivative without autodiff.
_MAX_DIFFERENCES = {"gradient": 100_000, "Jacobian": 100_000, "Hessian": 10_000}
_SAMPLE_COUNT = 6  # A hint must hold at this many random points.
_MAX_ENTRIES = 30_000_000
_FLOAT32_CLAIM_TOLERANCE = 1e-4


def check_gradient(
    loss: Callable[..., Any], gradient: Callable[..., Any], *args: Any, tolerance: float | None = None
) -> GradientCheck:
    """Check a hand-derived gradient against autodiff and finite differences, in float64.

    Either function may be plain NumPy. If JAX cannot trace the loss, only finite differences are used. The
    check is repeated at a few seeded points near `args`. JAX's float64 setting is restored afterward.

    Args:
        loss: A function of `args` that returns a scalar, deterministically.
        gradient: A function of `args` that returns the gradient of the first argument, or a tuple of the
            gradients of the leading arguments, with None for any to skip.
        *args: The arrays or pytrees at which to check.
        tolerance: The largest relative error that passes. The default is 1e-6, or more if either function
            computes in float32.

    Returns:
        A `GradientCheck`, which is truthy if the gradient is correct. Print it for a diagnosis.

    >>> check_gradient(lambda x: (x**2).sum(), lambda x: 2 * x, np.arange(3.0)).ok
    True
    >>> print(*check_gradient(lambda x: (x**2).sum(), lambda x: -2 * x, np.arange(3.0)).hints)
    x: the sign is flipped.
    """
    return run_check("gradient", loss, gradient, args, tolerance)


def check_jacobian(
    function: Callable[..., Any], jacobian: Callable[..., Any], *args: Any, tolerance: float | None = None
) -> GradientCheck:
    """Check a hand-derived Jacobian, as `check_gradient` checks a gradient.

    Args:
        function: A function of `args` that returns an array, deterministically.
        jacobian: A function of `args` that returns the Jacobian by the first argument, or a tuple of those by
            the leading arguments. Each has the axes of the result and then those of its argument. The
            derivative of an elementwise function may have its argument's shape instead.
        *args: The arrays or pytrees at which to check.
        tolerance: The largest relative error that passes, as for `check_gradient`.

    Returns:
        A `GradientCheck`, which is truthy if the Jacobian is correct.

    >>> check_jacobian(np.tanh, lambda x: 1 - np.tanh(x) ** 2, np.array([0.3, -2.0])).ok
    True
    """
    return run_check("Jacobian", function, jacobian, args, tolerance)


def check_hessian(
    loss: Callable[..., Any], hessian: Callable[..., Any], *args: Any, tolerance: float | None = None
) -> GradientCheck:
    """Check a hand-derived Hessian, as `check_gradient` checks a gradient.

    Args:
        loss: A function of `args` that returns a scalar, deterministically.
        hessian: A function of `args` that returns the Hessian by the first argument, or a tuple of those by
            the leading arguments. Each has its argument's axes twice, or once if it is diagonal. To check
            the mixed blocks too, nest them as `jax.hessian` does.
        *args: The arrays or pytrees at which to check.
        tolerance: The largest relative error that passes, as for `check_gradient`.

    Returns:
        A `GradientCheck`, which is truthy if the Hessian is correct.
    """
    return run_check("Hessian", loss, hessian, args, tolerance)


def run_check(
    kind: Kind,
    function: Callable[..., Any],
    derivative: Callable[..., Any],
    arguments: tuple,
    tolerance: float | None = None,
    is_random_point: bool = False,
) -> GradientCheck:
    """Check a derivation. `is_random_point` skips the nearby points, for random `arguments`."""
    if tolerance is not None and not 0 < tolerance < np.inf:
        raise InputError(f"tolerance must be a positive number, not {tolerance!r}")
    # A nearby point may be outside the domain, which the functions would warn about.
    with jax.enable_x64(True), jax.debug_nans(False), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        derivation, point = create_derivation(kind, function, derivative, arguments)
        indices = _validate_usage(derivation, point)
        rng = np.random.default_rng(0)
        moves = (points.move_point(derivation, point, indices, rng) for _ in range(_NEARBY_POINT_COUNT))
        nearby_points = [] if is_random_point else [moved for moved in moves if moved is not None]
        shrunk_points = list(
            filter(None, (points.shrink_point(derivation, moved, indices) for moved in nearby_points))
        )
        checker = _create_checker(derivation, [*shrunk_points, *nearby_points, point][0], indices, tolerance)
        if shrunk_points:  # A saturated NumPy loss may have too few digits for finite differences.
            nearby_points = shrunk_points + (nearby_points if checker.is_traced else [])
        comparison = checker.compare(point, cross_checks=True)
        notes = []
        if checker.precision.is_float32:
            notes.append("The function computes in float32, so the step and the tolerance are larger.")
        is_passing = max(comparison.max_error, comparison.reference_error or 0) <= checker.tolerance
        if (
            not is_passing
            and nearby_points
            and references.has_kink(derivation, point, indices, checker.precision)
        ):
            notes.append(
                "The function is not differentiable at the given point, so only points near it were checked."
            )
            comparison = checker.compare(nearby_points[0], cross_checks=True)
        nearby = [
            result for moved in nearby_points if (result := checker.try_compare(moved, _NEARBY_SAMPLE_SIZE))
        ]
        check = _judge(checker, comparison, nearby, indices, rng)
        if (
            check.ok
            and _is_flat(checker, [comparison, *nearby])
            and _is_flat(checker, _draw_generic_samples(checker, comparison, rng))
        ):
            remedy = "Compute it in float64." if checker.precision.is_float32 else "Write it in JAX."
            raise InputError(
                f"the function is too flat here, for its magnitude, to check by finite differences. {remedy}"
            )
        return replace(check, notes=(*notes, *check.notes))


def _validate_usage(derivation: Derivation, point: Point) -> list[int]:
    """Return the indices of the differentiated leaves, or raise `InputError` if no check is possible."""
    value = derivation.evaluate(point)
    if np.any(np.abs(value - derivation.evaluate(point)) > 1e-12 * np.abs(value)):
        raise InputError(
            "the function differs from call to call. Draw any random numbers first, and pass them in."
        )
    blocks = derivation.claim(point)
    indices = sorted({index for block in blocks for index in block})
    entry_count = sum(value.size * np.prod([np.size(point[index]) for index in block]) for block in blocks)
    if entry_count > _MAX_ENTRIES and derivation.kind != "gradient":
        raise InputError(
            f"the {derivation.kind} has {entry_count:,} entries, over {_MAX_ENTRIES:,}. Use smaller arrays."
        )
    for index in indices:
        if (
            get_dtype_kind(point[index]) != "f"
        ):  # Integers are allowed if the function accepts them as floats.
            try:
                derivation.evaluate(points.replace_leaf(point, index, np.asarray(point[index], np.float64)))
            except IndexError, TypeError, ValueError:
                raise InputError(
                    f"{derivation.names[index]} holds ids, which have no {derivation.kind}. Return None "
                    "in its "
                    "place, as in (None, gradient)."
                ) from None
    return indices


def _create_checker(
    derivation: Derivation, point: Point, indices: list[int], tolerance: float | None
) -> Checker:
    is_traced = references.is_traceable(derivation, point, indices)
    blocks = derivation.claim(point)
    difference_count = sum(np.prod([np.size(point[index]) for index in block]) for block in blocks)
    if not is_traced and difference_count > (limit := _MAX_DIFFERENCES[derivation.kind]):
        raise InputError(
            f"the {derivation.kind} of a NumPy function can be checked on up to {limit:,} numbers. Use "
            "smaller arrays."
        )
    precision = references.measure_precision(derivation, point, indices)
    has_float32_claim = any(array.dtype == np.float32 for array in blocks.values())
    default_tolerance = max(precision.tolerance, _FLOAT32_CLAIM_TOLERANCE if has_float32_claim else 0)
    return Checker(derivation, is_traced, precision, tolerance or default_tolerance)


def _is_flat(checker: Checker, comparisons: list[Comparison]) -> bool:
    """Whether the true derivatives are known only by finite differences, which are all rounding noise."""
    return not checker.is_traced and all(
        np.abs(array).max(initial=0) < 10 * checker.precision.tolerance * comparison.noise_floor
        for comparison in comparisons
        for array in comparison.expected.values()
    )


def _judge(
    checker: Checker,
    comparison: Comparison,
    nearby: list[Comparison],
    indices: list[int],
    rng: np.random.Generator,
) -> GradientCheck:
    """Report on the first failure: at the given point, nearby, or with other labels in an argument."""
    failures = [result for result in nearby if checker.list_failed_blocks(result)]
    special_names: list[str] = []
    notes = []
    if checker.list_failed_blocks(comparison):
        failures.insert(0, comparison)
    elif failures:
        names = ", ".join(checker.derivation.names[index] for index in indices)
        notes.append(
            f"It agrees at the given point only because that is special, and fails when {names} moves."
        )
    elif nearby:
        special_names, failures = _move_other_arguments(checker, nearby[0].point, indices, rng)
        if failures:
            notes.append(
                f"It agrees only for the special value of {special_names.pop()}, and fails for others "
                "like it."
            )
            special_names = []
    check = GradientCheck(
        comparison.max_error if checker.is_traced else None,
        comparison.reference_error,
        comparison.finite_difference_error,
        kind=checker.derivation.kind,
        tolerance=checker.tolerance,
        nearby_error=max((result.max_error for result in [*nearby, *failures]), default=None)
        if nearby
        else None,
        special_arguments=tuple(special_names),
        notes=tuple(notes),
    )
    hints = []
    if (comparison.reference_error or 0) > checker.tolerance:
        hints.append(
            "Autodiff and finite differences disagree, so look for a NaN or a stop_gradient in the function."
        )
    if not failures:
        return replace(check, hints=tuple(hints))
    failure = failures[0] if failures[0] is comparison else checker.compare(failures[0].point)
    block = max(failure.errors, key=failure.errors.__getitem__)
    worst = find_worst_mismatch(
        checker.derivation.get_block_name(block), failure.expected[block], failure.claimed[block]
    )
    samples = _draw_generic_samples(checker, failure, rng)
    if sum(map(np.size, failure.point)) > MAX_SEARCHED_SIZE:
        notes.append(
            f"With at most {MAX_SEARCHED_SIZE:,} numbers in the arguments, more mistakes are recognized."
        )
    return replace(
        check,
        notes=tuple(notes),
        worst=worst,
        hints=(*hints, *diagnose(checker, failure, samples)),
        correct=tuple(describe_correct_parts(checker, [failure, *samples])),
    )


def _move_other_arguments(
    checker: Checker, point: Point, indices: list[int], rng: np.random.Generator
) -> tuple[list[str], list[Comparison]]:
    """Return the names of the leaves whose values the derivation relies on, and any proofs of a fault.

    A derivation may rely on a leaf being a label. It is wrong if it also fails for other labels of every kind
    that the leaf may be.
    """

    def find_failure(candidates: Any) -> Comparison | None:
        comparisons = (checker.try_compare(candidate, _NEARBY_SAMPLE_SIZE) for candidate in candidates)
        return next((result for result in comparisons if result and checker.list_failed_blocks(result)), None)

    derivation = checker.derivation
    names = []
    for index, leaf in enumerate(point):
        if index in indices or not points.is_movable(leaf):
            continue
        if find_failure(points.move_point(derivation, point, [index], rng) for _ in range(2)):
            names.append(derivation.names[index])
            label_failures = [
                find_failure(points.replace_leaf(point, index, label) for label in labels)
                for labels in points.draw_label_families(leaf, rng, _LABEL_DRAW_COUNT)
            ]
            if label_failures and all(label_failures):
                return names, list(filter(None, label_failures))
    return names, []


def _draw_generic_samples(
    checker: Checker, comparison: Comparison, rng: np.random.Generator
) -> list[Comparison]:
    """Return comparisons near `comparison`, at which every real leaf that is not a label has moved."""
    point = comparison.point
    differentiated = {index for block in comparison.errors for index in block}
    vector_indices = [
        index
        for index, leaf in enumerate(point)
        if index in differentiated or (get_dtype_kind(leaf) == "f" and np.ndim(leaf) and not _is_label(leaf))
    ]
    if not checker.is_traced and sum(np.size(point[index]) for index in differentiated) > MAX_SEARCHED_SIZE:
        return []
    count = 2 if checker.derivation.kind == "Hessian" else _SAMPLE_COUNT
    moves = (points.move_point(checker.derivation, point, vector_indices, rng) for _ in range(count))
    return list(filter(None, map(checker.try_compare, moves)))


def _is_label(leaf: np.ndarray) -> bool:
    """Whether a leaf is a nonzero vector of zeros, ones and minus ones."""
    return leaf.ndim == 1 and bool(leaf.any() and np.isin(leaf, [-1, 0, 1]).all())
