"""Training as pure functions, for the user's own `jit`, `scan`, `vmap` and `grad`."""

from jaxvec.experiments.document_influence import Score, cosine, influence, weat
from jaxvec.experiments.problem import Problem
from jaxvec.experiments.sweeps import Runs, sweep

__all__ = ["Problem", "Runs", "Score", "cosine", "influence", "sweep", "weat"]
