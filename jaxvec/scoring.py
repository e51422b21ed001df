"""Score a trained model on other text: its held-out loss, its perplexity and its next words."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.functional import compute_mean_loss
from jaxvec.methods.data import read_data_like
from jaxvec.methods.language_model import TILE_LENGTH
from jaxvec.methods.registry import architecture_of, build_task, find_settings_class
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.model import Model, check_not_custom
from jaxvec.prediction.objective_specs import get_objective_spec
from jaxvec.prediction.tiles import Tiles, TileShape
from jaxvec.settings.custom_objective import CustomObjective
from jaxvec.settings.fields import restore_settings
from jaxvec.settings.groups import Counting, GradientSettings, LanguageModel
from jaxvec.text.corpus import Corpus
from jaxvec.text.spelling import CUSTOM
from jaxvec.text.stream import Source
from jaxvec.training.loss_estimates import estimate_loss, partition_evaluation_blocks
from jaxvec.vectors.features import tokenize
from jaxvec.vectors.word_vectors import Neighbors

_BATCH_SIZE = 128


def held_out_loss(
    model: Model, corpus: Source, encoding: str = "utf-8", objective: Callable | CustomObjective | None = None
) -> float:
    """Compute the model's mean loss on `corpus`, with the model's window, subsampling and noise settings.

    Args:
        model: A skip-gram, CBOW, GloVe or language model.
        corpus: Any corpus that `train` takes. Unknown words are skipped.
        encoding: The encoding of the corpus's files.
        objective: The custom objective, if the model was trained on one.

    Returns:
        The loss in `model.loss_unit`.
    """
    settings_class, settings = _restore_scoring_settings(model, ["objective"])
    if issubclass(settings_class, GradientSettings) and settings_class.tagged:
        raise InputError(
            f"a {settings_class.name} model has no loss on other text, whose tags it has not seen"
        )
    if not issubclass(settings_class, GradientSettings):
        raise InputError(
            "only a model that took gradient steps has a loss. Score others with jaxvec.evaluate."
        )
    if settings.get("objective") == CUSTOM and objective is None:
        raise InputError("this model was trained on a custom objective, so pass it as `objective`")
    if issubclass(settings_class, Counting) and "window" not in settings:
        raise InputError(
            "this model's counts were imported, so the window to count the corpus with is unknown"
        )
    if objective:
        settings.pop("shared_negatives", None)
        settings["objective"] = objective
    method = settings_class(**settings, encoding=encoding)
    task = build_task(method, read_data_like(corpus, method, model), load_warm_start())
    return compute_mean_loss(task, task.from_model(model))


def _restore_scoring_settings(model: Model, allowed_parts: Iterable[str] = ()) -> tuple[type, dict[str, Any]]:
    """Return the model's settings class, and the settings with which to score its tables."""
    settings_class = find_settings_class(getattr(model, "method", ""))
    if settings_class is None:
        return object, {}
    check_not_custom(model, allowed_parts)
    return settings_class, restore_settings(settings_class, model.settings)


def perplexity(model: Model, corpus: Source, encoding: str = "utf-8") -> dict[str, float]:
    """Score a language model on a text.

    Args:
        model: An NNLM, HLBL or RNN model.
        corpus: Any corpus that `train` takes. Unknown words are skipped.
        encoding: The encoding of the corpus's files.

    Returns:
        A dict with the model's `perplexity`, the perplexity of a `unigram` model with the same word counts,
        and the number of `words` that were scored.
    """
    method = replace(_restore_language_model_settings(model), encoding=encoding)
    return compute_corpus_perplexity(model, read_data_like(corpus, method, model))


def compute_corpus_perplexity(model: Model, corpus: Corpus) -> dict[str, float]:
    """Like `perplexity`, for a corpus that already holds the ids of the model's words."""
    counts = np.maximum(model.counts, 1)
    blocks = partition_evaluation_blocks(corpus)
    corpus_counts = sum(
        np.bincount((ids := read_block())[ids >= 0], minlength=len(counts)) for read_block in blocks
    )
    method = _restore_language_model_settings(model)
    tables = dict(model.tables)
    # Negative sampling learns a word's probability divided by its noise probability, so invert that.
    if get_objective_spec(model.settings).is_relative_to_noise:
        tables["outputs"] = tables["outputs"].copy()
        tables["outputs"][:, -1] += method.noise_exponent * np.log(counts)
    if get_objective_spec(model.settings).has_word_rows:  # A tree's probabilities sum to 1 already.
        method = replace(method, objective="softmax", shared_negatives=None)
    loss = estimate_loss(build_task(method, corpus, load_warm_start()), tables).loss
    word_count = int(np.sum(corpus_counts))
    unigram_loss = np.log(counts.sum() / counts) @ corpus_counts
    return {
        "perplexity": math.exp(loss / word_count),
        "unigram": math.exp(unigram_loss / word_count),
        "words": word_count,
    }


def next_words(model: Model, text: str | Iterable[str], topn: int = 10, relative: bool = False) -> Neighbors:
    """Predict the next word of a text with a language model.

    Args:
        model: An NNLM, HLBL or RNN model.
        text: The start of a line, as a string or as a list of tokens.
        topn: The number of words to list.
        relative: Whether to divide each word's probability by its noise probability, and renormalize.
            This favors rare words that are specific to `text`.

    Returns:
        A list of `(word, probability)`, in descending order of probability.
    """
    method = _restore_language_model_settings(model)
    (tokens,) = tokenize(model.vectors, [text])
    # The word to predict is the last center of one tile. Positions before the text count as another line.
    shape = TileShape(TILE_LENGTH, method.window, method.window, "fixed")
    target_index = shape.middle.stop - 1
    previous_ids = [model.vectors.index(token) for token in tokens][-target_index:]
    ids = np.pad(
        np.array(previous_ids, np.int32), (target_index - len(previous_ids), shape.span - target_index)
    )[None]
    line_ids = np.arange(shape.span)[None] >= target_index - len(previous_ids)
    tiles = Tiles(jnp.asarray(ids), jnp.asarray(line_ids), None, None, None, shape)
    hidden = architecture_of(method).hidden(model.tables | {"inputs": model.tables["inputs"][ids]}, tiles)
    return model.likeliest(np.asarray(hidden)[0, -1], topn, relative)


def _restore_language_model_settings(model: Model) -> LanguageModel:
    settings_class, settings = _restore_scoring_settings(model)
    if not issubclass(settings_class, LanguageModel):
        raise InputError("expected a language model: nnlm, hlbl or rnn")
    if settings["objective"] == CUSTOM:
        settings["objective"] = "negative"  # It was trained against the same noise distribution.
    return settings_class(**settings, batch_size=_BATCH_SIZE)
