"""Score a model's recommendations on held-out sessions, beside popularity and item-kNN."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse

from jaxvec.core.display import format_html_table
from jaxvec.core.errors import InputError, check_count
from jaxvec.evaluation.bootstrap import Interval, compute_interval, format_interval
from jaxvec.model import Model
from jaxvec.model.recommendation import ScoreFunction, index_baskets, rank_items
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.runs import iterate_token_lists
from jaxvec.text.stream import Source, open_stream
from jaxvec.vectors.similarity import find_top_columns

Target = Literal["next", "hidden"]
RANKING_COLUMNS = "ranking", "hit rate", "95% interval", "MRR", "coverage"

# Item-kNN keeps this many neighbors of each item. With 100, it scored lower on three of five logs.
_NEIGHBOR_COUNT = 20
_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Ranking:
    """The quality of the top recommendations, with one target item in each held-out session.

    Attributes:
        hit_rate: The fraction of the sessions whose target is recommended.
        interval: The 95% bootstrap interval of `hit_rate`, over the sessions.
        mrr: The mean reciprocal rank of the target, which counts as 0 if it is not recommended.
        coverage: The fraction of the model's items that are recommended at least once.
        sessions: The number of sessions that were scored, which are those with two different items.
        unknown: How many of those have an unknown target, or no known item in the query. They count as
            misses.
        baselines: The same scores for `popularity`, and for `item-knn` if training sessions were given.
    """

    hit_rate: float
    interval: Interval
    mrr: float
    coverage: float
    sessions: int
    unknown: int
    baselines: dict[str, Ranking] = field(default_factory=dict)

    def rows(self) -> list[list[str]]:
        """Return the table of the model and the baselines, as strings."""
        return [
            [
                name,
                f"{row.hit_rate:.3f}",
                format_interval(row.interval),
                f"{row.mrr:.3f}",
                f"{row.coverage:.3f}",
            ]
            for name, row in ({"model": self} | self.baselines).items()
        ]

    def _repr_html_(self) -> str:
        return format_html_table(list(RANKING_COLUMNS), self.rows())


def evaluate_ranking(
    model: Model,
    sessions: Source,
    topn: int = 10,
    *,
    training: Source | None = None,
    target: Target = "next",
    context: int | None = None,
    encoding: str = "utf-8",
) -> Ranking:
    """Measure how often `model.recommend` finds an item that was removed from each held-out session.

    Only the first occurrence of an item in a session counts. A session's other items are never recommended.

    Args:
        model: A skip-gram, CBOW or GloVe model.
        sessions: The held-out sessions, as any corpus that `train` takes.
        topn: The number of items to recommend for each session.
        training: The sessions that trained the model. With them, item-kNN is scored too.
        target: `next` predicts each session's last item from those before it. `hidden` predicts a random item
            from all the others, which suits baskets.
        context: If given, a query has only so many items: the last ones for `next`, and random ones for
            `hidden`.
        encoding: The encoding of the sessions' files.

    Returns:
        A `Ranking` with the hit rate, the MRR and the coverage, and the same for each of its `baselines`.
    """
    if not isinstance(model, Model):
        raise InputError("evaluate_ranking needs a whole model, from train or load_model")
    if target not in get_args(Target):
        raise InputError(f"target must be 'next' or 'hidden', not {target!r}")
    check_count("context", 1 if context is None else context)
    rng = np.random.default_rng(0)
    distinct = [
        items
        for line in read_token_lists(model, sessions, encoding)
        if len(items := list(dict.fromkeys(line))) > 1
    ]
    if not distinct:
        raise InputError("no held-out session has two different items")
    if target == "hidden":
        distinct = [[items[index] for index in rng.permutation(len(items))] for items in distinct]
    histories = [items[:-1] for items in distinct]
    queries = [items[-context:] for items in histories] if context else histories
    model_rows, _ = model.recommend(queries, topn, exclude=histories if context else None)
    lexicon = Lexicon(model.context_words) if model.context_words else model.vectors
    target_rows = lexicon.rows(items[-1] for items in distinct)
    items, excluded = (index_baskets(lexicon, baskets) for baskets in (queries, histories))
    unknown_count = int(np.sum((target_rows < 0) | (np.diff(items.indptr) == 0)))
    if unknown_count == len(distinct):
        raise InputError(
            f"the model knows the items of none of the {len(distinct):,} sessions. Check the item column."
        )

    def score_rows(rows: np.ndarray) -> Ranking:
        matches = (rows == target_rows[:, None]) & (rows >= 0)
        hits = matches.any(axis=1)
        interval = compute_interval(lambda indices: hits[indices].mean(), len(hits))
        mrr = float(np.mean(matches @ (1 / np.arange(1, topn + 1))))
        coverage = len(np.unique(rows[rows >= 0])) / len(lexicon)
        return Ranking(float(hits.mean()), interval, mrr, coverage, len(hits), unknown_count)

    popularity = model.tables.get("context_counts", model.counts).astype(np.float32)
    baselines: dict[str, ScoreFunction] = {
        "popularity": lambda block: np.tile(popularity, (block.shape[0], 1))
    }
    if training is not None:
        similarities = fit_item_knn(index_baskets(lexicon, read_token_lists(model, training, encoding)))
        tie_breakers = 1e-9 * popularity[None] / popularity.max(initial=1)
        baselines["item-knn"] = lambda block: (block @ similarities).toarray() + tie_breakers
    scores = {
        name: score_rows(rank_items(score, items, excluded, topn)[0]) for name, score in baselines.items()
    }
    return replace(score_rows(model_rows), baselines=scores)


def fit_item_knn(baskets: sparse.csr_array) -> sparse.csr_array:
    """Return each item's similarities to its nearest neighbors, as a row that sums to 1 (Karypis 2001).

    The similarity is the cosine between two columns of `baskets`, `[baskets, items]`.
    """
    item_count = baskets.shape[1]
    columns = baskets @ sparse.diags_array(np.maximum(baskets.sum(axis=0), 1) ** -0.5)
    transposed = columns.T.tocsr()
    blocks = []
    for rows in np.array_split(np.arange(item_count), item_count**2 // _BLOCK_VALUES + 1):
        cosines = (transposed[rows] @ columns).toarray()
        cosines[np.arange(len(rows)), rows] = 0
        neighbors, values = find_top_columns(cosines, _NEIGHBOR_COUNT)
        values /= np.maximum(values.sum(axis=1, keepdims=True), 1e-30)
        offsets = np.arange(len(rows) + 1) * neighbors.shape[1]
        blocks.append(sparse.csr_array((values.ravel(), neighbors.ravel(), offsets), cosines.shape))
    return sparse.vstack(blocks, format="csr")


def read_token_lists(model: Model, sessions: Source, encoding: str) -> Iterable[list[Any]]:
    """Split each line of `sessions` as the corpus of `model` was split."""
    return iterate_token_lists(
        open_stream(sessions, model.tokenizer, encoding).join_phrases(model.phrases).runs
    )
