"""The parameters of a run that are not settings. They depend on the device type, never the core count.

An epoch's data are partitioned into *blocks*. In a *round*, each worker trains on one *slice* of its block,
and then the workers' changes are merged. A mesh of accelerators is a single worker.

Fewer rounds would save merges, but they lower the scores of many workers.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxvec.training.task import Task

_MAX_SLICE_LENGTH = 1 << 21  # In words of default skip-gram. That is about one second on a CPU.
_MAX_ACCELERATED_BLOCK_LENGTH = 1 << 24  # Exceeded only if a block would hold too few steps.
_MIN_ACCELERATED_BLOCK_STEPS = 128
CURVE_POINTS = 20  # The loss curve has this many points in each epoch.
MIN_BLOCK_LENGTH = 1 << 17  # A block with fewer words is too small a sample of the corpus to shuffle within.
_ROUNDS_PER_WORKER = 12  # Rounds per run for each worker up to 8. Fewer would lower the scores.
_WORKING_SET_BYTES = 160e6  # The budget of all working sets, or 20% of the tables if that is more.
_MAX_MEDIAN_READS = 8  # The maximum reads of the median row by one worker in a round.
_READS_TO_CONVERGE = 16  # A row converges within a round after this many reads by one worker.
_FULL_COPY_FRACTION = 0.75  # A worker that would read a larger fraction of the rows copies whole tables.
_SUBWORD_UPDATES = 60  # The number of subword updates in a run.


class Plan(NamedTuple):
    device: str
    workers: int
    blocks: int  # The number of blocks in an epoch, which is a multiple of the workers.
    slices: int  # The number of slices in a block.
    merge_limit: float  # The maximum fraction of the workers' summed changes to a row that a merge applies.
    rounds_between_compositions: int  # The number of rounds between subword updates.
    whole_tables: bool = False  # Whether a slice reads so many rows that a worker copies them all.
    devices: int = 1  # The number of devices across which the tables are sharded.

    @property
    def rounds(self) -> int:
        """The number of rounds in an epoch."""
        return self.blocks // self.workers * self.slices


def create_cpu_plan(task: "Task", table_bytes: int, device: str) -> Plan:
    """Plan a run on CPU threads."""
    workers = task.settings.workers
    slice_length = _limit_slice_length(task, workers, _MAX_SLICE_LENGTH / max(task.cost, 1))
    if workers > 1 or task.composition:
        budget = max(_WORKING_SET_BYTES, table_bytes / 5) / workers
        slice_length = _fit_working_set(task, table_bytes, budget, slice_length)
    return _create_plan(task, device, workers, max(slice_length, MIN_BLOCK_LENGTH), slice_length)


def create_accelerator_plan(
    task: "Task", table_bytes: int, device: str, workers: int = 1, working_set_budget: float = math.inf
) -> Plan:
    """Plan a run on a mesh, or on `workers` devices with working sets of `working_set_budget` bytes.

    With one worker, the blocks and their steps depend on neither the devices nor their memory.
    """
    block_length = max(_MAX_ACCELERATED_BLOCK_LENGTH, _MIN_ACCELERATED_BLOCK_STEPS * task.settings.batch_size)
    slice_length = _limit_slice_length(task, workers, block_length / max(task.cost, 1))
    slice_length = _fit_working_set(task, table_bytes, working_set_budget, slice_length)
    return _create_plan(task, device, workers, block_length, slice_length)


def _limit_slice_length(task: "Task", workers: int, max_length: float) -> float:
    """Return `max_length`, or less if merges or subword updates need more rounds."""
    if workers == 1 and not task.composition:
        return max_length
    epochs = task.settings.epochs
    # Where even the median row is trained often, the workers diverge sooner.
    median_row_rounds = min(
        np.median(task.reads) * epochs / (workers * _MAX_MEDIAN_READS), 2 * _ROUNDS_PER_WORKER * workers
    )
    merge_rounds = _ROUNDS_PER_WORKER * min(workers, math.sqrt(8 * workers))
    rounds = max(merge_rounds, median_row_rounds, _SUBWORD_UPDATES if task.composition else 0)
    return min(max_length, task.data.length * epochs / (rounds * workers))


def _fit_working_set(task: "Task", table_bytes: int, budget: float, slice_length: float) -> float:
    """Reduce `slice_length` until the rows that a slice is expected to read fit in `budget` bytes."""
    while table_bytes * estimate_accessed_row_fraction(task.reads, slice_length / task.data.length) > budget:
        slice_length *= 0.8
    return slice_length


def _create_plan(task: "Task", device: str, workers: int, block_length: float, slice_length: float) -> Plan:
    blocks = workers * math.ceil(task.data.length / workers / block_length)
    slices = math.ceil(task.data.length / blocks / slice_length)
    return Plan(
        device,
        workers,
        blocks,
        slices,
        compute_merge_limit(float(task.reads.min()) / (blocks * slices), workers),
        max(task.settings.epochs * blocks // workers * slices // _SUBWORD_UPDATES, 1),
        estimate_accessed_row_fraction(task.reads, 1 / (blocks * slices)) > _FULL_COPY_FRACTION,
    )


def estimate_accessed_row_fraction(row_access_counts: np.ndarray, epoch_fraction: float) -> float:
    """Return the expected fraction of the rows that `epoch_fraction` reads at least once."""
    return float(np.mean(-np.expm1(-row_access_counts * epoch_fraction)))


def compute_merge_limit(reads: float, workers: int) -> float:
    """Return `Plan.merge_limit`, if a worker reads every row at least `reads` times in a round.

    After many reads a row has converged, and the remaining differences between workers are noise. Their sum
    would dominate a weak signal, so the limit decreases to `1 / workers`, which gives the mean.

    >>> [compute_merge_limit(reads, 8) for reads in (0, 16, 32, 1000)]
    [1.0, 1.0, 0.5, 0.125]
    """
    return max(_READS_TO_CONVERGE / max(reads, _READS_TO_CONVERGE), 1 / workers)
