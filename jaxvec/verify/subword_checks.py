"""Check how `train` updates subwords: a step on the word rows, and then the periodic subword update.

The trainer's result is compared with a reference that updates one subword at a time. The reference runs
twice, on the closed-form gradient and on the finite-difference gradient.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import jax
import numpy as np

from jaxvec.core.progress import Progress
from jaxvec.gradient_check.comparison import compute_error
from jaxvec.gradient_check.derivation import create_derivation
from jaxvec.gradient_check.references import Precision, estimate_derivatives
from jaxvec.gradient_check.report import GradientCheck
from jaxvec.methods.registry import build_task, read_data
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.settings.groups import Word2Vec
from jaxvec.training import composition, directions
from jaxvec.training.task import Task
from jaxvec.verify.reference import compute_reference_gradients
from jaxvec.verify.sgd import create_text, get_first_batch, take_sgd_step, use_float64_on_cpu

Location = Literal["host", "device"]


def check_subword_update(method: Word2Vec, location: Location) -> GradientCheck:
    """Check the update that runs on `location`. `method` must have `ngrams`."""
    rng = np.random.default_rng(method.seed)
    text = create_text(rng)
    with use_float64_on_cpu():
        task = build_task(method, read_data(text, method, Progress(quiet=True)), load_warm_start())
        assert task.composition
        membership_matrix = task.composition.membership_matrix
        batch = get_first_batch(task)
        row_subword_ids = np.split(membership_matrix.indices, membership_matrix.indptr[1:-1])
        subword_table = rng.normal(size=(membership_matrix.shape[1], task.settings.dim))
        inputs = _average_subwords(row_subword_ids, subword_table)
        tables = {"inputs": inputs, "outputs": rng.normal(size=inputs.shape)}
        take_step = jax.jit(partial(take_sgd_step, task, batch))
        _, updates = jax.device_get(take_step(tables))
        actual = _update_as_trainer(task, location, subword_table, inputs - updates["inputs"])
        closed_form = compute_reference_gradients(task, text, batch, tables)["inputs"]
        derivation, point = create_derivation(
            "gradient",
            lambda inputs: take_step(tables | {"inputs": inputs})[0],
            lambda inputs: closed_form,
            (inputs,),
        )
        finite_differences = estimate_derivatives(derivation, point, {(0,): closed_form}, Precision(), False)[
            0,
        ]
    apply_reference_update = partial(
        _update_as_reference, row_subword_ids, task.composition.rates, subword_table
    )
    actual_updates, numeric_updates, expected_updates = (
        [new_subword_table - subword_table, new_inputs - inputs]
        for new_subword_table, new_inputs in (
            actual,
            apply_reference_update(-finite_differences),
            apply_reference_update(-closed_form),
        )
    )
    pairs = (
        (actual_updates, expected_updates),
        (actual_updates, numeric_updates),
        (numeric_updates, expected_updates),
    )
    exact, reference, numeric = (
        max(map(partial(compute_error, noise_floor=1e-8), *pair, strict=True)) for pair in pairs
    )
    return GradientCheck(exact, reference, numeric)


def _update_as_trainer(
    task: Task, location: Location, subword_table: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the updated subword table and the recomputed `rows`. The arguments are not mutated."""
    assert task.composition
    if location == "device":
        composed = composition.compose_rows(task.composition.membership_matrix, subword_table)
        subwords = composition.DeviceSubwords(
            subword_table, composed, composition.index_subwords(task.composition)
        )
        rows, subwords = jax.jit(partial(composition.update_subwords_on_device, task.settings.dim))(
            rows, subwords
        )
        return np.asarray(subwords.subword_table), np.asarray(rows)
    subword_table, rows = subword_table.copy(), rows.copy()
    with ThreadPoolExecutor(1) as pool:
        composition.create_host_updater(task.composition, subword_table, pool)(rows)
    return subword_table, rows


def _update_as_reference(
    row_subword_ids: list[np.ndarray],
    learning_rates: np.ndarray,
    subword_table: np.ndarray,
    updates: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the rows' `updates` to `subword_table` as docs/training.md defines it.

    Return the new subword table and word rows. It shares only the random initial basis with the trainer.
    """
    dim = updates.shape[1]
    basis = directions.draw_initial_basis(dim, math.ceil(composition.PRINCIPAL_FRACTION * dim))
    subspace = np.linalg.matrix_power(updates.T @ updates, directions.SUBSPACE_ITERATIONS) @ basis
    projection = subspace @ np.linalg.pinv(subspace)
    new_subword_table = subword_table.copy()
    for subword_id in range(len(subword_table)):
        # A word that contains an n-gram twice counts twice.
        rows = [
            row for row, indices in enumerate(row_subword_ids) for index in indices if index == subword_id
        ]
        subword_updates = np.array([updates[row] for row in rows if np.abs(updates[row]).max() > 0])
        if not len(subword_updates):
            continue
        principal = subword_updates @ projection
        residuals = subword_updates - principal
        scale = min(1, np.sum(residuals**2) / np.sum(residuals.sum(axis=0) ** 2))
        new_subword_table[subword_id] += learning_rates[subword_id] * (
            principal.mean(axis=0) + scale * residuals.sum(axis=0)
        )
    return new_subword_table, _average_subwords(row_subword_ids, new_subword_table)


def _average_subwords(row_subword_ids: list[np.ndarray], subword_table: np.ndarray) -> np.ndarray:
    return np.array([subword_table[indices].mean(axis=0) for indices in row_subword_ids])
