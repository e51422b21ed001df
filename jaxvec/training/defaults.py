"""The automatic workers, batch size and learning rate, which every gradient-based method shares."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.types import Machine
from jaxvec.counts.tile_file import TileFile
from jaxvec.settings.fields import fill_defaults, format_setting_name
from jaxvec.settings.groups import WORKER_LIMIT, GradientSettings
from jaxvec.text.corpus import Corpus
from jaxvec.text.spelling import IDS

MIN_STEPS = 4000  # A small corpus gets smaller batches, so that each worker takes about this many steps.

_MAX_WORKERS = 32
_ITEMS_PER_WORKER = 1 << 21  # A worker needs this many words in a whole run, or quality decreases.
_MAX_BATCH_GROWTH = 8  # An accelerator's batch grows with the corpus up to this many times its base size.


def count_replicas(settings: GradientSettings, machine: Machine) -> int:
    """Return how many copies of the rows train separately between merges. A mesh's devices share one."""
    return 1 if machine.accelerated else settings.workers


def compute_skew(data: Corpus | TileFile) -> float:
    """Return the skew of the word frequencies, from 0 to 1.

    The most frequent 1% of the words are over 30% of the tokens of prose, which gives 1. Up to 5% gives 0.
    """
    counts = data.vocabulary.counts
    top_word_fraction = np.sort(counts)[::-1][: len(counts) // 100].sum() / max(counts.sum(), 1)
    return float(np.clip((top_word_fraction - 0.05) / 0.25, 0, 1))


def compute_prose_score(data: Corpus | TileFile) -> float:
    """Return a score from 0 for items to 1 for prose. Integer ids score 0 at any skew."""
    return 0 if data.tokenizer == IDS else compute_skew(data)


def interpolate_geometric(fraction: float, at_zero: float, at_one: float) -> float:
    """Interpolate geometrically from `at_zero` to `at_one`, and round to 3 significant digits."""
    return float(f"{at_zero * (at_one / at_zero) ** fraction:.3g}")


def resolve_workers[Settings: Any](settings: Settings, word_count: float, machine: Machine) -> Settings:
    """Set the default `workers`, limited by `machine` and `word_count`, and equal for each process."""
    if machine.accelerated:  # The size of a mesh does not change the result, so use all its devices.
        max_workers = min(machine.workers, WORKER_LIMIT)
        settings = replace(settings, workers=settings.workers and min(settings.workers, machine.workers))
    elif isinstance(settings.optimizer, str):
        max_workers = min(machine.workers, int(word_count / _ITEMS_PER_WORKER), _MAX_WORKERS)
    else:
        max_workers = 1
    settings = fill_defaults(settings, workers=max(max_workers // machine.processes, 1) * machine.processes)
    if settings.workers % machine.processes:
        raise InputError(
            f"{format_setting_name('workers')} must be a multiple of the {machine.processes} processes"
        )
    return settings


def choose_batch_size(
    settings: GradientSettings,
    item_count: float,
    cpu_base_size: int,
    accelerator_base_size: int,
    machine: Machine,
) -> int:
    """Return the base size for the device, or less if the run's `item_count` would make too few steps.

    An accelerator takes half of `MIN_STEPS` once that gives half of its base size. Past the base size, its
    batch and its step count both grow with the square root of `item_count`.
    """
    if not machine.accelerated:
        return min(cpu_base_size, int(item_count / settings.workers / MIN_STEPS))
    max_size = item_count / (MIN_STEPS / 2)
    if max_size < accelerator_base_size:
        return int(max_size * np.clip(2 * max_size / accelerator_base_size, 1 / 2, 1))
    return int(min(math.sqrt(max_size * accelerator_base_size), _MAX_BATCH_GROWTH * accelerator_base_size))


def resolve_learning_rate[Settings: Any](settings: Settings, rate: float, sgd_rate: float) -> Settings:
    """Set the default `learning_rate`: `rate` for row-adagrad, and `sgd_rate` for SGD.

    An optax optimizer includes its learning rate, so the settings are then unchanged.
    """
    if not isinstance(settings.optimizer, str):
        return settings
    rates = {
        "row-adagrad": rate,
        "sgd": sgd_rate,
        "momentum": sgd_rate / 10,
        "adagrad": 0.2,
        "adam": 0.01,
    }
    return fill_defaults(settings, learning_rate=float(rates[settings.optimizer]))
