"""Doc2Vec: a row of the table `documents` predicts each word of the lines that have its tag."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.errors import InputError
from jaxvec.core.limits import check_memory
from jaxvec.core.types import PADDING, Tables, Uniform
from jaxvec.methods import cbow, skipgram
from jaxvec.methods.prediction_defaults import Hyperparameters, select_hyperparameters
from jaxvec.methods.warm_start import WarmStart
from jaxvec.methods.word_prediction import build_prediction_task, define_algorithm
from jaxvec.model import Model
from jaxvec.model.inference import BIAS_REMOVED, remove_bias_direction
from jaxvec.prediction.architecture import Architecture, compute_distributed_memory
from jaxvec.prediction.objective_specs import get_objective_spec
from jaxvec.prediction.tiles import Tiles
from jaxvec.settings.method_settings import Doc2Vec
from jaxvec.text.corpus import Corpus
from jaxvec.text.labels import format_label
from jaxvec.training.task import Task

# A tile reads a document's row many times at once, so row AdaGrad would decay its rate too early.
_DOCUMENT_SCALE = 3


def create_architecture(settings: Doc2Vec) -> Architecture:
    """A document's row is read once for each center, since a tile may hold parts of several documents."""

    def get_row_ids(tiles: Tiles) -> dict[str, Any]:
        return {"documents": tiles.tags} | ({"inputs": tiles.words} if _uses_word_inputs(settings) else {})

    if settings.architecture == "dm":
        return Architecture(compute_distributed_memory, _is_word, ids=get_row_ids)
    if settings.train_words:
        return Architecture(_concatenate_word_and_document_rows, _compute_joint_weights, ids=get_row_ids)
    return Architecture(lambda rows, tiles: rows["documents"], _is_word, ids=get_row_ids)


def get_hyperparameters(settings: Doc2Vec) -> dict[str, Hyperparameters]:
    if not settings.pairwise:  # A document's row is read only a few times, so its rate must decay later.
        table = cbow.HYPERPARAMETERS
        return table | {"negative": table["negative"]._replace(uniform_max_update_norm=1.2)}
    if settings.train_words:
        return skipgram.HYPERPARAMETERS
    return {name: base._replace(rate=2 * base.rate) for name, base in skipgram.HYPERPARAMETERS.items()}


def build_task(settings: Doc2Vec, corpus: Corpus, start: WarmStart, architecture: Architecture) -> Task:
    names = _get_tag_names(corpus)
    check_memory(4 * settings.dim * len(names))
    # DBOW inherits only the warm start's word vectors, which become its output rows.
    if start.model and not _uses_word_inputs(settings):
        start = start._replace(model=replace(start.model, settings={}))
    tuned = select_hyperparameters(get_hyperparameters, settings)
    task = build_prediction_task(settings, tuned, corpus, start, architecture)

    def init(uniform: Uniform) -> Tables:
        """Initialize documents to zero (final if they have no known word), and DBOW's outputs randomly."""
        tables = task.init(uniform)
        tables["documents"] = np.zeros((len(names), settings.dim), tables["inputs"].dtype)
        if not _uses_word_inputs(settings):
            tables["outputs"] = tables.pop("inputs")
        return tables

    def to_model(tables: Tables) -> Model:
        """Without `inputs`, a word's vector is its output row."""
        model = task.to_model({"inputs": tables["outputs"]} | tables)
        if not _uses_word_inputs(settings):
            model.tables["outputs"] = model.tables["inputs"]
        if isinstance(settings.objective, str) and get_objective_spec(model.settings).is_relative_to_noise:
            model.tables["documents"] = remove_bias_direction(model, tables["documents"])
            model = replace(model, settings=model.settings | {BIAS_REMOVED: True})
        return replace(model, tags=names)

    frozen = task.frozen
    if not _uses_word_inputs(settings):
        frozen = dict(zip(["outputs"], task.frozen.values(), strict=False))
    document_task = task._replace(
        init=init,
        to_model=to_model,
        vectors=lambda tables: tables["inputs" if _uses_word_inputs(settings) else "outputs"],
        frozen=frozen,
        scales={"documents": _DOCUMENT_SCALE},
    )
    # Line numbers identify no document across two corpora, so only named tags use the warm start.
    if start.model and start.model.method == Doc2Vec.name and corpus.tag_names is not None:
        return _inherit_documents(document_task, names, start.model.tags, start.model.tables["documents"])
    return document_task


def _inherit_documents(task: Task, tags: list[str], old_tags: list[str], old_documents: np.ndarray) -> Task:
    """Initialize each known tag from its row of `old_documents`, and keep the other old rows in the model."""
    merged_indices = {tag: index for index, tag in enumerate(dict.fromkeys([*old_tags, *tags]))}
    indices = np.array([merged_indices[tag] for tag in tags], int)
    is_known = indices < len(old_tags)

    def init(uniform: Uniform) -> Tables:
        tables = task.init(uniform)
        tables["documents"][is_known] = old_documents[indices[is_known]]
        return tables

    def to_model(tables: Tables) -> Model:
        documents = np.pad(old_documents, [(0, len(merged_indices) - len(old_tags)), (0, 0)])
        model = task.to_model(tables)
        documents[indices] = model.tables["documents"]
        return replace(model, tables=model.tables | {"documents": documents}, tags=list(merged_indices))

    return task._replace(init=init, to_model=to_model)


def _uses_word_inputs(settings: Doc2Vec) -> bool:
    return settings.architecture == "dm" or settings.train_words


def _is_word(tiles: Tiles) -> Array:
    return tiles.centers != PADDING


def _concatenate_word_and_document_rows(rows: dict[str, Any], tiles: Tiles) -> Array:
    return jnp.concatenate([rows["inputs"], rows["documents"]], axis=1)


def _compute_joint_weights(tiles: Tiles) -> Array:
    """Return skip-gram's pair weights, then weights that pair each document row with its center."""
    document_weights = (
        _is_word(tiles)[:, None].astype(np.float32) * np.eye(tiles.shape.centers, dtype=np.float32)[None]
    )
    return jnp.concatenate([tiles.weights, document_weights], axis=1)


def _get_tag_names(corpus: Corpus) -> list[str]:
    assert corpus.tags is not None
    if corpus.tag_names is None:
        return list(map(str, range(corpus.tags.max() + 1)))
    if multi_label_tags := [tag for tag in corpus.tag_names if len(tag) > 1]:
        raise InputError(
            f"Doc2Vec takes one tag per text, not {multi_label_tags[0]}. Repeat the text for each tag."
        )
    return [format_label(name) for (name,) in corpus.tag_names]


ALGORITHM = define_algorithm(create_architecture, get_hyperparameters)._replace(build_task=build_task)
