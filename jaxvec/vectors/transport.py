"""Word mover's distance, computed with the POT (Python Optimal Transport) library."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist

from jaxvec.core.errors import InputError
from jaxvec.text.bag_of_words import Texts, build_bags_of_words
from jaxvec.vectors.similarity import normalize_rows

if TYPE_CHECKING:
    from jaxvec.vectors.word_vectors import WordVectors


def compute_word_mover_distances(
    vectors: WordVectors, text: str | Iterable[str], others: Texts
) -> np.ndarray:
    """Return the word mover's distance from `text` to each of `others`, or inf if one has no known word."""
    try:
        from ot import emd2
    except ImportError:
        raise InputError('word mover\'s distance needs the `wmd` extra: pip install "jaxvec[wmd]"') from None
    bags, words = build_bags_of_words(vectors, [text, *others], None)
    table, found = vectors.lookup(words)
    bags = bags[:, found].astype(float)
    unit_rows = normalize_rows(table[found])
    query_bag, *other_bags = (bags[[row]] for row in range(bags.shape[0]))
    result = np.full(len(other_bags), np.inf)
    for index, other_bag in enumerate(other_bags):
        if query_bag.nnz and other_bag.nnz:
            costs = cdist(unit_rows[query_bag.indices], unit_rows[other_bag.indices])
            result[index] = emd2(query_bag.data / query_bag.sum(), other_bag.data / other_bag.sum(), costs)
    return result
