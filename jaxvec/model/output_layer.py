"""A trained model's output layer, from hidden vectors to a probability for each word. It needs no JAX."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxvec.prediction.objective_specs import compute_log_noise, get_objective_spec
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.spelling import infer_key_tokenizer

if TYPE_CHECKING:
    from jaxvec.model import Model


class OutputLayer(NamedTuple):
    """The predicted words, and how to score them."""

    lexicon: Lexicon
    counts: np.ndarray
    outputs: np.ndarray
    score_words: Callable[[np.ndarray], np.ndarray]  # From the rows' logits to the words' scores.
    offsets: np.ndarray  # Adding these to the scores gives log probabilities, up to a constant.
    log_noise: np.ndarray

    def compute_scores(self, hidden: np.ndarray) -> np.ndarray:
        """Return `[n, words]` scores for `hidden`, `[n, dim]`."""
        return self.score_words(hidden @ self.outputs.T)


def create_output_layer(model: Model, input_lexicon: Lexicon) -> OutputLayer:
    spec = get_objective_spec(model.settings)
    counts = model.tables.get("context_counts", model.counts)
    log_noise = compute_log_noise(model.settings, counts)
    offsets = log_noise if spec.is_relative_to_noise else np.zeros_like(log_noise)
    return OutputLayer(
        Lexicon(model.context_words, infer_key_tokenizer(model.context_words))
        if model.context_words
        else input_lexicon,
        counts,
        model.tables["outputs"],
        spec.create_scorer(counts),
        offsets + model.tables.get("output_biases", 0),
        log_noise,
    )


def apply_softmax(logits: np.ndarray) -> np.ndarray:
    """Convert each row of `logits` to probabilities, in place."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits
