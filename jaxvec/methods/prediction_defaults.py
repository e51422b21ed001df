"""The automatic settings of the methods that predict words."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxvec.core.types import Machine
from jaxvec.prediction import contexts
from jaxvec.prediction.factories import get_objective_factory
from jaxvec.settings.fields import fill_defaults
from jaxvec.settings.groups import Prediction, Windowed
from jaxvec.text.corpus import Corpus
from jaxvec.training.defaults import (
    choose_batch_size,
    compute_prose_score,
    compute_skew,
    count_replicas,
    interpolate_geometric,
    resolve_learning_rate,
    resolve_workers,
)

_SUBWORD_STEP_FACTOR = 8  # The largest `accelerator_step_factor` for subwords. More harms inflections.
_MAX_WHOLE_LINE_WINDOW = 64  # The upper bound on the automatic `window` for `window_kind='whole'`.
_BASE_EPOCHS = 5
_MEDIAN_ITEM_READS = 600  # Extra epochs on items aim to read the median item this often,
_MAX_ITEM_RUN_LENGTH = 10_000_000  # as long as the run has at most this many words.
_MAX_SGD_BATCH_SIZE = 32  # For plain SGD and momentum, whose stable rate falls as the batch size grows.


class Hyperparameters(NamedTuple):
    """Constants that are tuned for one architecture and objective, at the default settings."""

    rate: float  # The initial learning rate of row-adagrad.
    base_tile_length: int  # The number of center words in a tile.
    base_batch_size: int  # The number of center words in a step.
    max_update_norm: float = 5  # The limit on an update's norm. With more, AdaGrad decays later.
    uniform_max_update_norm: float | None = None  # The limit for uniform word frequencies, if it differs.
    large_batch_gain: float = 1  # The factor for the rate if a batch is 128 times the base or larger.
    accelerator_step_factor: int = 128  # The factor for the base batch size on an accelerator.


type HyperparameterTable = Callable[[Any], Mapping[str, Hyperparameters]]
"""Takes a method's settings, and returns its hyperparameters for each objective, by name."""


def select_hyperparameters(table: HyperparameterTable, settings: Prediction) -> Hyperparameters:
    return table(settings)[get_objective_factory(settings).name]


def resolve_settings(
    table: HyperparameterTable, settings: Prediction, corpus: Corpus, machine: Machine
) -> Prediction:
    tuned = select_hyperparameters(table, settings)
    if isinstance(settings, Windowed):
        settings = _resolve_window(settings, corpus)
        tuned = tuned._replace(rate=tuned.rate * _compute_long_run_factor(settings, corpus))
    counts = corpus.vocabulary.counts
    occurrences = counts * contexts.compute_word_keep_probabilities(settings, counts)
    return resolve_batches(settings, tuned, occurrences, estimate_pair_factor(settings, corpus), machine)


def compute_tile_length(settings: Prediction, tuned: Hyperparameters) -> int:
    """Return the number of center words in a tile.

    Skip-gram's tiles grow with the window, so that their edges separate fewer pairs.
    """
    if not settings.pairwise:
        return tuned.base_tile_length
    min_length = get_objective_factory(settings).compute_min_tile_length(settings)
    return max(tuned.base_tile_length, 8 * math.ceil(settings.window / 5), min_length)


def compute_base_learning_rate(settings: Prediction, tuned: Hyperparameters, pair_factor: float) -> float:
    """Return row AdaGrad's automatic rate. A row's gradient sums a term for each pair and each negative."""
    return tuned.rate / math.sqrt(_count_gradient_terms(settings, pair_factor))


def compute_max_update_norm(
    settings: Prediction, tuned: Hyperparameters, corpus: Corpus, machine: Machine
) -> float:
    """Return row AdaGrad's approximate limit on the norm of an update. A lower one decays rates sooner.

    If word frequencies are uniform, every row is updated many times. At a high rate, the rows would overfit
    incidental co-occurrences, which would obscure their clusters. A worker accumulates only a fraction of a
    row's gradients, so more workers need a lower limit for the rate to decay in time. That holds for
    skip-gram's subwords on any corpus, since their accuracy on inflections would otherwise drop.
    """
    default_norm = tuned.max_update_norm
    replica_count = count_replicas(settings, machine)
    if settings.pairwise and getattr(settings, "ngrams", None):
        default_norm /= math.sqrt(max(replica_count - 1, 1))
    if tuned.uniform_max_update_norm is None:
        return default_norm
    return interpolate_geometric(
        compute_skew(corpus), tuned.uniform_max_update_norm / replica_count**0.25, default_norm
    )


def _resolve_window(settings: Windowed, corpus: Corpus) -> Windowed:
    if settings.window_kind == "whole":
        longest_line = len(corpus.line_lengths) - 1
        settings = fill_defaults(settings, window=min(max(longest_line - 1, 1), _MAX_WHOLE_LINE_WINDOW))
    counts = corpus.vocabulary.counts
    million_words = counts.sum() / 1e6
    interpolate = partial(interpolate_geometric, compute_prose_score(corpus))
    return fill_defaults(
        settings,
        # A small corpus gets a wider window and more epochs.
        window=round(interpolate(5, np.clip(10 / million_words**0.25, 5, 12))),
        epochs=round(
            interpolate(_choose_item_epochs(counts), np.clip(20 / million_words**0.5, _BASE_EPOCHS, 40))
        ),
        # In a small vocabulary every word counts as frequent, so exempt words of mean frequency.
        subsample=max(interpolate(1e-3, 1e-4), 0.382 / len(counts)),
    )


def _choose_item_epochs(counts: np.ndarray) -> float:
    """Return more epochs for a small log whose typical item is rare."""
    epochs = min(_MEDIAN_ITEM_READS / max(float(np.median(counts)), 1), _MAX_ITEM_RUN_LENGTH / counts.sum())
    return min(max(epochs, _BASE_EPOCHS), 3 * _BASE_EPOCHS)


def _compute_long_run_factor(settings: Windowed, corpus: Corpus) -> float:
    """Return the factor for the rate of a run on items with more than `_BASE_EPOCHS`.

    At the full rate, such a run fits the chance co-occurrences of a small log. Prose and tags gain from it.
    """
    if settings.tagged:
        return 1
    factor = math.sqrt(min(_BASE_EPOCHS / settings.epochs, 1))
    return interpolate_geometric(compute_prose_score(corpus), factor, 1)


def resolve_batches(
    settings: Prediction,
    tuned: Hyperparameters,
    occurrences: np.ndarray,
    pair_factor: float,
    machine: Machine,
) -> Prediction:
    """Fill in the workers, the batch and the rate. An epoch predicts each word `occurrences` times."""
    factory = get_objective_factory(settings)
    total_word_count = occurrences.sum() * settings.epochs
    settings = resolve_workers(settings, total_word_count, machine)

    has_subwords = bool(getattr(settings, "ngrams", None))
    step_factor = min(tuned.accelerator_step_factor, _SUBWORD_STEP_FACTOR if has_subwords else math.inf)
    batch_size = choose_batch_size(
        settings, total_word_count, tuned.base_batch_size, int(step_factor * tuned.base_batch_size), machine
    )
    batch_size = min(batch_size, factory.compute_max_batch_size(len(occurrences)))
    if settings.optimizer in ("sgd", "momentum"):
        batch_size = min(batch_size, _MAX_SGD_BATCH_SIZE)
    tile_length = compute_tile_length(settings, tuned)
    tile_count = max(1, (settings.batch_size or batch_size) // tile_length)
    tile_count, shared_count = factory.resolve_samples(settings, tile_length, tile_count)
    settings = replace(settings, batch_size=tile_count * tile_length, shared_negatives=shared_count)

    # The rate of plain SGD must be stable for the row that a step reads most often.
    max_reads = settings.batch_size * factory.compute_max_row_frequency(occurrences)
    duplicate_scale = max_reads * math.sqrt(_count_gradient_terms(settings, pair_factor))
    rate = compute_base_learning_rate(settings, tuned, pair_factor)
    # Subword rows receive only a fraction of their words' updates, so the rate must be higher.
    rate_factor = 1.8 if has_subwords else 1
    rate_factor *= _compute_batch_gain(settings, tuned)
    return resolve_learning_rate(settings, rate_factor * rate, sgd_rate=0.6 * rate / max(1, duplicate_scale))


def _compute_batch_gain(settings: Prediction, tuned: Hyperparameters) -> float:
    """Return the factor for row AdaGrad's rate, which divides the updates of a row that a batch repeats.

    It rises geometrically from 1 at 4 times the tuned batch size to `large_batch_gain` at 128 times.
    """
    fraction = math.log(settings.batch_size / (4 * tuned.base_batch_size), 32)
    return interpolate_geometric(min(max(fraction, 0), 1), 1, tuned.large_batch_gain)


def _count_gradient_terms(settings: Prediction, pair_factor: float) -> float:
    return get_objective_factory(settings).count_gradient_terms(settings) * pair_factor


def estimate_pair_factor(settings: Prediction, corpus: Corpus) -> float:
    """Return the pair count of a center, relative to the tuned case of 6. It is 1 unless `pairwise`."""
    if not settings.pairwise:
        return 1
    counts = corpus.vocabulary.counts
    keep_fraction = (counts * contexts.compute_word_keep_probabilities(settings, counts)).sum() / counts.sum()
    pair_count = contexts.estimate_mean_pair_count(
        corpus.line_lengths, keep_fraction, settings.window, contexts.get_window_kind(settings)
    )
    return pair_count / 6
