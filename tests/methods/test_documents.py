"""Doc2Vec, pooled vectors, search and the scikit-learn step."""

import json
import pickle
from functools import partial

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import jaxvec
from jaxvec import Classifier, Doc2Vec, InputError, JaxvecWarning
from jaxvec.sklearn import TextVectorizer
from jaxvec.vectors.similarity import normalize_rows

train = partial(jaxvec.train, quiet=True)


def compute_neighbor_topic_accuracy(rows):
    """Return the fraction of each row's 5 nearest neighbors with the same topic (row index parity)."""
    neighbor_indices = np.argsort(-normalize_rows(rows) @ normalize_rows(rows).T, axis=1)[:, 1:6]
    return np.mean(neighbor_indices % 2 == np.arange(len(rows))[:, None] % 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"workers": 2},
        {"objective": "softmax"},
        {"train_words": True, "objective": "hierarchical"},
        {"architecture": "dm"},
    ],
)
def test_doc2vec_learns_topics_and_infers_texts_independently(settings, topics, separation, tmp_path):
    train(topics, Doc2Vec(dim=8, **settings), output=tmp_path / "model")
    model = jaxvec.load_model(tmp_path / "model")
    # The random baseline is 0.5. In dm the context predicts the topic, so document vectors learn less.
    min_accuracy = 0.75 if "architecture" in settings else 0.95
    assert compute_neighbor_topic_accuracy(model.documents[range(800)]) > min_accuracy
    assert separation(model.vectors) > 0.9
    batch_embeddings = model.embed([*topics[:600], topics[0] * 400])
    assert compute_neighbor_topic_accuracy(batch_embeddings[:600]) > min_accuracy
    assert_allclose(model.embed([" ".join(topics[577]), topics[3]]), batch_embeddings[[577, 3]], atol=1e-5)


def test_doc2vec_supports_shared_tags_and_reports_empty_texts(topics, run, tmp_path):
    frame = pandas.DataFrame(
        {"who": [f"{'ab'[n % 2]}{n % 6}" for n in range(800)], "said": map(" ".join, topics)}
    )
    frame.loc[800] = "silent", ""
    frame.to_csv(tmp_path / "table.csv")
    assert (
        run("train", "doc2vec", tmp_path / "table.csv", "--tag-column=who", "-o", tmp_path / "model")[0] == 0
    )
    model = jaxvec.load_model(tmp_path / "model")
    assert model.documents.words == ["a0", "b1", "a2", "b3", "a4", "b5", "silent"]
    assert {tag for tag, _ in model.documents.most_similar("a0", topn=2)} == {"a2", "a4"}
    assert not model.documents["silent"].any()
    assert_array_equal(
        train([*topics, []], Doc2Vec(), tags=frame["who"]).tables["documents"], model.documents.matrix
    )
    with pytest.warns(JaxvecWarning, match="2 of the 3 texts"):
        assert model.embed(["", "a1 a2", "unknown"]).any(axis=1).tolist() == [False, True, False]
    for method, tags, message in [(Doc2Vec(), ["x"], "800 lines"), (jaxvec.CBOW(), "who", "no use for tags")]:
        with pytest.raises(InputError, match=message):
            train(topics, method, tags=tags)


def test_embed_pools_texts_independently(model, topics):
    for embedder in model, model.vectors:
        rows = embedder.embed(topics[:99])
        assert compute_neighbor_topic_accuracy(rows) > 0.99
        assert_allclose(embedder.embed([" ".join(topics[7])])[0], rows[7], atol=1e-6)
        with pytest.warns(JaxvecWarning, match="index 1"):
            assert not embedder.embed(["a1", "unknown"])[1].any()


@pytest.mark.filterwarnings("ignore:Call to deprecated")
def test_wmdistance_matches_gensim(model, topics):
    KeyedVectors = pytest.importorskip("gensim.models").KeyedVectors
    gensim_vectors = KeyedVectors(8)
    gensim_vectors.add_vectors(model.words, model.vectors.matrix.copy())
    for other_text in topics[1:4]:
        expected = gensim_vectors.wmdistance(topics[0], [*other_text, "unknown"])
        assert model.vectors.wmdistance(topics[0], [*other_text, "unknown"]) == pytest.approx(
            expected, abs=1e-5
        )
    assert model.vectors.wmdistance("a1", "unknown") == np.inf


def test_search_index_returns_ids_and_round_trips(model, model_file, run, tmp_path, topics):
    texts = ["a1 a2 a3", "", "b1 b2", "nothing known", "a4 a5 b7"]
    (tmp_path / "texts").write_text("\n".join(texts))
    with pytest.warns(JaxvecWarning, match="2 of the 5"):
        index = jaxvec.index_texts(model, pandas.DataFrame({"key": list("vwxyz"), "text": texts}), tags="key")
    assert [hit.id for hit in index.search("a1 a3")] == ["v", "z", "x"]
    assert index.search("b2 b1", topn=1, rerank=3)[0][::3] == ("x", pytest.approx(0, abs=1e-6))
    with pytest.raises(InputError, match="no word of the query"):
        index.search("unknown")
    first_output = run(
        "search", model_file, tmp_path / "texts", "b1", "--json", "--save", tmp_path / "index"
    )[1]
    assert {"id": 2, "text": "b1 b2"}.items() <= json.loads(first_output)[0].items()
    assert run("search", model_file, tmp_path / "index", "b1", "--json")[1] == first_output
    assert (
        "not a search index"
        in run("search", model_file, tmp_path / "index", "b1", "--save", tmp_path / "texts")[2]
    )
    with pytest.raises(InputError, match="another model"):
        jaxvec.load_index(train(topics, jaxvec.PPMI(dim=8)), tmp_path / "index")


def test_vectorizer_supports_grid_search_and_pickling(topics, model_file):
    texts, labels = list(map(" ".join, topics[:200])), np.arange(200) % 2
    grid = [
        {"textvectorizer__method": [jaxvec.PPMI(dim=4), Classifier(dim=4)]},
        {"textvectorizer__vectors": [model_file]},
    ]
    search = GridSearchCV(
        make_pipeline(TextVectorizer(), LogisticRegression()), grid, cv=2, error_score="raise"
    )
    assert search.fit(texts, labels).cv_results_["mean_test_score"].min() > 0.95
    assert pickle.loads(pickle.dumps(search)).predict(["a1 a2", "b1 b2"]).tolist() == [0, 1]
    assert len(search.best_estimator_[0].get_feature_names_out()) == 4


def test_doc2vec_inference_matches_training_after_frozen_warm_start(model, topics):
    trained = train(topics, Doc2Vec(), start=model, freeze=model.words)
    assert_array_equal(trained.vectors.matrix, model.vectors.matrix)
    assert (
        np.vecdot(normalize_rows(trained.embed(topics)), normalize_rows(trained.documents.matrix)).mean()
        > 0.8
    )


def test_load_index_rejects_pooling_embedder_for_inferred_vectors(topics, tmp_path):
    model = jaxvec.train(topics, Doc2Vec(dim=4, epochs=1), quiet=True)
    jaxvec.index_texts(model, topics[:3]).save(tmp_path / "index")
    assert jaxvec.load_index(model, tmp_path / "index").ids == [0, 1, 2]
    with pytest.raises(InputError, match="another model"):
        jaxvec.load_index(model.vectors, tmp_path / "index")


@pytest.mark.slow
def test_inferred_vectors_of_long_documents_find_the_trained_ones():
    words = [word for line in jaxvec.docstring_paragraphs() for word in line]
    documents = np.array(words[: len(words) // 800 * 800], object).reshape(-1, 2, 400)
    model = jaxvec.train(documents[:, 0].tolist(), jaxvec.Doc2Vec(subsample=1e-3), quiet=True)
    inferred = model.embed(documents[:, 1].tolist())
    unit_vectors = inferred / np.linalg.norm(inferred, axis=1, keepdims=True)
    assert np.linalg.norm(unit_vectors.mean(axis=0)) < 0.3
    nearest, _ = model.documents.neighbors(inferred, 1)
    assert np.mean(np.abs(nearest[:, 0] - np.arange(len(documents))) <= 1) > 0.5
