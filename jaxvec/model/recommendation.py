"""Rank items for many queries, by the mean of the probabilities that each query's items predict.

Averaging probabilities, and not hidden vectors or logits, lets one item of a mixed basket recommend its own
companions. It needs no JAX.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from jaxvec.core.errors import InputError, check_count
from jaxvec.core.threads import count_reader_threads, map_with_prefetch
from jaxvec.model.output_layer import OutputLayer, apply_softmax
from jaxvec.prediction.objective_specs import get_objective_spec
from jaxvec.text.items import convert_to_list
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.subsampling import compute_keep_probabilities
from jaxvec.vectors.similarity import find_top_columns

if TYPE_CHECKING:
    from jaxvec.model import Model

type ScoreFunction = Callable[[sparse.csr_array], np.ndarray]
"""Takes the items of some queries, `[queries, items]`, and returns a new array of every candidate's score."""

# The logits are multiplied by this, so that a basket's most specific items decide. On three logs, 1.25 and
# 1.75 scored alike.
_SHARPNESS = 1.25
_BLOCK_VALUES = 1 << 21  # The number of scores that a thread holds at once.
_CACHED_VALUES = 1 << 25  # Up to this many probabilities are computed once for all the queries.


def recommend(
    model: Model, layer: OutputLayer, lexicon: Lexicon, queries: Any, topn: int, among: Any, exclude: Any
) -> tuple[np.ndarray, np.ndarray]:
    """See `Model.recommend`. `lexicon` holds the queries' items."""
    check_count("the number of results", topn)
    if not _is_basket(queries) or not (among is None or _is_basket(among)):
        raise InputError("expected a list of queries. Put a single item in a list, as in [item].")
    baskets = [convert_to_list(query) if _is_basket(query) else [query] for query in convert_to_list(queries)]
    items = index_baskets(lexicon, baskets)
    excluded = items if layer.lexicon is lexicon else index_baskets(layer.lexicon, baskets)
    if exclude is not None:
        exclude = list(exclude)
        if len(exclude) != len(baskets) or not all(map(_is_basket, exclude)):
            raise InputError(f"exclude needs a list of items for each of the {len(baskets):,} queries")
        excluded = excluded + index_baskets(layer.lexicon, map(convert_to_list, exclude))
    candidates = None if among is None else index_baskets(layer.lexicon, [convert_to_list(among)]).indices
    score = _create_score_function(model, layer, np.unique(items.indices))
    return rank_items(score, items, excluded, topn, candidates)


def _is_basket(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def index_baskets(lexicon: Lexicon, baskets: Iterable[Iterable[Any]]) -> sparse.csr_array:
    """Return a `[baskets, words]` matrix with a 1 for each known item of each basket."""
    baskets = [basket if isinstance(basket, list) else list(basket) for basket in baskets]
    items = list(chain.from_iterable(baskets))
    try:
        distinct_items = dict.fromkeys(items)
    except TypeError:
        raise InputError("a query must be an item or a flat list of items") from None
    item_rows = dict(zip(distinct_items, lexicon.rows(distinct_items).tolist(), strict=True))
    rows = np.fromiter(map(item_rows.__getitem__, items), int, len(items))
    basket_indices = np.arange(len(baskets)).repeat([len(basket) for basket in baskets])
    coordinates = basket_indices[rows >= 0], rows[rows >= 0]
    matrix = sparse.csr_array(
        (np.ones(len(coordinates[0]), np.float32), coordinates), (len(baskets), len(lexicon))
    )
    matrix.data[:] = 1
    return matrix


def rank_items(
    score: ScoreFunction,
    items: sparse.csr_array,
    excluded: sparse.csr_array,
    topn: int,
    candidates: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's best rows and their scores, with -1 and NaN where there is none."""
    query_count, word_count = excluded.shape
    rows = np.full((query_count, topn), -1)
    scores = np.full((query_count, topn), np.nan, np.float32)
    known_queries = np.flatnonzero(np.diff(items.indptr))
    block_length = _BLOCK_VALUES // word_count + 1

    def rank_block(start: int) -> None:
        queries = known_queries[start : start + block_length]
        block = score(items[queries])
        block[excluded[queries].nonzero()] = -np.inf
        columns, values = find_top_columns(block if candidates is None else block[:, candidates], topn)
        ranks = slice(columns.shape[1])
        rows[queries, ranks] = np.where(
            values > -np.inf, columns if candidates is None else candidates[columns], -1
        )
        scores[queries, ranks] = np.where(values > -np.inf, values, np.nan)

    if candidates is None or len(candidates):
        list(
            map_with_prefetch(rank_block, range(0, len(known_queries), block_length), count_reader_threads())
        )
    return rows, scores


def _create_score_function(model: Model, layer: OutputLayer, used_items: np.ndarray) -> ScoreFunction:
    word_count = len(layer.lexicon)
    predict = _create_predictor(model, layer)
    block_length = _BLOCK_VALUES // word_count + 1

    def split_items(item_rows: np.ndarray) -> list[np.ndarray]:
        return np.split(item_rows, range(block_length, len(item_rows), block_length))

    cache = None
    if len(used_items) * word_count <= _CACHED_VALUES:
        cache = np.concatenate([predict(part) for part in split_items(used_items)])

    def score(items: sparse.csr_array) -> np.ndarray:
        weights = sparse.diags_array(1 / items.sum(axis=1)) @ items
        if cache is not None:
            return weights[:, used_items] @ cache
        return reduce(
            np.add, (weights[:, part] @ predict(part) for part in split_items(np.unique(items.indices)))
        )

    return score


def _create_predictor(model: Model, layer: OutputLayer) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from item rows to each other item's probability, `[items, words]`."""
    inputs = model.tables["inputs"]
    # Training predicts the items that subsampling keeps, so undo that.
    keep_probabilities = compute_keep_probabilities(layer.counts, model.settings.get("subsample") or 0)
    offsets = _SHARPNESS * (layer.offsets - np.log(keep_probabilities, dtype=np.float32))[None]
    # With negative sampling, the logits of (i, j) and of (j, i) estimate the same association, up to a term
    # for each item. Their mean has less noise.
    is_symmetric = get_objective_spec(model.settings).is_relative_to_noise and not model.context_words

    def predict(item_rows: np.ndarray) -> np.ndarray:
        logits = layer.compute_scores(inputs[item_rows])
        if is_symmetric:
            logits += layer.outputs[item_rows] @ inputs.T
        logits *= _SHARPNESS / 2 if is_symmetric else _SHARPNESS
        logits += offsets
        if not model.context_words:
            logits[np.arange(len(item_rows)), item_rows] = -np.inf
        return apply_softmax(logits)

    return predict
