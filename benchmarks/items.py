"""Recommend items with the default skip-gram model, beside popularity, item-kNN and EASE.

Each function yields a table's columns, and then its rows.
"""

from itertools import cycle, islice
from unittest.mock import patch

import numpy as np
from harness import time_call
from scipy import sparse

import jaxvec
from jaxvec.evaluation import ranking
from jaxvec.model.recommendation import index_baskets

EASE_PENALTY = 500
MAX_EASE_ITEMS = 5000  # EASE inverts a dense matrix with a row and a column for each item.
BASKET_COUNT = 10_000


def split_retail_log(context):
    log = jaxvec.Sessions(
        context.data / "items/online-retail.csv.xz", "StockCode", "InvoiceNo", "InvoiceDate"
    )
    return [list(sessions) for sessions in log.split("2011-11-15")]


def split_lines(path):
    """Hold out a random fifth of the sessions of a file that has one on each line."""
    sessions = [line.split() for line in path.read_text("utf-8").splitlines()]
    shuffled = [sessions[index] for index in np.random.default_rng(0).permutation(len(sessions))]
    return shuffled[len(sessions) // 5 :], shuffled[: len(sessions) // 5]


def fit_ease(baskets):
    """Return the weights of EASE (Steck 2019), a ridge regression of each item on all the others."""
    inverse = np.linalg.inv((baskets.T @ baskets).toarray() + EASE_PENALTY * np.eye(baskets.shape[1]))
    return sparse.csr_array(-inverse / np.diag(inverse), dtype=np.float32)


def items(context):
    yield {"Log": "", "Target": "", "Sessions": ",d"} | dict.fromkeys(
        ["Popularity", "Item-kNN", "EASE", "jaxvec"], ".3f"
    )
    logs = {"Online Retail": None} | {path.stem: path for path in context.logs}
    for name in filter(context.is_selected, logs):
        training, test = split_lines(logs[name]) if logs[name] else split_retail_log(context)
        model = jaxvec.train(training, quiet=True)
        for label, options in {name: {"target": "hidden"}, "": {"target": "next", "context": 1}}.items():
            result = jaxvec.evaluate_ranking(model, test, training=training, **options)
            ease_hit_rate = None
            if len(model.words) <= MAX_EASE_ITEMS:
                with patch.object(ranking, "fit_item_knn", fit_ease):
                    ease_result = jaxvec.evaluate_ranking(model, test, training=training, **options)
                ease_hit_rate = ease_result.baselines["item-knn"].hit_rate
            baselines = (baseline.hit_rate for baseline in result.baselines.values())
            yield label, options["target"], result.sessions, *baselines, ease_hit_rate, result.hit_rate


def recommending(context):
    """Time the top ten for `BASKET_COUNT` baskets of Online Retail, from lists of items to rows."""
    yield {"Baskets": ",d", "jaxvec, s": ".2f", "Item-kNN in SciPy, s": ".2f", "Ratio": ".1f"}
    training, test = split_retail_log(context)
    model = jaxvec.train(training, quiet=True)
    baskets = list(islice(cycle(test), BASKET_COUNT))
    similarities = ranking.fit_item_knn(index_baskets(model.vectors, training))

    def recommend_by_item_knn():
        queries = index_baskets(model.vectors, baskets)
        scores = (queries @ similarities).toarray()
        scores[queries.nonzero()] = -np.inf
        return np.argpartition(scores, -10, axis=1)[:, -10:]

    seconds = [
        (time_call(model.recommend, baskets)[1], time_call(recommend_by_item_knn)[1]) for _ in range(5)
    ]
    jaxvec_seconds, peer_seconds = np.median(seconds, axis=0)
    yield BASKET_COUNT, jaxvec_seconds, peer_seconds, peer_seconds / jaxvec_seconds
