"""Draw points near the user's, at which a derivation cannot be right by coincidence."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from jaxvec.gradient_check.derivation import Derivation, Point, get_dtype_kind

_MAX_NORM = 4  # An array with a larger norm may saturate a sigmoid.
_MOVE_SIZE = 0.1  # The standard deviation of a move, relative to the entry or to 1.


def move_point(
    derivation: Derivation, point: Point, indices: Collection[int], rng: np.random.Generator
) -> Point | None:
    """Move the leaves at `indices` at random. Return None if every attempt leaves the function's domain.

    No entry changes its sign. The first attempt moves even tiny entries far. The later ones move each entry
    in proportion to its value, and then less, as a probability or a logarithm's argument may need.
    """
    for min_scale, factor in (1, 1), (0, 1), (0, 0.01):
        moved = list(point)
        for index in indices:
            leaf = np.asarray(point[index], np.float64)
            scales = np.where(leaf == 0, 1, np.maximum(np.abs(leaf), min_scale))
            values = leaf + factor * _MOVE_SIZE * scales * rng.normal(size=leaf.shape)
            values = np.where((leaf == 0) & (min_scale == 1), values, np.copysign(values, leaf))
            moved[index] = float(values) if isinstance(point[index], int | float) else np.asarray(values)
        if is_in_domain(derivation, moved):
            return moved
    return None


def shrink_point(derivation: Derivation, point: Point, indices: Collection[int]) -> Point | None:
    """Scale down the large arrays at `indices`, so that no sigmoid saturates. None means no change."""
    norms = {index: np.linalg.norm(np.ravel(point[index])) for index in indices if np.size(point[index]) > 1}
    shrunk = [
        leaf / norms[index] if norms.get(index, 0) > _MAX_NORM else leaf for index, leaf in enumerate(point)
    ]
    return shrunk if max(norms.values(), default=0) > _MAX_NORM and is_in_domain(derivation, shrunk) else None


def is_in_domain(derivation: Derivation, point: Point) -> bool:
    try:
        return bool(np.isfinite(derivation.evaluate(point)).all())
    except Exception:  # The function ran at the user's point, so any error is its rejection of this one.
        return False


def replace_leaf(point: Point, index: int, leaf: Any) -> Point:
    return [*point[:index], leaf, *point[index + 1 :]]


def is_movable(leaf: Any) -> bool:
    """Whether a leaf may hold real numbers. If integers are ids, the function rejects their moves."""
    return get_dtype_kind(leaf) in "fiu"


def draw_label_families(leaf: Any, rng: np.random.Generator, count: int) -> Iterator[list[np.ndarray]]:
    """For each kind of label that `leaf` may be, yield `count` other labels of that kind.

    The kinds are one-hot along either axis, binary, and signs. A symmetric matrix may be an adjacency matrix,
    whose symmetry a derivation may use, so it counts as none.
    """
    leaf = np.asarray(leaf)
    is_square = leaf.ndim == 2 and leaf.shape == leaf.T.shape
    if leaf.size < 2 or (
        is_square and np.array_equal(leaf, leaf.T) and np.ptp(leaf[~np.eye(len(leaf), dtype=bool)])
    ):
        return
    for values in [0, 1], [-1, 1], [-1, 0, 1]:
        if np.isin(leaf, values).all():
            yield [rng.choice(values, leaf.shape).astype(leaf.dtype) for _ in range(count)]
    for axis in {0, leaf.ndim - 1}:
        if np.isin(leaf, [0, 1]).all() and (leaf.sum(axis) == 1).all():
            yield [rng.permuted(leaf, axis=axis) for _ in range(count)]
