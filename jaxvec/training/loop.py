"""Train a task for some epochs, a round at a time."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxvec.core import devices
from jaxvec.core.errors import DivergenceError, InputError
from jaxvec.core.limits import count_usable_cores
from jaxvec.core.progress import Progress, ProgressCallback
from jaxvec.core.types import Tables
from jaxvec.model import Model
from jaxvec.training import divergence, hosts
from jaxvec.training.checkpoints import Checkpoint, Request, Snapshot, compute_fingerprint
from jaxvec.training.composition import SUBWORD_TABLE
from jaxvec.training.divergence import Totals
from jaxvec.training.layout import Arrays, Layout, ensure_writable, extract_tables
from jaxvec.training.loss_estimates import estimate_loss
from jaxvec.training.migration import migrate_arrays
from jaxvec.training.plan import CURVE_POINTS, Plan
from jaxvec.training.task import Task, starting_tables
from jaxvec.training.trainer_setup import set_up_mesh, set_up_workers

_REEVALUATION_THRESHOLD = 0.9  # A final loss below this fraction of the untrained loss is not re-evaluated.
_REEVALUATION_STEPS = 256  # The number of steps in such a re-evaluation.
_MESH_THREADS = 5  # One thread compiles each of a mesh's programs, while another waits for them.


class Trained(NamedTuple):
    """The result of a run.

    Attributes:
        tables: The trained tables by name, as NumPy arrays.
        losses: Each epoch's mean loss, or None if the epoch sampled no predictions.
        plan: How the run partitioned its data among the workers.
        curve: The mean loss in each twentieth of each epoch.
    """

    tables: Tables
    losses: list[float | None]
    plan: Plan
    curve: list[float | None]


def add_history(model: Model, trained: Trained) -> Model:
    return replace(model, losses=trained.losses, plan=trained.plan._asdict(), curve=trained.curve)


OnEpoch = Callable[[Trained], Any]
"""Receives a copy of the results after each epoch. A boolean true return value stops the run."""


def run_training(
    task: Task, progress: Progress, checkpoint: Checkpoint | None = None, on_epoch: OnEpoch | None = None
) -> Trained:
    settings = task.settings
    data = task.data
    # On a CPU, one more thread than there are cores prepares the next round while the others train.
    with devices.create_thread_pool(
        max(count_usable_cores() + 1, _MESH_THREADS if devices.is_accelerated() else 0)
    ) as pool:
        tables = starting_tables(task)
        subword_arrays = {SUBWORD_TABLE: tables.pop(SUBWORD_TABLE)} if task.composition else {}
        setup = set_up_mesh(task, tables, pool) if devices.is_accelerated() else None
        plan, layout, arrays, create_trainer = setup or set_up_workers(task, tables, checkpoint, pool)
        hosts.check_process_consistency(
            lambda: {"the corpus": compute_fingerprint(data), "the plan": str(list(plan))}
        )
        arrays |= subword_arrays
        del tables, subword_arrays
        saved = _restore_checkpoint(task, plan, layout, arrays, checkpoint)
        parallelism = f"devices: {plan.devices}" if setup else f"workers: {plan.workers}"
        progress.log_message(
            f"Training {settings.name} with {settings.epochs} x {data.size:,} {data.unit} on {plan.device}, "
            f"{parallelism}."
        )
        if devices.is_accelerated() and not setup:
            progress.log_message(
                "The tables exceed the devices' memory, so they stay on the host, which is slower."
            )
        has_callback = any(
            hosts.all_gather_json(on_epoch is not None)
        )  # Downloading a mesh needs every process.
        trainer = create_trainer(arrays)
        rounds: Iterator[Any] = trainer.iterate_rounds(saved.rounds)
        rounds = chain(iter([next(rounds)]), rounds)  # The reported rate excludes a mesh's compilation.
        with progress.track_stage("Training", data.size * settings.epochs, data.unit) as update_progress:
            for history in _train_epochs(task, plan, trainer, rounds, saved, checkpoint, update_progress):
                if not has_callback:
                    continue
                snapshot = history._replace(arrays=trainer.download_arrays())
                if _run_callback(on_epoch, task, plan, layout, snapshot, checkpoint):
                    progress.log_message(
                        f"on_epoch stopped training after epoch {len(history.totals)} of {settings.epochs}."
                    )
                    break
        final_arrays = _check_finite(trainer.download_arrays())
        arrays.clear()
        del trainer, rounds
    names = [*layout.parameters, SUBWORD_TABLE] if task.composition else layout.parameters
    trained = _create_result(
        layout, plan, {name: ensure_writable(final_arrays.pop(name)) for name in names}, history
    )
    del final_arrays
    _check_loss_decreased(task, trained.tables, history.totals)
    return trained


def _run_callback(
    on_epoch: OnEpoch | None,
    task: Task,
    plan: Plan,
    layout: Layout,
    snapshot: Snapshot,
    checkpoint: Checkpoint | None,
) -> bool:
    """Return whether any process's callback returns a boolean true. If it raises, save `snapshot` first."""
    try:
        result = on_epoch and on_epoch(deepcopy(_create_result(layout, plan, snapshot.arrays, snapshot)))
    except Exception:
        if checkpoint:
            _check_finite(snapshot.arrays)
            checkpoint.save(snapshot, task.settings, task.data, plan, Request.SAVE)
        raise
    is_boolean = isinstance(result, bool) or getattr(result, "dtype", None) == np.bool_
    return any(hosts.all_gather_json(is_boolean and bool(result)))


def _create_result(layout: Layout, plan: Plan, arrays: Arrays, history: Snapshot) -> Trained:
    tables = extract_tables(layout, arrays) | {
        name: arrays[name] for name in [SUBWORD_TABLE] if name in arrays
    }
    curve = [loss / weight if weight else None for loss, weight in history.curve]
    return Trained(tables, [epoch.mean for epoch in history.totals], plan, curve)


def _train_epochs(
    task: Task,
    plan: Plan,
    trainer: Any,
    rounds: Iterator[Any],
    saved: Snapshot,
    checkpoint: Checkpoint | None,
    update_progress: ProgressCallback,
) -> Iterator[Snapshot]:
    """Train, and yield the loss history at the end of each epoch."""
    epochs = task.settings.epochs
    totals = saved.totals
    curve = np.zeros((epochs * CURVE_POINTS, 2))
    curve[: len(saved.curve)] = np.reshape(saved.curve, (-1, 2))
    if checkpoint:
        checkpoint.signals.install_handlers()
    for round_index, current_round in enumerate(rounds, saved.rounds):
        epoch, round_in_epoch = divmod(round_index, plan.rounds)
        is_last = round_index + 1 == epochs * plan.rounds
        updates_subwords = is_last or (round_index + 1) % plan.rounds_between_compositions == 0
        request: int = checkpoint.request() if checkpoint else Request.CONTINUE
        point_totals, request = trainer.train(current_round, request, updates_subwords)
        sums = point_totals.sum(axis=0)
        point_indices = (round_index * CURVE_POINTS + np.arange(CURVE_POINTS)) // plan.rounds
        np.add.at(curve, point_indices, point_totals[:, :2])
        # A converging run's loss may spike early, until AdaGrad lowers the rate of repeated words' rows.
        is_early = 2 * (round_index + 1) <= plan.rounds
        divergence.check_loss_limit(
            Totals(*sums), divergence.MAX_MEAN_LOSS if is_early else task.loss_limit, epoch
        )
        totals[epoch:] = [Totals(*(sums + (totals[epoch] if round_in_epoch else 0)).tolist())]
        if checkpoint and request and not is_last:
            snapshot = Snapshot(
                round_index + 1, totals, _check_finite(trainer.download_arrays()), curve.tolist()
            )
            checkpoint.save(snapshot, task.settings, task.data, plan, request)
        loss = f"loss {totals[epoch].mean:.4f}" if totals[epoch].weight else ""
        update_progress(
            task.data.size * (round_index + 1) // plan.rounds, f"epoch {epoch + 1}/{epochs}  {loss}"
        )
        if round_in_epoch + 1 == plan.rounds:
            yield Snapshot(round_index + 1, totals, {}, curve[: (epoch + 1) * CURVE_POINTS].tolist())


def _restore_checkpoint(
    task: Task, plan: Plan, layout: Layout, arrays: Arrays, checkpoint: Checkpoint | None
) -> Snapshot:
    """Replace the initial `arrays` with those of `checkpoint`, if it has any."""
    saved = checkpoint.restore(plan, task.settings.epochs) if checkpoint else None
    if saved is None:
        return Snapshot(0, [], {}, [])
    expected_arrays = layout.host_shapes | arrays
    for name, array in migrate_arrays(saved.arrays, task.composition).items():
        if name not in expected_arrays or expected_arrays[name].shape != array.shape:
            component = "a table" if name in layout.parameters else "the optimizer"
            raise InputError(
                f"cannot resume, since {component} has changed: the saved array {name!r} has the unexpected "
                f"shape {array.shape}. Restore the settings, or delete the checkpoint."
            )
        arrays[name] = ensure_writable(array)
    return saved._replace(arrays={})


def _check_loss_decreased(task: Task, trained: Tables, totals: list[Totals]) -> None:
    """Raise `DivergenceError` if the loss increased, or ended above the untrained loss."""
    estimate = task.untrained_loss
    final_loss = totals[-1].mean
    divergence.check_loss_trend(totals, estimate or 0)
    if final_loss is None or (estimate is not None and final_loss < _REEVALUATION_THRESHOLD * estimate):
        return
    if estimate is None and task.pretrained:  # A warm start's initial loss may be below its final loss.
        return
    # The estimate is inconclusive, so evaluate the initial and trained tables on the same examples.
    loss_before, loss_after = (
        estimate_loss(task, tables, _REEVALUATION_STEPS).mean for tables in (starting_tables(task), trained)
    )
    if loss_before is not None and loss_after is not None:
        divergence.check_final_loss(
            loss_after, max(loss_before, estimate or 0) if task.pretrained else loss_before
        )


def _check_finite(arrays: Arrays) -> Arrays:
    with np.errstate(all="ignore"):
        if not all(np.isfinite(np.sum(array)) for array in arrays.values()):
            raise DivergenceError("training diverged. Lower the learning rate (--learning-rate).")
    return arrays
