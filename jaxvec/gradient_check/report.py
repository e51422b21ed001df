"""The result of a gradient check, and the message that explains it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxvec.core.display import format_html_table
from jaxvec.gradient_check.references import TOLERANCE

COLUMNS = "grad/closed", "grad/finite", "closed/finite", ""
_ERROR_NAMES = (
    "autodiff_vs_closed_form",
    "autodiff_vs_finite_differences",
    "closed_form_vs_finite_differences",
)


class Mismatch(NamedTuple):
    """The entry at which a hand-derived gradient is furthest from the true one.

    Attributes:
        argument: The name of the loss's argument.
        index: The entry's index in that argument, or None if the gradient's shape is wrong.
        expected: The true value there, or the true shape.
        claimed: The hand-derived value there, or its shape.
    """

    argument: str
    index: tuple[int, ...] | None  # type: ignore[assignment]
    expected: Any
    claimed: Any


@dataclass(frozen=True)
class GradientCheck:
    """The result of checking a gradient, a Jacobian or a Hessian. Its string form is a diagnosis.

    An error is the largest difference in an array's derivative, divided by that derivative's largest entry. A
    NaN or a wrong shape makes it infinite. The check is truthy if it is `ok`.

    Attributes:
        autodiff_vs_closed_form: The error between autodiff and the derivation, or None if JAX cannot trace
            the function.
        autodiff_vs_finite_differences: The error between autodiff and finite differences, or None if JAX
            cannot trace the function.
        closed_form_vs_finite_differences: The error between the derivation and finite differences.
        worst: The entry of the derivation with the maximum error, or None if it is correct.
        hints: The mistakes that were recognized, as sentences.
        kind: `gradient`, `Jacobian` or `Hessian`.
        tolerance: The largest error that passes.
        nearby_error: The derivation's largest error at the nearby points, or None if none was checked.
        special_arguments: The arguments, other than those differentiated, whose special values the derivation
            relies on. That is right for a one-hot label, and otherwise indicates a mistake.
        correct: After a failure, the arguments and the rows whose derivatives are right.
        notes: Sentences about how the check was made.
    """

    autodiff_vs_closed_form: float | None
    autodiff_vs_finite_differences: float | None
    closed_form_vs_finite_differences: float | None
    worst: Mismatch | None = None
    hints: tuple[str, ...] = ()
    kind: str = "gradient"
    tolerance: float = TOLERANCE
    nearby_error: float | None = None
    special_arguments: tuple[str, ...] = ()
    correct: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def errors(self) -> dict[str, float]:
        """The errors at the given point that could be measured, by the names of their attributes."""
        return {name: error for name in _ERROR_NAMES if (error := getattr(self, name)) is not None}

    @property
    def ok(self) -> bool:
        """Whether every error, at the given point and nearby, is at most the `tolerance`."""
        return max(*self.errors.values(), self.nearby_error or 0) <= self.tolerance

    def __bool__(self) -> bool:
        return self.ok

    def cells(self) -> list[str]:
        """Return the three errors and the verdict, as strings for one row of a table."""
        errors = (f"{self.errors[name]:.1e}" if name in self.errors else "-" for name in _ERROR_NAMES)
        return [*errors, "ok" if self.ok else "MISMATCH"]

    def _repr_html_(self) -> str:
        return format_html_table([*COLUMNS, "verdict"], [[*self.cells(), self]])

    def __str__(self) -> str:
        sentences = self._describe_agreement() if self.ok else self._describe_failure()
        return " ".join(sentences)

    def _describe_agreement(self) -> list[str]:
        references = "finite differences"
        if self.autodiff_vs_closed_form is not None:
            references = f"autodiff and {references}"
        sentences = [f"The {self.kind} agrees with {references}, to {max(self.errors.values()):.0e}."]
        if self.special_arguments:
            sentences.append(
                f"But it depends on the special value of {' and of '.join(self.special_arguments)}, and "
                "fails when "
                "that moves. This is right for a label, such as a one-hot vector, and is otherwise a mistake."
            )
        return [*sentences, *self.notes]

    def _describe_failure(self) -> list[str]:
        sentences = ["The check fails.", *self.notes]
        if self.worst:
            name, index, expected, claimed = self.worst
            location = (
                f"the shape for {name}" if index is None else f"the {self.kind} of {name}{list(index) or ''}"
            )
            format_spec = "" if index is None else ".8g"
            sentences.append(
                f"At worst, {location} should be {expected:{format_spec}}, and is {claimed:{format_spec}}."
            )
        if self.correct:
            sentences.append(f"It is right for {', and for '.join(self.correct)}.")
        return [*sentences, *self.hints]


def find_worst_mismatch(name: str, expected: np.ndarray, claimed: np.ndarray) -> Mismatch:
    if expected.shape != claimed.shape:
        return Mismatch(name, None, expected.shape, claimed.shape)
    with np.errstate(invalid="ignore"):
        # `argmax` treats NaN as the maximum.
        index = np.unravel_index(np.argmax(np.abs(expected - claimed)), expected.shape)
    return Mismatch(name, tuple(map(int, index)), float(expected[index]), float(claimed[index]))
