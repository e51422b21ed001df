"""The table of gradient checks that `jaxvec verify` prints."""

import jax

from jaxvec.core.display import format_html_table
from jaxvec.gradient_check.report import COLUMNS, GradientCheck
from jaxvec.verify.loss_checks import verify_losses
from jaxvec.verify.steps import verify_steps


class Checks(dict[tuple[str, str], GradientCheck]):
    """A dict from `(architecture, objective)` to its `GradientCheck`. A notebook renders it as a table."""

    def _repr_html_(self) -> str:
        rows = [(*name, *check.cells()) for name, check in self.items()]
        return format_html_table(["architecture", "objective", *COLUMNS], rows)


def verify_gradients(seed: int = 0, language_models: bool = True) -> Checks:
    """Check each loss, and each method's training step with each objective, on the CPU in float64.

    Args:
        seed: The seed of the random tables and batches.
        language_models: Whether to check the steps of NNLM, HLBL and RNN too.

    Returns:
        A dict with a `GradientCheck` for each `(architecture, objective)`. For a training step, the
        architecture's name ends in "step". That of a periodic subword update ends in "host" or "device".
    """
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return Checks(verify_losses(seed) | verify_steps(seed, language_models))
