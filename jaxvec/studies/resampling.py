"""Train on bootstrap samples of the documents, to measure the sampling variability of a result."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxvec.core.errors import check_count
from jaxvec.methods.corpus_loading import fill_reading_defaults
from jaxvec.model import Model
from jaxvec.pipeline import train
from jaxvec.settings.groups import Method
from jaxvec.settings.method_settings import SkipGram
from jaxvec.text.runs import iterate_token_lists
from jaxvec.text.stream import GUESS, Source, open_stream
from jaxvec.vectors.word_vectors import WordVectors

Documents = list[list[str]]


def resampled(corpus: Source, method: Method | None = None, runs: int = 10) -> list[WordVectors]:
    """Train several runs, each with a different seed, on documents sampled with replacement.

    Args:
        corpus: Any corpus that `train` takes. A document is a line, and all are held in memory.
        method: The settings, which by default are skip-gram's.
        runs: The number of training runs.

    Returns:
        The `WordVectors` of each run. A rare word may be missing from some of them.
    """
    check_count("runs", runs)
    method = fill_reading_defaults(method or SkipGram())
    documents, tokenizer = read_documents(corpus, method, method.tokenizer or GUESS)
    samples = np.random.default_rng(method.seed).integers(len(documents), size=(runs, len(documents)))
    return [
        train_on_documents(documents, indices, method, tokenizer, run_index).vectors
        for run_index, indices in enumerate(samples)
    ]


def read_documents(corpus: Source, method: Method, tokenizer: Any) -> tuple[Documents, Any]:
    """Return the tokens of each non-empty line, and the tokenizer that produced them."""
    stream = open_stream(corpus, tokenizer, method.encoding)
    return [line for line in iterate_token_lists(stream.runs) if line], stream.tokenizer


def train_on_documents(
    documents: Documents, indices: np.ndarray, method: Method, tokenizer: Any, run_index: int
) -> Model:
    """Train on the documents at `indices`. `run_index` is added to the seed."""
    settings = replace(method, tokenizer="whitespace", seed=method.seed + run_index)
    return replace(
        train((documents[index] for index in indices.tolist()), settings, quiet=True), tokenizer=tokenizer
    )
