"""Infer a Doc2Vec model's vectors for new texts, by gradient steps on those vectors alone.

Inference is deterministic. A text's loss is the expectation over subsampling and window radii, not a random
sample, and all texts use the same negatives. So a vector depends neither on the run nor on the other texts.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.devices import compiler_options, create_thread_pool
from jaxvec.core.errors import InputError
from jaxvec.core.limits import count_usable_cores
from jaxvec.core.types import PADDING
from jaxvec.optimizers.builtin import interpolate_rate
from jaxvec.optimizers.step import gather
from jaxvec.prediction import contexts
from jaxvec.prediction.architecture import compute_distributed_memory
from jaxvec.prediction.factories import get_objective_factory
from jaxvec.prediction.sampling import compute_mean_noise_row
from jaxvec.prediction.tiles import Tiles, TileShape
from jaxvec.settings.fields import restore_settings
from jaxvec.settings.method_settings import Doc2Vec
from jaxvec.text.bag_of_words import Texts, compute_token_ids
from jaxvec.text.spelling import CUSTOM
from jaxvec.vectors.pooling import warn_about_empty_texts
from jaxvec.vectors.similarity import normalize_rows

if TYPE_CHECKING:
    from jaxvec.model import Model

BIAS_REMOVED = "bias_removed"
"""The key in `Model.settings` that says that `remove_bias_direction` was applied to the table `documents`."""

_STEP_COUNT = 16
_LEARNING_RATE = 1.5
_CENTERS_PER_TILE = 16  # A tile is a span of this many words of one text, with their context.
_TILES_PER_BATCH = 256  # A batch is larger only if one text needs more.


def infer_document_vectors(model: Model, texts: Texts) -> np.ndarray:
    if model.settings["objective"] == CUSTOM:
        raise InputError("this model was trained on a custom objective, which its file does not store")
    settings = Doc2Vec(**restore_settings(Doc2Vec, model.settings))
    tokens, distinct_words = compute_token_ids(model.vectors, texts)
    rows = np.append(model.vectors.rows(distinct_words), -1)  # The last entry is for the end-of-text token.
    ids = rows[tokens]
    segment_ids = np.cumsum(tokens < 0)
    lengths = np.bincount(segment_ids[ids >= 0], minlength=np.count_nonzero(tokens < 0))
    warn_about_empty_texts(lengths == 0, "a vector of zeros")
    counts = np.maximum(model.counts, 1)
    margin = 0 if settings.pairwise else settings.window
    shape = TileShape(_CENTERS_PER_TILE, margin, settings.window, contexts.get_window_kind(settings))
    frozen_arrays: dict[str, Any] = {name: model.tables[name] for name in ("inputs", "outputs")}
    frozen_arrays["keep_probabilities"] = contexts.compute_word_keep_probabilities(settings, counts).astype(
        np.float32
    )
    vectors = np.zeros((len(lengths), settings.dim), np.float32)
    with create_thread_pool(count_usable_cores()) as pool:
        objective = get_objective_factory(settings).freeze(
            settings, model.counts, model.tables["outputs"], _STEP_COUNT
        )
        frozen_arrays = pool.submit(jax.device_put, frozen_arrays | objective.arrays).result()
        fit_batch = jax.jit(
            partial(_fit_document_vectors, settings, shape, objective.loss),
            compiler_options=compiler_options(),
        )

        def infer_batch(batch: tuple[slice, np.ndarray, np.ndarray]) -> None:
            text_slice, words, text_indices = batch
            vectors[text_slice] = np.asarray(fit_batch(frozen_arrays, words, text_indices))[
                : len(vectors[text_slice])
            ]

        list(pool.map(infer_batch, _iterate_batches(ids[ids >= 0], lengths, shape)))
    return remove_bias_direction(model, vectors) if model.settings.get(BIAS_REMOVED) else vectors


def remove_bias_direction(model: Model, vectors: np.ndarray) -> np.ndarray:
    """Project document vectors onto the complement of the mean output row under the noise distribution.

    Negative sampling has no biases, so every vector points partly away from that row, by an amount that
    depends on the text's length and on the optimizer. That component would dominate the cosines.
    """
    mean_row = compute_mean_noise_row(model.counts, model.settings["noise_exponent"], model.tables["outputs"])
    direction = normalize_rows(mean_row)
    return vectors - np.outer(vectors @ direction, direction)


def _iterate_batches(
    ids: np.ndarray, lengths: np.ndarray, shape: TileShape
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Split the texts into tiles, and group whole texts into batches. An empty text gets one empty tile.

    Each batch is the slice of the texts that it holds, their word ids as `[tiles, span]`, and for each tile
    the index of its text within the batch.
    """
    tile_counts = np.maximum(-(-lengths // shape.centers), 1)
    text_offsets = np.cumsum(lengths) - lengths
    tile_ends = np.cumsum(tile_counts)
    first_text = 0
    while first_text < len(lengths):
        batch_size = max(_TILES_PER_BATCH, 1 << int(tile_counts[first_text] - 1).bit_length())
        text_slice = slice(
            first_text,
            int(
                np.searchsorted(
                    tile_ends, tile_ends[first_text] - tile_counts[first_text] + batch_size, side="right"
                )
            ),
        )
        text_indices = np.arange(text_slice.start, text_slice.stop).repeat(tile_counts[text_slice])
        tile_indices = (
            np.arange(len(text_indices))
            + (tile_ends - tile_counts)[first_text]
            - (tile_ends - tile_counts)[text_indices]
        )
        positions = shape.centers * tile_indices[:, None] + np.arange(shape.span) - shape.margin
        words = np.full((batch_size, shape.span), PADDING, np.int32)
        is_valid = (positions >= 0) & (positions < lengths[text_indices, None])
        words[: len(text_indices)][is_valid] = ids[(text_offsets[text_indices, None] + positions)[is_valid]]
        yield (
            text_slice,
            words,
            np.pad(text_indices - first_text, (0, batch_size - len(text_indices))).astype(np.int32),
        )
        first_text = text_slice.stop


def _fit_document_vectors(
    settings: Any,
    shape: TileShape,
    loss: Callable,
    frozen_arrays: dict[str, Array],
    words: Array,
    text_indices: Array,
) -> Array:
    """Fit a batch's text vectors from zeros, by AdaGrad with a learning rate that decays linearly."""
    tiles = Tiles(words, (words == PADDING) * -np.arange(1, shape.span + 1)[None], None, None, None, shape)
    weights = frozen_arrays["keep_probabilities"].at[tiles.centers].get(mode="fill", fill_value=0)
    rows = gather(frozen_arrays, {"inputs": words})

    def compute_loss(vectors: Array, step_index: Array) -> Array:
        hidden = vectors[text_indices, None]
        if settings.pairwise:  # One hidden vector is shared by all centers of the tile.
            return loss(frozen_arrays, step_index, tiles, hidden, weights[:, None])
        hidden = compute_distributed_memory({"inputs": rows["inputs"], "documents": hidden}, tiles)
        return loss(frozen_arrays, step_index, tiles, hidden, weights)

    def step(carry: tuple[Array, Array], inputs: tuple[Any, Any]) -> tuple[tuple[Array, Array], None]:
        vectors, accumulator = carry
        step_index, learning_rate = inputs
        gradients = jax.grad(compute_loss)(vectors, step_index)
        accumulator += jnp.sum(gradients**2, axis=1, keepdims=True)
        return (vectors - learning_rate * gradients / jnp.sqrt(accumulator + 1e-12), accumulator), None

    initial_state = jnp.zeros((len(words), settings.dim), np.float32), jnp.zeros((len(words), 1), np.float32)
    learning_rates = interpolate_rate(
        _LEARNING_RATE, 0, np.arange(_STEP_COUNT, dtype=np.float32) / _STEP_COUNT
    )
    return jax.lax.scan(step, initial_state, (np.arange(_STEP_COUNT), learning_rates))[0][0]
