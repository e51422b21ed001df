"""A trained classifier's vectors and probabilities for new texts. It needs no JAX."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from jaxvec.core.errors import InputError
from jaxvec.text.bag_of_words import Texts, compute_token_ids
from jaxvec.text.bags import FeatureHashing, compute_text_features, compute_token_features
from jaxvec.text.huffman import huffman_paths
from jaxvec.text.labels import Label
from jaxvec.text.ngrams import Ngrams
from jaxvec.vectors.pooling import warn_about_empty_texts
from jaxvec.vectors.subwords import Subwords

if TYPE_CHECKING:
    from jaxvec.model import Model

_MAX_BLOCK_VALUES = 1 << 21


def embed_texts(model: Model, texts: Texts) -> np.ndarray:
    """Return the mean vector of each text's features: words, hashed n-grams and the end-of-line token."""
    vectors, is_unknown = _average_features(model, texts)
    warn_about_empty_texts(is_unknown, "an uninformative vector")
    return vectors


def _average_features(model: Model, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's vector, and whether it has no known word. An unseen bucket counts as zeros."""
    settings = model.settings
    tables = model.tables
    vocabulary_size = len(model.words)
    hashing = FeatureHashing(
        vocabulary_size, settings["buckets"], settings["word_ngrams"], Ngrams.from_settings(settings)
    )
    tokens, distinct_words = compute_token_ids(model.vectors, texts)
    ids = model.vectors.rows(distinct_words)
    segment_ids, features = compute_text_features(
        hashing, compute_token_features(hashing, distinct_words, ids), tokens
    )
    buckets = Subwords(Ngrams(1, 1, hashing.buckets), tables["ngram_buckets"], tables["ngrams"])
    text_count = int(np.sum(tokens < 0))
    sums = []
    for name, rows in {
        "inputs": np.where(features < vocabulary_size, features, -1),
        "ngrams": np.where(
            features > vocabulary_size, buckets.rows(np.maximum(features - vocabulary_size - 1, 0)), -1
        ),
    }.items():
        offsets = np.append(0, np.cumsum(np.bincount(segment_ids[rows >= 0], minlength=text_count)))
        bags = np.ones(offsets[-1], np.float32), rows[rows >= 0], offsets
        sums.append(sparse.csr_array(bags, (text_count, len(tables[name]))) @ tables[name])
    total = sums[0] + sums[1]
    # Without character n-grams, an unknown word reaches a trained row only through a hash collision.
    has_word = np.bincount(segment_ids[features < vocabulary_size], minlength=text_count) > 0
    is_unknown = ~total.any(axis=1) if hashing.ngrams else ~has_word
    feature_counts = np.bincount(segment_ids, minlength=text_count).astype(np.float32)
    return (total + tables["line_end"].sum(axis=0, keepdims=True)) / feature_counts[:, None], is_unknown


def iterate_probabilities(model: Model, texts: Texts) -> Iterator[np.ndarray]:
    """Yield `[texts, labels]` probabilities for consecutive blocks of the texts, in bounded memory."""
    if model.method != "classifier":
        raise InputError(f"this is a {model.method} model, and only a classifier has labels")
    vectors, is_unknown = _average_features(model, texts)
    # A model from fastText has no such table, so its predictions match fastText's.
    frequencies = model.tables.get("label_frequencies")
    warn_about_empty_texts(
        is_unknown, "an arbitrary label" if frequencies is None else "the labels' own frequencies"
    )
    loss = model.settings["loss"]
    values_per_text = len(model.tags)
    if loss == "tree":
        # This is fastText's hierarchical softmax, which numbers the tree's nodes from the leaves up.
        nodes, signs = huffman_paths(model.tables["label_counts"], leaves_first=False)
        values_per_text = nodes.size
    block_length = _MAX_BLOCK_VALUES // values_per_text + 1
    for start in range(0, max(len(vectors), 1), block_length):
        block = slice(start, start + block_length)
        logits = vectors[block] @ model.tables["outputs"].T
        if loss == "tree":
            branch_logits = -signs * logits[:, len(model.tags) - 2 - nodes]
            probabilities = np.prod(expit(branch_logits), axis=2, where=signs != 0)
        else:
            probabilities = softmax(logits, axis=1) if loss == "softmax" else expit(logits)
        if frequencies is not None:
            probabilities[is_unknown[block]] = frequencies
        yield probabilities


def iterate_top_labels(model: Model, texts: Texts, topn: int) -> Iterator[list[tuple[Label, float]]]:
    """Yield each text's `topn` most probable labels with their probabilities, in descending order."""
    for block in iterate_probabilities(model, texts):
        rows = np.arange(len(block))
        ranked = []
        for _ in range(min(topn, len(model.tags))):
            indices = block.argmax(axis=1)
            labels = map(model.tags.__getitem__, indices.tolist())
            ranked.append(zip(labels, block[rows, indices].tolist(), strict=True))
            block[rows, indices] = -1
        yield from map(list, zip(*ranked, strict=True))
