"""A batch's gradient from the closed forms, one prediction at a time.

It reads only the batch's random samples: the words of each tile, the radii and the negatives. It computes
the pairs, their weights and their paths independently, and identifies a word's line by its first letter.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxvec import gradients
from jaxvec.core.types import PADDING, Tables
from jaxvec.methods.pair_data import PairData
from jaxvec.methods.subword_tasks import build_subword_index
from jaxvec.settings.groups import LanguageModel
from jaxvec.settings.method_settings import Classifier, Doc2Vec, GloVe
from jaxvec.text.huffman import huffman_paths
from jaxvec.text.ngrams import Ngrams
from jaxvec.training.task import Task
from jaxvec.verify.loss_checks import compute_glove_gradients


class Prediction(NamedTuple):
    source_ids: np.ndarray  # The ids of the words from which the prediction is made.
    source_mask: np.ndarray  # 1 for each source that contributes, and 0 for the others.
    target: int
    tile: int
    weight: float
    tag: int = -1  # The tag of the document whose row contributes, or -1 if none does.


def compute_reference_gradients(task: Task, text: list[list[str]], batch: Any, tables: Tables) -> Tables:
    """Return the gradient of the batch's loss with respect to each table, without autodiff."""
    if isinstance(task.settings, GloVe):
        return _compute_glove_table_gradient(task, text, tables["joined"])
    if isinstance(task.settings, Classifier):
        return _compute_classifier_gradients(task, batch, tables)
    if isinstance(task.settings, Doc2Vec) and "inputs" not in tables:
        table_gradients = _sum_prediction_gradients(task, batch, tables | {"inputs": tables["outputs"]})
        return {name: table_gradients[name] for name in tables}
    if "pieces" not in tables:
        return _sum_prediction_gradients(task, batch, tables)
    membership_matrix = (
        build_subword_index(Ngrams(*task.settings.ngrams), task.words, task.reads)
        .membership_matrix.toarray()
        .astype(float)
    )
    averaging_matrix = membership_matrix / membership_matrix.sum(axis=1, keepdims=True)
    table_gradients = _sum_prediction_gradients(
        task, batch, {"inputs": averaging_matrix @ tables["pieces"], "outputs": tables["outputs"]}
    )
    return {"pieces": averaging_matrix.T @ table_gradients["inputs"], "outputs": table_gradients["outputs"]}


def _sum_prediction_gradients(task: Task, batch: Any, tables: Tables) -> Tables:
    """Return the weighted sum of the closed-form gradients of all the batch's predictions."""
    settings = task.settings
    source_ids, mask, words, tiles, weights, tags = map(
        np.array, zip(*_iterate_predictions(task, batch), strict=True)
    )
    objective: Callable = gradients.softmax
    target_sets: list[Any] = [words]  # The gradient is the mean over these sets of targets.
    if settings.objective == "hierarchical":
        nodes, signs = huffman_paths(getattr(task.data, "contexts", task.data.vocabulary).counts)
        objective = gradients.hierarchical_softmax_by_id
        target_sets = [(nodes[words], signs[words])]
    elif settings.objective == "negative":
        shared_negatives = batch.negatives[tiles * len(batch.negatives) // len(batch.tiles.words)]
        negative_sets = np.split(shared_negatives, settings.shared_negatives // settings.negatives, axis=1)
        objective = gradients.negative_sampling_by_id
        target_sets = [(words, negatives) for negatives in negative_sets]
    batched_gradient_fn = jax.jit(
        jax.vmap(partial(_compute_prediction_gradient, settings.name, objective, tables))
    )
    table_gradients = jax.device_get(
        [batched_gradient_fn(source_ids, mask, tags, targets) for targets in target_sets]
    )
    return jax.tree.map(lambda *leaves: np.tensordot(weights, np.mean(leaves, axis=0), 1), *table_gradients)


def _compute_prediction_gradient(
    name: str, objective: Callable, tables: Tables, source_ids: Any, mask: Any, tag: Any, target: Any
) -> Tables:
    inputs, outputs = tables["inputs"], tables["outputs"]
    if name == "doc2vec":  # With `train_words`, a prediction that has no tag is skip-gram's.
        tables = jax.tree.map(jnp.asarray, tables)
        with_document = gradients.doc2vec(objective, tables, source_ids, mask, tag, target)
        without_document = _compute_prediction_gradient(
            "skipgram", objective, tables, source_ids, mask, tag, target
        )
        return {
            key: jnp.where(tag >= 0, gradient, without_document.get(key, 0))
            for key, gradient in with_document.items()
        }
    if name == "skipgram":
        one_target = jax.tree.map(lambda leaf: leaf[None], target)
        table_gradients = gradients.skipgram(objective, inputs, outputs, source_ids[0], one_target)
    elif name == "cbow":
        table_gradients = gradients.cbow(objective, inputs, outputs, source_ids, target, mask)
    else:
        return getattr(gradients, name)(
            objective, jax.tree.map(jnp.asarray, tables), source_ids, mask, target
        )
    return dict(zip(["inputs", "outputs"], table_gradients, strict=True))


def _iterate_predictions(task: Task, batch: Any) -> Iterator[Prediction]:
    settings = task.settings
    window = settings.window
    length, margin, _, _ = batch.tiles.shape
    is_new = getattr(batch, "first", np.ones(len(batch.tiles.words), bool))
    for tile in np.flatnonzero(is_new).tolist():
        is_valid = batch.tiles.words[tile] != PADDING
        if isinstance(task.data, PairData):
            for word, context in zip(
                batch.tiles.tags[tile, is_valid], batch.tiles.words[tile, is_valid], strict=True
            ):
                yield Prediction(word[None], np.ones(1), context, tile, 1)
            continue
        words = np.where(is_valid, batch.tiles.words[tile], 0)
        lines = np.array([task.words[word][0] for word in words])
        for center in (position for position in range(margin, margin + length) if is_valid[position]):
            same_line = is_valid & (lines == lines[center])
            distances = np.abs(np.arange(len(words)) - center)
            if isinstance(settings, LanguageModel):
                # An RNN conditions on the whole prefix of its tile. Positions before the tile are masked.
                positions = np.arange(
                    center - (margin + length if settings.name == "rnn" else window), center
                )
                yield Prediction(
                    words[positions], 1.0 * (same_line[positions] & (positions >= 0)), words[center], tile, 1
                )
            elif settings.name == "cbow":
                mask = same_line & (distances > 0) & (distances <= batch.tiles.radii[tile, center - margin])
                yield Prediction(words, 1.0 * mask, words[center], tile, float(mask.any()))
            elif isinstance(settings, Doc2Vec) and not settings.pairwise:
                mask = same_line & (distances > 0) & (distances <= batch.tiles.radii[tile, center - margin])
                yield Prediction(words, 1.0 * mask, words[center], tile, 1, ord(lines[center]) - ord("a"))
            else:
                if isinstance(settings, Doc2Vec):
                    yield Prediction(
                        words[:1], np.zeros(1), words[center], tile, 1, ord(lines[center]) - ord("a")
                    )
                    same_line &= settings.train_words
                for position in np.flatnonzero(same_line & (distances > 0) & (distances <= window)):
                    # The weight is the probability that a random radius covers this distance, divided by the
                    # probability that both words are in the same tile.
                    weight = (
                        (window + 1 - distances[position]) / window * length / (length - distances[position])
                    )
                    yield Prediction(words[[center]], np.ones(1), words[position], tile, weight)


def _compute_classifier_gradients(task: Task, batch: Any, tables: Tables) -> Tables:
    """Return the classifier's gradient, which is CBOW's, with a text's features as the context.

    A tag is also its label's index, since the tags are in alphabetical order, as labels are.
    """
    text_gradients = []
    for text_id in np.unique(batch.texts[batch.tags != PADDING]):
        features = batch.features[batch.texts == text_id].ravel()
        tag = batch.tags[batch.texts == text_id][0]
        arguments = tables["inputs"], tables["outputs"], features[features != PADDING]
        text_gradients.append(gradients.cbow(gradients.softmax, *arguments, tag))
    return {
        name: sum(terms)
        for name, terms in zip(["inputs", "outputs"], zip(*text_gradients, strict=True), strict=True)
    }


def _compute_glove_table_gradient(task: Task, text: list[list[str]], table: np.ndarray) -> Tables:
    """Return the gradient of half the total loss of all cells. The counts are recomputed from `text`."""
    settings = task.settings
    counts = np.zeros((len(table), len(table)))
    for line in text:
        ids = np.array([task.words.index(word) for word in line])
        for distance in range(1, settings.window + 1):
            np.add.at(counts, (ids[:-distance], ids[distance:]), 1 / distance)
    counts += counts.T
    halves = table.reshape(len(table), 2, -1)
    dim = settings.dim
    parameters = halves[:, 0, :dim], halves[:, 1, :dim], halves[:, 0, dim], halves[:, 1, dim]
    cells = *np.nonzero(counts), counts[counts > 0]
    inputs, outputs, input_biases, output_biases = compute_glove_gradients(*parameters, cells, settings.x_max)
    return {"joined": np.column_stack([inputs, input_biases, outputs, output_biases]) / 2}
