"""Tokenize new texts with a vocabulary's training tokenizer, and count their tokens."""

import string
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from jaxvec.core.errors import InputError, warn
from jaxvec.text.documents import iterate_texts
from jaxvec.text.items import convert_to_list
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.runs import LINE_END, Run
from jaxvec.text.spelling import Tokenizer, check_tokenizer
from jaxvec.text.tokens import split_texts
from jaxvec.text.vocabulary import TokenCounter

if TYPE_CHECKING:
    from scipy.sparse import csr_array


Texts = Iterable[str | Iterable[str]]


def check_spelling(vectors: Lexicon, bags: "csr_array", words: list[str], is_known: np.ndarray) -> None:
    """Warn if over 10% of the tokens are unknown only because of their case or punctuation.

    This occurs with another tool's vectors, since their file does not record the tokenizer.
    """
    counts = bags.sum(axis=0)
    misspelled_indices = [
        index
        for index in np.flatnonzero(~is_known)
        if words[index].lower().strip(string.punctuation) in vectors
    ]
    if counts[misspelled_indices].sum() > 0.1 * counts.sum():
        warn(
            f"{counts[misspelled_indices].sum() / counts.sum():.0%} of the words, such as "
            f"{words[misspelled_indices[0]]!r}, lack a "
            "vector only for their case or punctuation. Give the tokenizer (--tokenizer) `words`."
        )


def compute_token_ids(
    lexicon: Lexicon, texts: Texts, tokenizer: Tokenizer | None = None
) -> tuple[np.ndarray, list[str]]:
    """Assign an id to each distinct token of `texts`.

    Return every token's id in one flat array, with `LINE_END` after each text, and the list of
    distinct tokens that those ids index.
    """
    counter = TokenCounter()
    ids = np.concatenate(
        [np.zeros(0, np.int32), *map(counter.add, split_into_runs(lexicon, texts, tokenizer))]
    )
    ids = ids[ids != 0]  # The counter reserves id 0 for the empty string.
    return np.where(ids == LINE_END, ids, ids - 1), list(counter.ids)[1:]


def build_bags_of_words(
    lexicon: Lexicon, texts: Texts, tokenizer: Tokenizer | None
) -> tuple["csr_array", list[str]]:
    """Return a sparse count matrix of shape `[texts, words]`, and the word of each column."""
    from scipy import sparse  # Slow to import.

    ids, words = compute_token_ids(lexicon, texts, tokenizer)
    ends = np.flatnonzero(ids == LINE_END)
    tokens = ids[ids != LINE_END]
    bounds = np.append(0, ends - np.arange(len(ends)))
    bags = sparse.csr_array((np.ones(len(tokens), np.float32), tokens, bounds), (len(ends), len(words)))
    bags.sum_duplicates()
    return bags, words


def split_into_runs(lexicon: Lexicon, texts: Texts, tokenizer: Tokenizer | None) -> Iterable[Run]:
    if not isinstance(lexicon, Lexicon):
        raise InputError(f"expected word vectors, such as model.vectors, not a {type(lexicon).__name__}")
    texts = iterate_texts(texts)
    check_tokenizer(tokenizer := tokenizer or lexicon.tokenizer)
    if lexicon.has_ids:
        texts = (
            text if isinstance(text, str) else map(lexicon.spelled, convert_to_list(text)) for text in texts
        )
    return lexicon.phrases.join(split_texts(texts, tokenizer))
