"""Vectorized training of many runs of one problem."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.types import Tables
from jaxvec.experiments.problem import Problem
from jaxvec.training.task import Task
from jaxvec.vectors.word_vectors import WordVectors


class Runs(NamedTuple):
    """The results of `sweep`. Each field has an entry for each run.

    Attributes:
        tables: Each run's trained tables.
        vectors: Each run's word vectors.
        losses: The mean loss of each step, `[runs, steps]`.
        diverged: Whether each run diverged, `[runs]`. It did if a table is not finite, or if the mean loss of
            the last tenth of its steps is NaN or over three times the magnitude of the first loss.
    """

    tables: list[Tables]
    vectors: list[WordVectors]
    losses: np.ndarray
    diverged: np.ndarray


def sweep(problem: Problem | Task, steps: int, seed: Any = 0, **settings: Any) -> Runs:
    """Train many runs at once, as `problem.run` under one `vmap` that is compiled once.

    Run `i` is `problem.run(jax.random.key(seed[i]), steps, ...)`. A diverged run does not affect the others.
    At least one argument must be a list, and all the lists must have the same length.

    Args:
        problem: The corpus and the method, or a task.
        steps: The number of steps in every run.
        seed: One seed for all the runs, or a list with one for each.
        **settings: Any of the settings that a `Problem` can vary, each as one value or as a list with one for
            each run. `weights` is `[documents]` or `[runs, documents]`.

    Returns:
        The `Runs`, with each run's tables, vectors and losses.
    """
    problem = Problem(problem) if isinstance(problem, Task) else problem
    values = {name: np.asarray(value) for name, value in {"seed": seed, **settings}.items()}
    varied = {name: value for name, value in values.items() if value.ndim > (1 if name == "weights" else 0)}
    if len({len(value) for value in varied.values()}) != 1:
        lengths = {name: len(value) for name, value in varied.items()}
        raise InputError(f"give at least one list of seeds or settings, and all of one length, not {lengths}")

    def train_run(run_values: dict[str, Any]) -> tuple[Tables, jax.Array]:
        run_settings = values | run_values
        return problem.run(jax.random.key(run_settings.pop("seed")), steps, **run_settings)

    stacked, losses = jax.jit(jax.vmap(train_run))(varied)
    tables = [
        jax.tree.map(lambda table, run_index=run_index: table[run_index], stacked)
        for run_index in range(len(losses))
    ]
    vectors = [
        WordVectors(
            problem.words, np.asarray(problem.vectors(run_tables)), problem.tokenizer, problem.phrases
        )
        for run_tables in tables
    ]
    tail_length = max(steps // 10, 1)
    is_finite = [
        all(jnp.isfinite(table).all() for table in jax.tree.leaves(run_tables)) for run_tables in tables
    ]
    is_stable = losses[:, -tail_length:].mean(axis=1) <= 3 * jnp.abs(losses[:, 0])
    return Runs(tables, vectors, np.asarray(losses), ~(np.asarray(is_stable) & is_finite))
