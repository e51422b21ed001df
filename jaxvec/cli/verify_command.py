"""`jaxvec verify`."""

from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.core.progress import print_to_stderr
from jaxvec.gradient_check.references import TOLERANCE
from jaxvec.gradient_check.report import COLUMNS, GradientCheck
from jaxvec.verify import verify_gradients


def verify(*, as_json: AsJson = False) -> int:
    print_to_stderr("Compiling and checking each loss and step, which takes about a minute.")
    return print_checks(verify_gradients(), as_json)


def print_checks(checks: dict[tuple[str, str], GradientCheck], as_json: bool = False) -> int:
    """Print the checks, and return the exit status: 0 if all of them passed."""
    if as_json:
        print_json(
            [
                {
                    "name": f"{architecture} {objective}",
                    "architecture": architecture,
                    "objective": objective,
                    **check.errors,
                    "ok": check.ok,
                }
                for (architecture, objective), check in checks.items()
            ]
        )
    else:
        print(f"Largest error between gradients, in float64 (tolerance {TOLERANCE:.0e}):")
        rows = [(*name, *check.cells()) for name, check in checks.items()]
        print_table(["architecture", "objective", *COLUMNS], rows)
    return 0 if all(checks.values()) else 1
