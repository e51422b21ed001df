"""Describe the mistake in a derivation. Each description is verified at several random points."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxvec.gradient_check import points
from jaxvec.gradient_check.comparison import Checker, Comparison
from jaxvec.gradient_check.derivation import Block, get_dtype_kind
from jaxvec.gradient_check.terms import describe_wrong_terms, format_rows

MAX_SEARCHED_SIZE = 5000  # The mistakes that involve other arguments are sought in up to this many numbers.


class Evidence(NamedTuple):
    """One block's derivatives at several points, stacked along a first axis."""

    expected: np.ndarray
    claimed: np.ndarray
    tolerance: float

    def matches(self, candidate: np.ndarray) -> bool:
        """Whether the claimed derivatives equal `candidate`."""
        return candidate.shape == self.claimed.shape and bool(np.all(self.compare(candidate, self.claimed)))

    def compare(self, first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
        scale = max(np.abs(self.claimed).max(initial=0), np.abs(self.expected).max(initial=0))
        return np.abs(first - second) <= self.tolerance * scale

    def find_equal_rows(self, first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
        return self.compare(first, second).reshape(*first.shape[:2], -1).all(axis=(0, 2))


def diagnose(checker: Checker, failure: Comparison, samples: list[Comparison]) -> Iterator[str]:
    """Yield a sentence for each wrong block whose mistake is recognized."""
    samples = samples or [failure]
    failed_blocks = {
        block for comparison in [failure, *samples] for block in checker.list_failed_blocks(comparison)
    }
    for block in sorted(failed_blocks):
        name = checker.derivation.get_block_name(block)
        if not np.isfinite(failure.expected[block]).all():
            yield f"{name}: the true {checker.derivation.kind} is not finite here. Try other values."
        elif not all(np.isfinite(comparison.claimed[block]).all() for comparison in [failure, *samples]):
            yield (
                f"{name}: it contains NaN or infinity. Look for an overflow in exp, a log of 0, or a "
                "division by 0."
            )
        elif any(block in checker.list_failed_blocks(sample) for sample in samples):
            yield from (f"{name}: {hint}" for hint in _diagnose_block(checker, block, samples))


def describe_correct_parts(checker: Checker, comparisons: list[Comparison]) -> Iterator[str]:
    """Yield the blocks, and the rows of the other matrices, that are right in all the `comparisons`."""
    for block in comparisons[0].errors:
        name = checker.derivation.get_block_name(block)
        evidence = _collect_evidence(checker, block, comparisons)
        if all(comparison.errors[block] <= checker.tolerance for comparison in comparisons):
            yield name
        elif evidence.expected.ndim > 2 and evidence.expected.shape == evidence.claimed.shape:
            is_correct = evidence._replace(tolerance=checker.tolerance).find_equal_rows(
                evidence.expected, evidence.claimed
            )
            if is_correct.any() and not is_correct.all():
                yield f"{format_rows(np.flatnonzero(is_correct))} of {name}"


def _collect_evidence(checker: Checker, block: Block, samples: list[Comparison]) -> Evidence:
    return Evidence(
        np.stack([sample.expected[block] for sample in samples]),
        np.stack([sample.claimed[block] for sample in samples]).astype(np.float64),
        10 * checker.precision.tolerance,
    )


def _diagnose_block(checker: Checker, block: Block, samples: list[Comparison]) -> list[str]:
    evidence = _collect_evidence(checker, block, samples)
    point = samples[0].point
    is_gradient = checker.derivation.kind == "gradient"
    real_indices = [
        index for index, leaf in enumerate(point) if get_dtype_kind(leaf) == "f" or index in block
    ]
    is_small = len(samples) > 1 and sum(np.size(point[index]) for index in real_indices) <= MAX_SEARCHED_SIZE
    gradients = {}  # The true gradients of all the real leaves.
    if is_gradient and is_small:
        per_sample = (checker.compute_gradients(sample.point, real_indices) for sample in samples)
        gradients = dict(zip(real_indices, map(np.stack, zip(*per_sample, strict=True)), strict=True))
    for index, gradient in gradients.items():
        if index not in block and evidence.claimed.any() and evidence.matches(gradient):
            return [
                f"it is the gradient of {checker.derivation.names[index]}. Return the gradients in the "
                "order of the arguments."
            ]
    if hint := _describe_layout(checker.derivation.kind, evidence, np.ndim(point[block[-1]])):
        return [hint]
    if evidence.expected.shape != evidence.claimed.shape:
        return []
    hint = _describe_scale(evidence, point)
    if not is_gradient:
        hint = hint or _describe_diagonal(evidence, np.shape(point[block[-1]]))
    elif evidence.expected.ndim > 1:
        hint = (
            _describe_repeated_ids(checker, block, evidence, point) or hint or _describe_zero_rows(evidence)
        )
    hints = (
        [hint]
        if hint
        else describe_wrong_terms(checker.derivation.names, samples, block[0], gradients, evidence.tolerance)
    )
    if is_small and evidence.claimed.any() and (names := _find_ignored_leaves(checker, block, samples[0])):
        hints.append(
            f"it does not depend on {' or '.join(names)}, but the true {checker.derivation.kind} does."
        )
    return hints


def _describe_layout(kind: str, evidence: Evidence, leaf_ndim: int) -> str | None:
    expected = evidence.expected
    if kind == "gradient" and expected.ndim == 3 and evidence.matches(expected.mT):
        return "it is transposed. A gradient has its argument's shape."
    if evidence.matches(np.moveaxis(expected, range(-leaf_ndim, 0), range(1, leaf_ndim + 1))):
        return (
            "it is transposed, which is the denominator layout. The values are right in that "
            "convention, but this "
            "check uses the numerator layout, with a row for each output."
        )
    if expected.size == evidence.claimed.size and evidence.matches(expected.reshape(evidence.claimed.shape)):
        return "the values are right, but not the shape."
    return None


def _describe_scale(evidence: Evidence, point: list) -> str | None:
    expected, claimed, _ = evidence
    if not claimed.any():
        return "it is all zeros."
    factor = float(np.vdot(expected, claimed) / np.vdot(expected, expected)) if expected.any() else np.nan
    if expected.size < 2 or not evidence.matches(factor * expected) or evidence.compare(claimed, 0).all():
        return None
    if evidence.matches(-expected):
        return "the sign is flipped."
    # A mean is over the entries of a list of ids, or over the rows of a matrix.
    lengths = {len(leaf) for leaf in point if np.ndim(leaf) == (1 if get_dtype_kind(leaf) in "iu" else 2)}
    if round(factor) in lengths and factor > 2.5 and evidence.matches(round(factor) * expected):
        return (
            f"it is {round(factor)} times the true one. If the function takes a mean of that many terms, "
            "its 1 / C is missing."
        )
    return f"it is {factor:.5g} times the true one."


def _describe_diagonal(evidence: Evidence, leaf_shape: tuple[int, ...]) -> str | None:
    if evidence.expected.shape[1:] != leaf_shape + leaf_shape or (size := int(np.prod(leaf_shape))) < 2:
        return None
    is_diagonal = np.eye(size, dtype=bool).reshape(1, *leaf_shape, *leaf_shape)
    expected = evidence.expected
    if evidence.matches(expected * is_diagonal):
        return "it has only the diagonal, but each output depends on the other inputs too."
    if evidence.matches(np.where(is_diagonal, expected, -expected)):
        return "the sign of the entries off the diagonal is flipped."
    if evidence.matches(np.where(is_diagonal, expected, evidence.claimed)):
        return "only the entries off the diagonal are wrong."
    if (
        evidence.matches(np.where(is_diagonal, evidence.claimed, expected))
        and (expected * ~is_diagonal).any()
    ):
        return "only the diagonal is wrong."
    return None


def _describe_zero_rows(evidence: Evidence) -> str | None:
    if evidence.expected.ndim < 3:
        return None
    is_wrong = ~evidence.find_equal_rows(evidence.expected, evidence.claimed)
    is_zero = evidence.find_equal_rows(evidence.claimed, 0)
    if not is_zero[is_wrong].all():
        return None
    return (
        f"the gradient of {format_rows(np.flatnonzero(is_wrong))} is missing: it is filled in only for "
        f"{format_rows(np.flatnonzero(~is_zero))}."
    )


def _describe_repeated_ids(checker: Checker, block: Block, evidence: Evidence, point: list) -> str | None:
    """Recognize a repeated id that was added once. The proof is that distinct ids remove the error."""
    is_wrong = ~evidence.find_equal_rows(evidence.expected, evidence.claimed)
    wrong_rows = np.flatnonzero(is_wrong).tolist()
    id_indices = [
        index
        for index, leaf in enumerate(point)
        if get_dtype_kind(leaf) in "iu" and np.isin(leaf, range(len(is_wrong))).all()
    ]
    counts = Counter(row for index in id_indices for row in np.ravel(point[index]).tolist())
    unused_rows = [row for row in range(len(is_wrong)) if row not in counts]
    if not wrong_rows or (counts and any(counts[row] < 2 for row in wrong_rows)):
        return None
    if counts and sum(counts[row] - 1 for row in wrong_rows) <= len(unused_rows):
        comparison = checker.try_compare(_replace_repeats(point, id_indices, wrong_rows, unused_rows))
        is_cause = comparison is not None and block not in checker.list_failed_blocks(comparison)
    else:  # There are too few rows for that proof, or the ids are not arguments.
        is_cause = (
            bool(evidence.expected[:, ~is_wrong].any())
            and evidence.expected.ndim > 2
            and all(
                any(
                    evidence.compare(n * evidence.claimed[:, row], evidence.expected[:, row]).all()
                    for n in range(2, counts.get(row, 9) + 1)
                )
                for row in wrong_rows
            )
        )
    if not is_cause:
        return None
    return (
        f"the gradient of {format_rows(wrong_rows)} is too small, as if a repeated id were added only once. "
        "That is what NumPy's `table[ids] += ...` does; use np.add.at."
    )


def _replace_repeats(point: list, id_indices: list[int], rows: list[int], unused_rows: list[int]) -> list:
    """Return `point` with an unused id in place of each later occurrence of one of `rows`."""
    replacements = iter(unused_rows)
    seen_rows = set()
    for index in id_indices:
        ids = np.array(point[index])
        for position, row in enumerate(ids.ravel().tolist()):
            if row in seen_rows and row in rows:
                ids.flat[position] = next(replacements)
            seen_rows.add(row)
        point = points.replace_leaf(point, index, ids if ids.ndim else int(ids))
    return point


def _find_ignored_leaves(checker: Checker, block: Block, sample: Comparison) -> list[str]:
    """Return the names of the leaves whose moves change the true derivative, and not the claimed one."""
    rng = np.random.default_rng(0)
    names = []
    for index, leaf in enumerate(sample.point):
        if get_dtype_kind(leaf) != "f":
            continue
        moves = [
            checker.try_compare(points.move_point(checker.derivation, sample.point, [index], rng))
            for _ in range(2)
        ]
        evidence = _collect_evidence(checker, block, [sample, *filter(None, moves)])
        is_ignored = np.ptp(evidence.claimed, axis=0).max() == 0
        if is_ignored and not evidence.compare(evidence.expected, evidence.expected[:1]).all():
            names.append(checker.derivation.names[index])
    return names
