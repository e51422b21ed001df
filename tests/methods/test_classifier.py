"""The text classifier, and loading of fastText classifiers."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxvec
from jaxvec import Classifier, InputError, JaxvecWarning

DATA_DIRECTORY = Path(__file__).parents[1] / "data"

train = partial(jaxvec.train, quiet=True)


def write_labelled_file(path, texts, labels):
    prefixes = ("".join(f"__label__{name} " for name in text_labels.split()) for text_labels in labels)
    path.write_text(
        "".join(f"{prefix}{text}\n" for prefix, text in zip(prefixes, texts, strict=True)), "utf-8"
    )
    return path


def test_classifier_requires_word_ngrams_to_learn_word_order():
    pairs = np.random.default_rng(0).permuted(np.tile(np.arange(6), (600, 1)), axis=1)[:, :2]
    texts, labels = [f"w{a} w{b}" for a, b in pairs], np.where(pairs[:, 0] < pairs[:, 1], "up", "down")
    unigrams, bigrams = (train(texts, Classifier(dim=8, word_ngrams=n), tags=labels) for n in (1, 2))
    assert np.mean(unigrams.classify(texts) == labels) < 0.7
    assert bigrams.classify(texts) == labels.tolist()
    assert_allclose(bigrams.probabilities(texts).sum(axis=1), 1, rtol=1e-5)


def test_classifier_commands_train_label_and_test(topics, run, tmp_path):
    rows = sorted((f"{'ab'[n % 2]},{' '.join(line)}\n" for n, line in enumerate(topics)))  # Sorted by label.
    (table := tmp_path / "table.csv").write_text("kind,said\n" + "".join(rows) + "a,\n")
    assert (
        run("train", "classifier", table, "-o", tmp_path / "model", "--ngrams", 2, 3, "--workers=2")[0] == 0
    )
    test_path = write_labelled_file(
        tmp_path / "test", ["a1 a2", "b99 b1", "a3", "b4"], ["a", "b", "b", "new"]
    )
    status, output, warning = run("test", tmp_path / "model", test_path, "--json")
    assert (status, json.loads(output)["accuracy"]) == (0, 0.5)
    assert json.loads(output)["labels"]["b"] == {"precision": 0.5, "recall": 0.5, "texts": 2}
    assert "'new'" in warning
    predictions = json.loads(run("label", tmp_path / "model", test_path, "--json")[1])
    assert [row["label"] for row in predictions if row["probability"] > 0.6] == list("abab")


def test_classifier_supports_multiple_labels_per_text(topics, tmp_path):
    texts = [" ".join(line + topics[n + 1] * (n % 3 == 0)) for n, line in enumerate(topics[:-1])]
    labels = ["a b" if n % 3 == 0 else "ab"[n % 2] for n in range(len(texts))]
    model = train(path := write_labelled_file(tmp_path / "texts", texts, labels), Classifier(dim=8))
    assert model.settings["loss"] == "one-vs-all"
    assert all(min(scores[:2]) > 0.95 for scores in jaxvec.score_labels(model, path).labels.values())


def test_classifier_generalizes_to_unseen_words_with_pretrained_vectors(model):
    texts, labels = ["a1 a2", "b1 b2"] * 20, ["a", "b"] * 20
    trained = train(texts, Classifier(word_ngrams=1), tags=labels, start=model, freeze=model.words)
    assert trained.classify(["a7 a9", "b7 b9"]) == ["a", "b"]
    assert_array_equal(trained.vectors.matrix, model.vectors.matrix)
    with pytest.warns(JaxvecWarning, match="no known word"):
        assert_allclose(trained.probabilities([""]), 0.5, atol=0.4)


def test_classifier_rejects_missing_or_insufficient_labels(model):
    for tags, message in [(["x", "x"], "at least two"), (None, "`tags`"), (["x", None], "label is empty")]:
        with pytest.raises(InputError, match=message):
            train(["a b", "c d"], Classifier(), tags=tags)
    with pytest.raises(InputError, match="only a classifier"):
        model.classify(["a1"])


@pytest.mark.parametrize("loss", ["softmax", "ova", "hs"])
def test_loaded_fasttext_classifier_matches_reference_probabilities(loss):
    """fastText 0.9.2 trained these models on synthetic text, and computed the expected probabilities."""
    directory = DATA_DIRECTORY / "fasttext"
    model = jaxvec.load_model(directory / f"{loss}.bin")
    for text, expected in json.loads((directory / "predictions.json").read_text("utf-8"))[loss].items():
        probabilities = dict(zip(model.tags, model.probabilities([text])[0], strict=True))
        # fastText reads its sigmoid from a coarse lookup table, and adds 1e-5 to each probability.
        assert probabilities == pytest.approx(expected, abs=1e-2 if loss == "ova" else 1e-4)


def test_search_command_matches_python_api_with_fasttext_classifier(run, tmp_path):
    directory = DATA_DIRECTORY / "fasttext"
    texts = [
        text for text in json.loads((directory / "predictions.json").read_text("utf-8"))["softmax"] if text
    ]
    (corpus := tmp_path / "texts.txt").write_text("\n".join(texts), "utf-8")
    hits = jaxvec.index_texts(jaxvec.load_model(directory / "softmax.bin"), corpus).search(texts[0])
    printed = json.loads(run("search", directory / "softmax.bin", corpus, texts[0], "--json")[1])
    assert [hit["cosine"] for hit in printed] == pytest.approx([hit.cosine for hit in hits])
