"""Combine an architecture and an objective into the task of predicting words."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.devices import detect_machine
from jaxvec.core.dtypes import get_logit_dtype
from jaxvec.core.limits import check_memory
from jaxvec.core.types import Ids, Tables, Uniform, Whole
from jaxvec.methods.customization import add_penalty, tie_tables_if_requested
from jaxvec.methods.data import create_empty_model
from jaxvec.methods.prediction_defaults import (
    Hyperparameters,
    HyperparameterTable,
    compute_base_learning_rate,
    compute_max_update_norm,
    compute_tile_length,
    estimate_pair_factor,
    resolve_settings,
    select_hyperparameters,
)
from jaxvec.methods.spec import Algorithm
from jaxvec.methods.subword_tasks import add_subwords
from jaxvec.methods.warm_start import (
    PER_WORD_TABLES,
    WarmStart,
    apply_warm_start,
    merge_vocabularies,
)
from jaxvec.model import Model, record_custom_parts
from jaxvec.optimizers.builtin import create_optimizer
from jaxvec.optimizers.step import Optimizer
from jaxvec.prediction import contexts
from jaxvec.prediction.architecture import Architecture
from jaxvec.prediction.factories import get_objective_factory
from jaxvec.prediction.objective import Targets
from jaxvec.prediction.objective_specs import get_objective_spec
from jaxvec.prediction.tiles import Tiles, TileSampler, TileShape
from jaxvec.settings.custom_objective import CustomObjective
from jaxvec.settings.fields import serialize_settings
from jaxvec.settings.groups import LanguageModel, Prediction
from jaxvec.text.corpus import Corpus
from jaxvec.text.ngrams import Ngrams
from jaxvec.training.task import Data, Task, create_random_rows

_LOSS_LIMIT_FACTOR = 5  # Training stops early if the loss reaches this many times the untrained loss.


def define_algorithm(
    create_architecture: Callable[[Any], Architecture], table: HyperparameterTable
) -> Algorithm:
    """Return the algorithm of a method that predicts words with this architecture and hyperparameters."""

    def build_task(
        settings: Prediction, corpus: Corpus, start: WarmStart, architecture: Architecture
    ) -> Task:
        tuned = select_hyperparameters(table, settings)
        task = build_prediction_task(settings, tuned, corpus, start, architecture)
        ngrams = Ngrams.from_settings(serialize_settings(settings))
        return add_subwords(task, ngrams, start) if ngrams else task

    return Algorithm(partial(resolve_settings, table), build_task, create_architecture=create_architecture)


def build_prediction_task(
    settings: Prediction, tuned: Hyperparameters, corpus: Corpus, start: WarmStart, architecture: Architecture
) -> Task:
    """Build the task. Every automatic value of `settings` must already be filled in."""
    counts = corpus.vocabulary.counts
    keep_probabilities = contexts.compute_word_keep_probabilities(settings, counts)
    merged = merge_vocabularies(start, corpus.vocabulary)
    width = architecture.width or settings.dim
    task = assemble_task(
        settings,
        corpus,
        architecture,
        Targets(counts, counts * keep_probabilities, merged.counts, merged.rows, width),
        _create_tile_sampler(settings, compute_tile_length(settings, tuned), keep_probabilities, corpus.tags),
        create_optimizer(
            settings,
            compute_base_learning_rate(settings, tuned, estimate_pair_factor(settings, corpus)),
            compute_max_update_norm(settings, tuned, corpus, detect_machine()),
        ),
        create_empty_model(settings, corpus, _get_loss_unit(settings)),
    )
    extra_tables = architecture.tables(lambda shape: np.zeros(shape, np.float32))
    task = apply_warm_start(task, start, merged, _get_inherited_tables(settings, start, width, extra_tables))
    return tie_tables_if_requested(task, width)


def assemble_task(
    settings: Prediction,
    data: Data,
    architecture: Architecture,
    targets: Targets,
    tile_sampler: Any,
    optimizer: Optimizer,
    model: Model,
) -> Task:
    """Join `architecture` to the objective of `settings`. `model` is the result without its tables."""
    words = data.vocabulary.words
    objective = get_objective_factory(settings).create(settings, targets, tile_sampler.shape.centers)
    check_memory(4 * (len(words) * settings.dim + objective.rows * targets.width))
    extra_tables = architecture.tables(lambda shape: np.zeros(shape, np.float32))
    output_names = ["outputs", "output_biases"] if objective.has_biases else ["outputs"]
    if isinstance(settings.objective, CustomObjective):
        model = record_custom_parts(model, ["objective"])

    def init(uniform: Uniform) -> Tables:
        inputs = create_random_rows(uniform, len(words), settings.dim, objective.initial_norm)
        tables = {"inputs": inputs, "outputs": np.zeros((objective.rows, targets.width), inputs.dtype)}
        if objective.initial_outputs == "random":
            tables["outputs"] = create_random_rows(
                uniform, objective.rows, targets.width, objective.initial_norm
            )
        if objective.has_biases:
            tables["output_biases"] = np.zeros(objective.rows, inputs.dtype)
        return tables | architecture.tables(uniform)

    def get_row_ids(batch: Any) -> Ids:
        whole_table_ids = dict.fromkeys(extra_tables, Whole())
        return (
            whole_table_ids
            | architecture.ids(batch.tiles)
            | dict.fromkeys(output_names, objective.ids(batch))
        )

    def loss(rows: dict[str, Any], batch: Any) -> Array:
        hidden = architecture.hidden(rows, batch.tiles)
        weights = architecture.weights(batch.tiles).astype(get_logit_dtype(hidden))
        weights = _apply_example_weights(weights, batch.tiles)
        loss_fn = objective.pair_loss if weights.ndim == 3 else objective.loss
        outputs = objective.select_outputs(rows, architecture.word_ids(batch.tiles))
        return loss_fn(hidden, outputs, weights, batch)

    is_plain = not extra_tables and settings.penalty is None
    task = Task(
        settings=settings,
        data=data,
        sampler=objective.sampler(tile_sampler),
        init=init,
        ids=get_row_ids,
        loss=loss,
        predictions=lambda batch: objective.predictions(
            architecture.weights(batch.tiles).astype(np.float32), batch
        ),
        optimizer=optimizer,
        vectors=lambda tables: tables["inputs"],
        to_model=lambda tables: replace(model, tables=model.tables | tables),
        from_model=lambda model: {
            name: model.tables[name] for name in ("inputs", *output_names, *extra_tables)
        },
        reads=targets.occurrences,
        cost=objective.cost,
        scales=architecture.scales,
        paddable=is_plain and objective.paddable,
        supports_bfloat16=is_plain and objective.supports_bfloat16,
    )
    if settings.penalty:
        return add_penalty(task, settings.penalty(words), "inputs", lambda rows: rows)
    if objective.untrained_loss is None or not isinstance(settings.objective, str):
        return task._replace(untrained_loss=objective.untrained_loss)  # A custom loss may peak at any value.
    return task._replace(
        untrained_loss=objective.untrained_loss, loss_limit=_LOSS_LIMIT_FACTOR * objective.untrained_loss
    )


def _create_tile_sampler(
    settings: Prediction, centers: int, keep_probabilities: np.ndarray, tags: np.ndarray | None
) -> TileSampler:
    margin = 0 if settings.pairwise else settings.window
    shape = TileShape(centers, margin, settings.window, contexts.get_window_kind(settings))
    return TileSampler(keep_probabilities.astype(np.float32), tags, shape, settings.batch_size // centers)


def _apply_example_weights(weights: Array, tiles: Tiles) -> Array:
    """Multiply each prediction's weight by its center's `emphasis`, if the tiles have any."""
    if tiles.emphasis is None:
        return weights
    return weights * jnp.expand_dims(tiles.emphasis.astype(weights.dtype), range(1, weights.ndim - 1))


def _get_loss_unit(settings: Prediction) -> str:
    if isinstance(settings, LanguageModel):
        return "nats per word"
    return "nats per (center, context) pair" if settings.pairwise else "nats per center word"


def _get_inherited_tables(settings: Prediction, start: WarmStart, width: int, extra_tables: Tables) -> Tables:
    """Return the compatible tables of `start`. A tree's rows never are, since new counts change the tree."""
    inherited = {"inputs": start.vectors.matrix}
    if not start.model:
        return inherited
    old_tables = start.model.tables
    is_same_objective = start.model.settings.get("objective") == serialize_settings(settings)["objective"]
    if (
        is_same_objective
        and "outputs" in old_tables
        and not start.model.context_words
        and get_objective_spec(start.model.settings).has_word_rows
        and old_tables["outputs"].shape[1] == width
    ):
        inherited["outputs"] = old_tables["outputs"]
        if getattr(settings.objective, "biases", False) and "output_biases" in old_tables:
            inherited["output_biases"] = old_tables["output_biases"]
    common_names = extra_tables.keys() & old_tables.keys() - set(PER_WORD_TABLES)
    return inherited | {
        name: old_tables[name] for name in common_names if old_tables[name].shape == extra_tables[name].shape
    }
