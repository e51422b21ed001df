"""Find the wrong terms in the gradient of a loss that sees its vectors only through logits.

Such a loss has a hidden vector `h`, rows `u_j` and logits `u_j . h`. With the errors `e_j`, a row's gradient
is `e_j h`, and that of `h` is the sum of the terms `e_j u_j`. The true gradients of the rows reveal the
errors. Most mistakes turn `e_j` into `a_j e_j + b_j` for constants `a_j` and `b_j`, which least squares finds
from the gradients at several points. A mistake is named only if the fit is exact and unique.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxvec.gradient_check.comparison import Comparison
from jaxvec.gradient_check.derivation import get_dtype_kind

_MAX_LISTED_ROWS = 10
_MAX_TERMS = 200


class Term(NamedTuple):
    """One logit's term. Each array has a first axis for the points."""

    leaf_index: int
    row: int | None  # None if the leaf is one vector.
    is_column: bool
    vectors: np.ndarray
    errors: np.ndarray


def format_rows(rows: Sequence[int] | np.ndarray, noun: str = "row") -> str:
    listed = ", ".join(map(str, rows[:_MAX_LISTED_ROWS]))
    rest = f" and {len(rows) - _MAX_LISTED_ROWS:,} more" if len(rows) > _MAX_LISTED_ROWS else ""
    return f"{noun}{'s' if len(rows) > 1 else ''} {listed}{rest}"


def describe_wrong_terms(
    names: list[str],
    samples: list[Comparison],
    leaf_index: int,
    gradients: dict[int, np.ndarray],
    tolerance: float,
) -> list[str]:
    """Describe the wrong terms of one leaf's gradient. `gradients` has every real leaf's, at each sample."""
    if not gradients:
        return []
    leaves = {
        index: np.stack([np.asarray(sample.point[index], float) for sample in samples]) for index in gradients
    }
    claimed = np.stack([sample.claimed[leaf_index,] for sample in samples])
    ids = [np.ravel(leaf) for leaf in samples[0].point if get_dtype_kind(leaf) in "iu"]
    for hidden in _propose_hidden_vectors(leaves, ids):
        terms = list(_find_terms(hidden, leaves, gradients, tolerance))
        if len(terms) > _MAX_TERMS:
            continue
        terms, atoms = _build_atoms(terms, hidden, leaf_index, gradients[leaf_index])
        if not terms:
            continue
        errors = np.stack([term.errors for term in terms]).reshape(len(terms), -1, *[1] * (atoms.ndim - 2))
        design = np.concatenate([errors * atoms, atoms]).reshape(2 * len(terms), -1).T
        scale = max(np.abs(claimed).max(), np.abs(gradients[leaf_index]).max())
        if np.abs((errors * atoms).sum(axis=0) - gradients[leaf_index]).max() > tolerance * scale:
            continue
        coefficients, _, rank, _ = np.linalg.lstsq(design, claimed.ravel(), rcond=tolerance / 100)
        is_exact = np.abs(design @ coefficients - claimed.ravel()).max() <= tolerance * scale
        if is_exact and rank == design.shape[1] < len(design):
            return _describe_coefficients(
                names, terms, coefficients.reshape(2, -1).T, max(20 * tolerance, 1e-3)
            )
    return []


def _propose_hidden_vectors(leaves: dict[int, np.ndarray], ids: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each vector, and the means and sums of all of a matrix's rows or of those that ids select."""
    yield from (leaf for leaf in leaves.values() if leaf.ndim == 2)
    for matrix in (oriented for leaf in leaves.values() if leaf.ndim == 3 for oriented in (leaf, leaf.mT)):
        row_count = matrix.shape[1]
        for rows in [*ids, np.arange(row_count)]:
            if len(rows) and rows.min() >= 0 and rows.max() < row_count:
                yield matrix[:, rows].mean(axis=1)
                yield matrix[:, rows].sum(axis=1)


def _find_terms(
    hidden: np.ndarray, leaves: dict[int, np.ndarray], gradients: dict[int, np.ndarray], tolerance: float
) -> Iterator[Term]:
    """Yield the terms of every leaf whose rows' gradients are all parallel to `hidden`."""
    for index, leaf in leaves.items():
        gradient = gradients[index]
        threshold = tolerance * np.abs(gradient).max(initial=0)
        layouts = [(leaf[:, None], gradient[:, None])] if leaf.ndim == 2 else []
        layouts += [(leaf, gradient), (leaf.mT, gradient.mT)] if leaf.ndim == 3 else []
        for is_column, (rows, row_gradients) in enumerate(layouts):
            if rows.shape[2] != hidden.shape[1] or hidden.shape[1] < 2:
                continue
            errors = np.einsum("prd,pd->pr", row_gradients, hidden) / np.sum(hidden**2, axis=1, keepdims=True)
            if np.abs(errors[:, :, None] * hidden[:, None] - row_gradients).max() <= threshold:
                for row in np.flatnonzero(np.abs(row_gradients).max(axis=(0, 2)) > threshold).tolist():
                    yield Term(
                        index, row if leaf.ndim == 3 else None, bool(is_column), rows[:, row], errors[:, row]
                    )
                break


def _build_atoms(
    terms: list[Term], hidden: np.ndarray, leaf_index: int, gradient: np.ndarray
) -> tuple[list[Term], np.ndarray]:
    """Return the terms of a leaf's `gradient`, and for each the array that its error multiplies."""
    if leaf_terms := [term for term in terms if term.leaf_index == leaf_index]:
        atoms = np.zeros((len(leaf_terms), *gradient.shape))
        for atom, term in zip(atoms, leaf_terms, strict=True):
            (atom.mT if term.is_column else atom)[:, slice(None) if term.row is None else term.row] = hidden
        return leaf_terms, atoms
    if terms and gradient.shape == hidden.shape:
        return terms, np.stack([term.vectors for term in terms])
    if (
        terms and gradient.ndim == 3
    ):  # Each input row gets a constant fraction of the hidden vector's gradient.
        total = sum(term.errors[:, None] * term.vectors for term in terms)
        is_column = gradient.shape[2] != hidden.shape[1] or (
            gradient.shape[1] == hidden.shape[1] and terms[0].is_column
        )
        rows = gradient.mT if is_column else gradient
        if rows.shape[2] == hidden.shape[1]:
            fractions = np.einsum("prd,pd->r", rows, total) / np.sum(np.square(total))
            atoms = np.stack([np.einsum("r,pd->prd", fractions, term.vectors) for term in terms])
            return terms, atoms.mT if is_column else atoms
    return [], np.zeros(0)


def _describe_coefficients(
    names: list[str], terms: list[Term], coefficients: np.ndarray, tolerance: float
) -> list[str]:
    """Group the terms by their mistake, which `e -> factor * e + offset` describes."""
    groups = defaultdict(list)
    for term, (factor, offset) in zip(terms, coefficients, strict=True):
        if mistake := _name_mistake(term.errors, factor, offset, tolerance):
            groups[mistake, term.leaf_index, term.is_column].append(term.row)
    sentences = []
    for (mistake, index, is_column), rows in groups.items():
        rows_name = "" if rows[0] is None else f"{format_rows(rows, 'column' if is_column else 'row')} of "  # type: ignore[arg-type]
        sentences.append(f"the term for {rows_name}{names[index]} {mistake}.")
    return sentences


def _name_mistake(errors: np.ndarray, factor: float, offset: float, tolerance: float) -> str | None:
    def matches(expected_factor: float, expected_offset: float) -> bool:
        return bool(np.allclose([factor, offset], [expected_factor, expected_offset], 0, tolerance))

    # The error of a probability is that probability for a negative, and one less for the target.
    is_target = bool(np.all((errors < 0) & (errors > -1)))
    is_negative = bool(np.all((errors > 0) & (errors < 1)))
    if matches(1, 0):
        return None
    if matches(0, 0):
        return "is missing"
    if matches(-1, 0):
        return "has its sign flipped"
    if is_target and matches(1, 1):
        return "has the probability p in place of p - 1, so a `- y` or a `- 1` is missing"
    if (is_target and matches(-1, -1)) or (is_negative and matches(-1, 1)):
        return "has 1 - p in place of a probability p, as when sigmoid(-z) and sigmoid(z) are exchanged"
    if is_target and matches(0, -1):
        return "has -1 in place of p - 1, so the predicted probability p is missing"
    if matches(factor, 0):
        return f"is {factor:.4g} times the true one"
    if matches(1, offset):
        return f"has an error that is off by the constant {offset:+.4g}"
    return f"has {factor:.4g} e {'-' if offset < 0 else '+'} {abs(offset):.4g} in place of its error e"
