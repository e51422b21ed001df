"""Label parsing, and its consistency across classifier training, prediction and scoring."""

import json
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils import get_tags

import jaxvec
from jaxvec import PPMI, Classifier, InputError, JaxvecWarning, Texts
from jaxvec.evaluation.labelled_files import read_labelled_texts
from jaxvec.sklearn import TextVectorizer

train = partial(jaxvec.train, quiet=True)
TEXTS = ["good film", "bad film"] * 30


def read_labels(source, separator=None):
    texts, tags, tag_indices = read_labelled_texts(source, "utf-8", None, None, separator, print)
    return texts, [tags[index] for index in tag_indices]


def format_cells(cells):
    return "text,label\n" + "".join(f'a film,"{cell}"\n' for cell in cells)


@pytest.fixture(scope="module")
def toxic_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("toxic") / "table.csv"
    pandas.DataFrame({"text": "x y", "body": TEXTS, "toxic": [0, 1] * 30, "label": [1, 0] * 30}).to_csv(path)
    return path


@pytest.fixture(scope="module")
def toxic_model(toxic_table):
    path = toxic_table.with_name("model")
    train(Texts(toxic_table, text="body"), Classifier(dim=4), tags="toxic", output=path)
    return path


@pytest.mark.parametrize("header", ["review;rating\n", ""])
def test_label_reader_preserves_decimal_commas(header, write):
    path = write(header + "A fine film;4,5\nThe plot was dull;1,5\nSo very good;4,5\n")
    assert read_labels(path)[1] == [("4,5",), ("1,5",), ("4,5",)]


def test_label_column_is_inferred_from_all_rows(write, run, tmp_path):
    rows = [f"a film,{index // 1000},{'ab'[index % 2]}\n" for index in range(2000)]
    with pytest.raises(InputError, match=r"'text', 'polarity', 'source'.*--tag-column"):
        train(write("text,polarity,source\n" + "".join(rows)), Classifier())
    rows = [f"{index},a film,{index // 1000},web\n" for index in range(2000)]
    path = write("id,text,polarity,source\n" + "".join(rows))
    _, _, stderr = run("train", "classifier", path, "-o", tmp_path / "model", "--dim=4", "--epochs=1")
    assert "the text in column 'text', the labels in column 'polarity'" in stderr


def test_classifier_stores_column_names(toxic_table, toxic_model, run, write):
    _, output, stderr = run("test", toxic_model, toxic_table, "--json")
    assert (json.loads(output)["accuracy"], "labels in column 'toxic'" in stderr) == (1, True)
    assert (
        json.loads(run("test", toxic_model, toxic_table, "--json", "--label-column=label")[1])["accuracy"]
        == 0
    )
    assert jaxvec.load_model(toxic_model).classify(pandas.read_csv(toxic_table)) == ["0", "1"] * 30
    for header in "body,label,n", "body,id":
        assert (
            "lacks the column 'toxic'"
            in run("test", toxic_model, write(f"{header}\na b{',0' * header.count(',')}\n"))[2]
        )
    assert "rows lack" in run("label", toxic_model, write('{"body":"good film"}\n{"text":"bad film"}\n'))[2]


def test_classifier_has_no_per_word_output_vectors(toxic_model):
    with pytest.raises(InputError, match=r"\(classifier\) has no output vector"):
        jaxvec.load(toxic_model, table="outputs")


def test_label_command_reports_row_indices(toxic_model, write, run):
    for content in 'text\ngood film\n""\nbad film\n', "text,n\ngood film,1\n,\nbad film,2\n,\n":
        results = json.loads(run("label", toxic_model, write(content, "texts.csv"), "--json")[1])
        assert [(row["id"], row["label"]) for row in results if row["probability"] > 0.6] == [
            (0, "0"),
            (2, "1"),
        ]
        assert len(results) == 3


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["3", "8", "3,8"], ",", ("3", "8")),
        (["Horror", "Comedy|Drama"], "|", ("Comedy", "Drama")),
        (["a", "b", "a; b"], ";", ("a", "b")),
        (["a", "b", "a b"], " ", ("a", "b")),
    ],
)
def test_multi_label_cell_requires_separator(cells, separator, expected, write):
    path = write(format_cells(cells))
    with pytest.raises(InputError, match=f"--label-separator '\\{separator}'"):
        read_labels(path)
    assert read_labels(path, separator)[1][-1] == expected
    assert read_labels(path, "")[1][-1] == (cells[-1],)


@pytest.mark.parametrize(
    "cell", ["['a', 'b']", "['b' 'a']", '[""a"",""b""]', "('a', 'b')", "__label__a __label__b"]
)
def test_label_reader_parses_list_literals(cell, write):
    assert read_labels(write(format_cells(["['a']", cell])))[1] == [("a",), ("a", "b")]


@pytest.mark.parametrize(
    "cells",
    [
        ["4", "3,5", "4,5", "5"],
        ["(0, 5]", "[5, 9]"],
        ["Yes", "Yes, sometimes"],
        ["good", "very good"],
        ["Salem, OR", "Austin, TX"],
        ["[removed]", "None"],
    ],
)
def test_label_reader_does_not_split_single_labels(cells, write):
    assert read_labels(write(format_cells(cells)))[1] == [(cell,) for cell in cells]


def test_classifier_stores_label_separator(write, run, tmp_path):
    path = write("text,genres\n" + "funny story,Comedy\nsad story,Drama\nfunny sad story,Comedy|Drama\n" * 20)
    assert (
        run("train", "classifier", path, "-o", tmp_path / "model", "--label-separator=|", "--dim=4")[0] == 0
    )
    report = jaxvec.score_labels(jaxvec.load_model(tmp_path / "model"), path, quiet=True)
    assert report.labels == {"Comedy": (1, 1, 40), "Drama": (1, 1, 40)}


def test_label_reader_parses_sst_format(write):
    assert read_labels(write("1 a fine , fine film\n0 dull , 2 hours\n")) == (
        ["a fine , fine film", "dull , 2 hours"],
        [("1",), ("0",)],
    )


@pytest.mark.parametrize(
    "content",
    [
        "label,text\n__label__a,good film\n__label__b,bad film\n",
        "__label__a\t__label__a\tgood film\n__label__b bad film\n",
        "text\tlabel\n1\tgood film\ta\n2\tbad film\tb\n",
        "Tweet Text,Airline Sentiment\ngood film,a\nbad film,b\ngood film,a\n",
        '{"text":"good film","label":"a","ID":1,"id":2,"":0}\n{"text":["bad","film"],"label":["b"]}\n',
    ],
    ids=["prefix in CSV", "tabs in fastText", "R", "names with spaces", "irregular JSON"],
)
def test_label_reader_returns_texts_and_labels(content, write):
    texts, labels = read_labels(write(content))
    assert (texts[:2], labels[:2]) == (["good film", "bad film"], [("a",), ("b",)])


def test_classifier_does_not_treat_single_word_texts_as_paths():
    assert train(["good", "bad"] * 9, Classifier(dim=4), tags=[True, False] * 9).classify(["bad"]) == [False]


def test_label_reader_rejects_missing_numeric_label(write):
    with pytest.raises(InputError, match="line 4: the label is NA"):
        read_labels(write(format_cells([0, 1, "NA"])))


def test_classifier_preserves_integer_label_type_and_order(write, tmp_path):
    labels = np.arange(240) % 12
    texts = [f"word{label} film" for label in labels]
    train(texts, Classifier(dim=8), tags=labels, output=tmp_path / "model")
    model = jaxvec.load_model(tmp_path / "model")
    assert model.tags == model.classify(texts[:12]) == list(range(12))
    assert model.probabilities(texts).argmax(axis=1).tolist() == labels.tolist()
    path = write("text,label\nword10 film,10\nword2 film,2.0\n")
    assert jaxvec.score_labels(model, path, quiet=True).accuracy == 1


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({0: "good", 1: "bad"}, "not a dict"),
        ({"good", "bad"}, "not a set"),
        (np.eye(2, dtype=int), "one-hot"),
    ],
)
def test_classifier_rejects_tags_that_are_not_one_per_text(tags, message):
    with pytest.raises(InputError, match=message):
        train(TEXTS[:2], Classifier(), tags=tags)


def test_classifier_returns_label_frequencies_for_unknown_words():
    texts = ["a long text of many ordinary words"] * 900 + ["short"] * 100
    model = train(texts, Classifier(dim=4, epochs=1, buckets=7), tags=["common"] * 900 + ["rare"] * 100)
    with pytest.warns(JaxvecWarning, match="own frequencies"):
        assert_allclose(model.probabilities(["zzz yyy", ""]), [[0.9, 0.1]] * 2)


def test_label_command_does_not_allocate_text_by_label_matrix(toxic_model, write, run, tmp_path):
    model = jaxvec.load_model(toxic_model)
    outputs = np.random.default_rng(0).normal(size=(2000, 4)).astype(np.float32)
    tables = model.tables | {"outputs": outputs, "label_frequencies": np.ones(2000, np.float32)}
    replace(model, tags=list(range(2000)), tables=tables).save(tmp_path / "model")
    path = write("good film\n" * 12_000)
    tracemalloc.start()
    status, output, _ = run("label", tmp_path / "model", path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (status, output.count("\n"), peak_bytes < 4 * 2000 * 12_000 / 2) == (0, 12_001, True)


@pytest.fixture(scope="module")
def fasttext_files(tmp_path_factory):
    fasttext = pytest.importorskip("fasttext")
    directory = tmp_path_factory.mktemp("fasttext")
    lines = [
        "a line with no label",
        "__label__food,__label__fruit red apple",
        "__label__a, café au\u00a0lait __label__b",
        "__label__b\tcafe\u0301 au lait",
    ]
    (directory / "train.txt").write_text("\n".join(lines * 50) + "\n", "utf-8")
    options = {"dim": 8, "lr": 1, "epoch": 20, "wordNgrams": 2, "minn": 2, "maxn": 3, "bucket": 500}
    # With fewer than 10 threads, fastText 0.9.3 leaves part of its input table uninitialized.
    expected = fasttext.train_supervised(str(directory / "train.txt"), thread=10, verbose=0, **options)
    expected.save_model(str(directory / "model.bin"))
    return directory, expected


def test_label_reader_matches_fasttext(fasttext_files):
    directory, expected = fasttext_files
    with pytest.warns(JaxvecWarning, match="skipped 50 lines that have no label"):
        texts, labels = read_labels(directory / "train.txt")
    assert {f"__label__{label}" for tag in labels for label in tag} == set(expected.labels)
    assert (len(texts), "__label__" in "".join(texts)) == (150, False)


@pytest.mark.parametrize(
    "text",
    ["au\u00a0lait", "cafe\u0301", "café", "\ufeffred\u3000apple", "__label__b red", "red </s> lait", "a\0b"],
)
def test_loaded_classifier_matches_fasttext_tokenization(text, fasttext_files):
    directory, expected = fasttext_files
    model = jaxvec.load_model(directory / "model.bin")
    probabilities = {label: value for value, label in expected.f.predict(f"{text}\n", -1, 0, "strict")}
    assert_allclose(
        model.probabilities([text])[0], [probabilities[f"__label__{t}"] for t in model.tags], atol=1e-4
    )


@pytest.mark.parametrize(
    "texts", [["a1 a2", np.nan], pandas.Series(["a1 a2", None]), np.array([["a1 a2"]]), "a1 a2"]
)
def test_vectorizer_rejects_same_inputs_as_scikit_learn(texts, model):
    with pytest.raises((ValueError, AttributeError)):
        CountVectorizer().fit_transform(texts)
    with pytest.raises(ValueError, match=r"text"):
        TextVectorizer(vectors=model).fit_transform(texts)


def test_vectorizer_accepts_same_inputs_as_scikit_learn(topics):
    texts, vectorizer = list(map(" ".join, topics[:99])), TextVectorizer(PPMI(dim=2))
    expected = vectorizer.fit_transform(texts)
    for make_input in partial(iter, texts), partial(map, str.encode, texts):
        assert CountVectorizer().fit_transform(make_input()).shape[0] == len(texts)
        assert_allclose(vectorizer.fit_transform(make_input()), expected)
    assert get_tags(vectorizer).input_tags == get_tags(CountVectorizer()).input_tags


def test_vectorizer_exposes_method_settings():
    original = TextVectorizer(PPMI(dim=2, window=3))
    changed = clone(original).set_params(method__dim=4)
    assert (changed.method, changed.get_params()["method__dim"], original.method.dim) == (
        PPMI(dim=4, window=3),
        4,
        2,
    )
    with pytest.raises(ValueError, match="no setting 'dims'"):
        changed.set_params(method__dims=4)
