"""`Model.recommend`, `evaluate_ranking` and their commands."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import jaxvec
from jaxvec.model import recommendation


@pytest.mark.parametrize("objective", ["negative", "hierarchical", "softmax"])
@pytest.mark.parametrize("method", [jaxvec.SkipGram, jaxvec.CBOW])
def test_recommend_finds_the_other_items_of_a_topic(method, objective, topics):
    model = jaxvec.train(topics, method(dim=8, objective=objective), quiet=True)
    rows, scores = model.recommend(["a1", ["b1", "b2", "unknown"]], 15)
    first, second = ({model.words[row] for row in query_rows} for query_rows in rows)
    assert first < {f"a{index}" for index in range(17)} - {"a1"}
    assert second == {f"b{index}" for index in range(17)} - {"b1", "b2"}
    assert np.all(np.diff(scores) <= 0)


@pytest.mark.parametrize(
    "limits", [{}, {"_BLOCK_VALUES": 40, "_CACHED_VALUES": 0}], ids=["cached", "in blocks"]
)
def test_recommend_averages_the_items_probabilities(limits, model, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setattr(recommendation, name, value)
    counts = np.arange(1, 35) ** 2
    model = replace(model, counts=counts, settings=model.settings | {"subsample": 0.01})
    products = model.tables["inputs"] @ model.tables["outputs"].T
    ratios = 0.01 * counts.sum() / counts
    logits = (products + products.T) / 2 + np.log(counts**0.75 / np.minimum(np.sqrt(ratios) + ratios, 1))
    probabilities = softmax(np.where(np.eye(34), -np.inf, 1.25 * logits), axis=1)
    baskets = [[0, 5, 20, 33], [7], [1, 2, 2]]
    rows, scores = model.recommend([[model.words[row] for row in basket] for basket in baskets], 5)
    for basket, basket_rows, basket_scores in zip(baskets, rows, scores, strict=True):
        expected = probabilities[np.unique(basket)].mean(axis=0)
        expected[basket] = 0
        np.testing.assert_array_equal(basket_rows, np.argsort(-expected)[:5])
        np.testing.assert_allclose(basket_scores, expected[basket_rows], 1e-4)


def test_recommend_takes_candidates_and_exclusions_and_marks_unknown_queries(model):
    rows, scores = model.recommend(
        ["a1", "x", [], "a1"], 4, ["a1", "a2", "b2", "x"], [[], [], [], ["a2", "x"]]
    )
    a2, b2 = model.vectors.rows(["a2", "b2"])
    np.testing.assert_array_equal(rows, [[a2, b2, -1, -1], [-1] * 4, [-1] * 4, [b2, -1, -1, -1]])
    np.testing.assert_array_equal(np.isnan(scores), rows < 0)
    assert model.recommend([])[0].shape == (0, 10)
    assert (model.recommend(["a1"], among=[])[0] == -1).all()
    assert (model.recommend(["a1"], 40)[0] >= 0).sum() == 33
    with pytest.raises(jaxvec.InputError, match=r"as in \[item\]"):
        model.recommend("a1")


def test_recommend_takes_integer_ids_and_arrays(model):
    model = replace(model, words=[str(100 + row) for row in range(34)], tokenizer="ids")
    expected, _ = model.recommend([["101", "102"], ["103", "104"]])
    np.testing.assert_array_equal(model.recommend(np.array([[101, 102], [103, 104]]))[0], expected)
    np.testing.assert_array_equal(model.recommend(np.array([101]))[0], model.recommend([[101]])[0])


def test_evaluate_ranking_counts_hits_ranks_and_coverage(model):
    ranked = [model.words[row] for row in model.recommend(["a1"], 33)[0][0]]
    sessions = [["a1", "a1", ranked[rank]] for rank in (0, 3, 20)] + [["a1", "unknown"], ["a1", "a1"]]
    ranking = jaxvec.evaluate_ranking(model, sessions, 5)
    assert (ranking.sessions, ranking.unknown, list(ranking.baselines)) == (4, 1, ["popularity"])
    assert (ranking.hit_rate, ranking.mrr, ranking.coverage) == pytest.approx(
        (2 / 4, (1 + 1 / 4) / 4, 5 / 34)
    )
    assert ranking.interval[0] < 0.5 < ranking.interval[1]


@pytest.mark.parametrize("options", [{}, {"target": "hidden"}, {"context": 1}], ids=str)
def test_model_and_item_knn_beat_popularity(options, model, topics, draw_topics):
    ranking = jaxvec.evaluate_ranking(model, draw_topics(300), training=topics, **options)
    assert min(ranking.hit_rate, ranking.baselines["item-knn"].hit_rate) > 0.8
    assert ranking.baselines["popularity"].hit_rate < 0.6


def test_commands_recommend_and_evaluate_on_a_log(model, model_file, topics, run, tmp_path):
    events = [(f"user{index}", item, index) for index, line in enumerate(topics) for item in line]
    pd.DataFrame(events, columns=["user", "item", "time"]).to_csv(log := tmp_path / "log.csv", index=False)
    flags = "--item-column", "item", "--session-column", "user", "--time-column", "time", "--since", 700
    training, test = jaxvec.Sessions(log, "item", "user", "time").split(700)
    expected = jaxvec.evaluate_ranking(model, test, training=training)
    actual = json.loads(run("evaluate-ranking", model_file, log, "--training", log, *flags, "--json")[1])
    assert (actual["sessions"], actual["mrr"]) == (100, expected.mrr)
    assert actual["baselines"]["item-knn"]["mrr"] == expected.baselines["item-knn"].mrr
    assert "popularity" in run("evaluate-ranking", model_file, log, *flags)[1]

    assert (
        run("recommend", model_file, "--queries", log, *flags, "--top", 2, "-o", tmp_path / "out.csv")[0] == 0
    )
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["query"][:3].tolist() == ["user700", "user700", "user701"]
    assert table["item"].tolist() == [model.words[row] for row in model.recommend(test, 2)[0].ravel()]
    results = json.loads(run("recommend", model_file, "a1", "a2", "--exclude", "a3", "--json")[1])
    rows, _ = model.recommend([["a1", "a2"]], exclude=[["a3"]])
    assert [result["item"] for result in results] == [model.words[row] for row in rows[0]]
    assert "is not among" in run("recommend", model_file, "unknown")[2]
