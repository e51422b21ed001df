import csv
import io
import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxvec
from jaxvec import InputError, embedding
from jaxvec.evaluation.labelled_files import get_single_labels, read_labelled_texts

TEXTS = ['a "good" one, yes', "bad; very", "fine", '"oh no', "so so", "no"]
LABELS = ["1", "0", "1", "0", "1", "0"]


def read_texts_and_labels(path, text_column=None, label_column=None):
    labelled = read_labelled_texts(path, "utf-8", text_column, label_column, None, print)
    return labelled.texts, get_single_labels(path, labelled)


def format_table(*columns, header=(), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([*header, *zip(*columns, strict=True)])
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "".join(f"{text}\t{label}\n" for text, label in zip(TEXTS, LABELS, strict=True)),
        format_table(LABELS, TEXTS),
        format_table(LABELS, TEXTS, delimiter="\t", quoting=csv.QUOTE_ALL),
        "".join(f"__label__{label} {text}\n" for text, label in zip(TEXTS, LABELS, strict=True)),
        format_table(TEXTS, LABELS, header=[["Text", "Label"]], delimiter=";"),
        "\ufeff"
        + format_table(range(6), TEXTS, LABELS, header=[["Reviews", "", ""], [], ["id", "body", "stars"]]),
    ],
)
def test_read_labelled_texts_accepts_common_formats(content, tmp_path):
    (tmp_path / "file").write_bytes(content.encode())
    assert read_texts_and_labels(tmp_path / "file") == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("just prose\nand more\n", "not a table"),
        (format_table(TEXTS, LABELS) + "a,b,1\n", "line 7"),
        (format_table(TEXTS, LABELS) + "unrated,\n", "line 7: the label is empty"),
        ("unrated,\n" + format_table(TEXTS, LABELS), "the label is empty|--label-column"),
        ('text,label\nx,a\n"open,a\nfoo,b\nsaid "x",b\n', "line 3.*quotation"),
        (format_table(["long " * 40_000, *TEXTS[1:]], LABELS), "5 texts each"),
        (format_table(TEXTS, LABELS, LABELS), "--label-column"),
        (format_table(TEXTS, LABELS), "5 texts each"),
    ],
    ids=range(8),
)
def test_classify_rejects_invalid_labelled_files(content, message, model, tmp_path):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InputError, match=message):
        jaxvec.classify(model.vectors, tmp_path / "file")


def test_classify_command_generalizes_to_unseen_words(run, model, model_file, tmp_path):
    (tmp_path / "file").write_text("".join(f"{word} unknown\t{word[0]}\n" for word in model.words))
    result = json.loads(run("classify", model_file, tmp_path / "file", "--json")[1])
    assert (result["score"], result["majority"], result["coverage"], result["texts"]) == (1, 0.5, 0.5, 34)
    assert result["bag_of_words"] <= 0.5
    assert "one-hot" in run("classify", model_file, tmp_path / "file", "--label-column", 2)[1]


def test_embedding_table_preserves_word_order(model):
    words = ["b3", "new", "a1", "newer"]
    matrix, in_vocabulary = jaxvec.embedding_table(model.vectors, words, padding=True)
    assert in_vocabulary.tolist() == [False, True, False, True, False]
    assert_array_equal(matrix[in_vocabulary], model.vectors[["b3", "a1"]])
    assert matrix.any(axis=1).tolist() == [False, True, True, True, True]
    assert_array_equal(jaxvec.embedding_table(model.vectors, words).matrix, matrix[1:])
    assert (jaxvec.embedding_table(model.vectors, words, seed=1).matrix[1] != matrix[2]).all()
    with pytest.raises(InputError, match="in order of id"):
        jaxvec.embedding_table(model.vectors, {"a1": 1, "b3": 0})


def test_lookup_equals_one_hot_matrix_product():
    rows, ids = np.arange(12.0).reshape(4, 3), np.array([[3, 0], [-1, 4]])
    assert_array_equal(jax.jit(embedding.lookup)(rows, ids), embedding.one_hot(ids, 4) @ rows)
    assert_array_equal(embedding.lookup(rows, ids), [rows[[3, 0]], np.full((2, 3), np.nan)])


def test_sinusoidal_positions_match_formula():
    expected = [np.sin(2), np.cos(2), np.sin(2 / 100), np.cos(2 / 100)]
    assert_allclose(embedding.sinusoidal_positions(3, 4)[2], expected, rtol=1e-6)


def test_read_labelled_texts_merges_label_spellings(tmp_path):
    (tmp_path / "file").write_text(format_table(TEXTS, ["Pos", "1", "pos", "1.0", "Pos", "1"]))
    with pytest.warns(jaxvec.JaxvecWarning, match="'pos' as 'Pos'"):
        assert read_texts_and_labels(tmp_path / "file", 1, 2)[1] == ["Pos", "1"] * 3


def test_mean_vectors_warns_on_tokenizer_mismatch(model):
    with pytest.warns(jaxvec.JaxvecWarning, match="100% of the words.*`words`"):
        jaxvec.mean_vectors(model.vectors, ["A1 a2!"])
    assert jaxvec.mean_vectors(model.vectors, ["A1 a2!"], tokenizer="words").any()
