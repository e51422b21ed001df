"""A user's function and its hand-derived derivative, as functions of a flat list of argument leaves."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxvec.core.errors import InputError

type Kind = Literal["gradient", "Jacobian", "Hessian"]
type Point = list[Any]
"""The leaves of all the arguments."""
type Block = tuple[int, ...]
"""The indices of the leaves by which one array differentiates: one index, or two for a Hessian."""
type Blocks = dict[Block, np.ndarray]


class Derivation(NamedTuple):
    kind: Kind
    function: Callable[..., Any]
    derivative: Callable[..., Any]
    structure: Any  # The pytree structure of the list of arguments.
    names: list[str]  # The name of each leaf.

    def call_function(self, point: Point) -> Any:
        """Call the function on copies of the leaves, since it may mutate them. Tracers pass through."""
        return self.function(*jax.tree.unflatten(self.structure, list(map(_copy_as_float64, point))))

    def evaluate(self, point: Point) -> np.ndarray:
        """Return the function's value in float64. That of a loss has no axes."""
        return convert_value(self.kind, self.call_function(point))

    def claim(self, point: Point) -> Blocks:
        """Return the hand-derived derivative."""
        arguments = jax.tree.unflatten(self.structure, list(map(_copy_as_float64, point)))
        leaf_indices = jax.tree.unflatten(self.structure, range(len(point)))
        return _parse_blocks(self.kind, self.derivative(*arguments), leaf_indices, point)

    def get_block_name(self, block: Block) -> str:
        return " and ".join(dict.fromkeys(self.names[index] for index in block))


def create_derivation(
    kind: Kind, function: Callable[..., Any], derivative: Callable[..., Any], arguments: tuple
) -> tuple[Derivation, Point]:
    if not arguments:
        raise InputError(f"give the arguments at which to check the {kind}, after the two functions")
    leaves_with_paths, structure = jax.tree.flatten_with_path(list(map(_convert_list_to_array, arguments)))
    paths, leaves = zip(*leaves_with_paths, strict=True)
    names = [_get_argument_name(function, path[0].idx) + jax.tree_util.keystr(path[1:]) for path in paths]
    return Derivation(kind, function, derivative, structure, names), list(map(_copy_as_float64, leaves))


def convert_value(kind: Kind, value: Any) -> np.ndarray:
    if isinstance(value, tuple | dict):
        expected = "one array" if kind == "Jacobian" else "one number"
        raise InputError(
            f"the function must return {expected}. If it returns more, wrap it: lambda *a: f(*a)[0]."
        )
    value = np.asarray(value, np.float64)
    if kind != "Jacobian" and value.size != 1:
        raise InputError(
            f"the loss must return one number, not an array of shape {value.shape}. To check the derivative "
            "of a function that returns an array, use check_jacobian."
        )
    return value if kind == "Jacobian" else value.reshape(())


def get_dtype_kind(leaf: Any) -> str:
    """Return NumPy's code for the kind of a numeric leaf, such as `f` or `i`, and `O` for any other leaf."""
    return np.asarray(leaf).dtype.kind if isinstance(leaf, np.ndarray | np.generic | int | float) else "O"


def _convert_list_to_array(value: Any) -> Any:
    """Convert a list of numbers to an array, so that it is not treated as a pytree."""
    is_number_list = isinstance(value, list) and all(
        isinstance(leaf, int | float | np.number) for leaf in jax.tree.leaves(value)
    )
    with suppress(ValueError):  # A ragged list is returned unchanged.
        return np.array(value) if is_number_list else value
    return value


def _copy_as_float64(leaf: Any) -> Any:
    is_array = isinstance(leaf, np.ndarray | np.generic | jax.Array) and not isinstance(leaf, jax.core.Tracer)
    if not is_array or jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return leaf
    return np.array(leaf, np.float64 if jax.dtypes.issubdtype(leaf.dtype, np.floating) else None)


def _parse_blocks(kind: Kind, result: Any, leaf_indices: list, point: Point) -> Blocks:
    """Match the arrays of `result` to the leaves of the leading arguments."""
    is_first_array = isinstance(leaf_indices[0], int) and np.ndim(point[leaf_indices[0]]) > 0
    result = _convert_list_to_array(result) if is_first_array else result
    is_single = not isinstance(result, tuple | list) or _is_layout_of(kind, result, leaf_indices[0])
    results = [result] if is_single else list(map(_convert_list_to_array, result))
    if all(part is None for part in results):
        raise InputError(f"the {kind} function returned only None, so there is nothing to check")
    is_shifted = (
        len(results) > 1
        and results[0] is not None
        and is_first_array
        and np.isscalar(np.asarray(results[0])[()])
    )
    if is_shifted and (len(results) > len(leaf_indices) or np.shape(results[1]) == np.shape(point[0]) != ()):
        raise InputError(
            f"the first {kind} is a number, such as the loss itself. Omit it: lambda *a: f(*a)[1:]."
        )
    if len(results) > len(leaf_indices):
        raise InputError(f"got {len(results)} {kind}s for {len(leaf_indices)} arguments; return one for each")
    blocks: Blocks = {}
    pairs: list[tuple[Block, Any]]
    for part, indices in zip(results, leaf_indices, strict=False):
        for index, subtree in [] if part is None else _pair_leaves(kind, indices, part):
            if kind != "Hessian":
                pairs = [((index,), _get_only_leaf(kind, subtree, indices))]
            elif _get_structure(subtree).num_nodes == 1:
                pairs = [((index, index), subtree)]
            else:  # As from `jax.hessian`, it has a block for each leaf of this argument, or of several.
                is_own = _get_structure(subtree) == _get_structure(indices)
                columns = indices if is_own else tuple(leaf_indices[: len(subtree)])
                pairs = [((index, other), array) for other, array in _pair_leaves(kind, columns, subtree)]
            blocks |= {block: np.asarray(array) for block, array in pairs if array is not None}
    return blocks


def _get_structure(tree: Any) -> Any:
    return jax.tree.structure(tree)


def _is_layout_of(kind: Kind, result: Any, indices: Any) -> bool:
    structure = _get_structure(indices)
    layouts = [structure, structure.compose(structure)] if kind == "Hessian" else [structure]
    return _get_structure(result) in layouts


def _pair_leaves(kind: Kind, indices: Any, tree: Any) -> list[tuple[int, Any]]:
    """Return each leaf of `indices` with the subtree of `tree` at its position."""
    try:
        return list(zip(jax.tree.leaves(indices), _get_structure(indices).flatten_up_to(tree), strict=True))
    except ValueError:
        raise _create_layout_error(kind, tree, indices) from None


def _get_only_leaf(kind: Kind, subtree: Any, indices: Any) -> Any:
    if _get_structure(subtree).num_nodes > 1:
        raise _create_layout_error(kind, subtree, indices)
    return subtree


def _create_layout_error(kind: Kind, tree: Any, indices: Any) -> InputError:
    return InputError(
        f"a {kind} is laid out as {_get_structure(tree)}, but its argument as {_get_structure(indices)}"
    )


def _get_argument_name(function: Callable, index: int) -> str:
    with suppress(TypeError, ValueError, IndexError):  # No signature, or `*args`.
        parameters = inspect.signature(function).parameters.values()
        return [
            parameter.name
            for parameter in parameters
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ][index]
    return f"argument {index}"
