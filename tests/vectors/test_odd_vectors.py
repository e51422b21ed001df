"""Vector files with unusual or missing words, and vocabularies stored separately from the matrix."""

import json
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxvec
from jaxvec import InputError, JaxvecWarning, UnknownWordError, WordVectors


@pytest.fixture
def load_data(tmp_path):
    def load_data(data, **options):
        (tmp_path / "vectors").write_bytes(data.encode() if isinstance(data, str) else data)
        return jaxvec.load(tmp_path / "vectors", **options)

    return load_data


def test_load_accepts_unusual_words_and_headers(load_data):
    assert load_data("2 2\n\fThe 1 2\nThe 3 4\n").words == ["\fThe", "The"]
    assert load_data("2 3 70\na 1 2 3\nb 4 5 6\n").words == ["a", "b"]
    with pytest.warns(JaxvecWarning, match="line 3.*blank"):
        assert load_data("3 2\na 1 2\n  3 4\nb 5 6\n")[["a", "b"]].tolist() == [[1, 2], [5, 6]]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("0 0.5 1\n0 1.5 2\n", "no words"),
        ("1e-3 2 3\n-4 5 6\n", "no words"),
        ("3 1 4\n1 5 9\n2 6 5\n", "no words"),
        ("海 3:0.5 8:0.25\n", "sparse"),
        ("2 2 4 5 2 2166136261 < >\n0 0.1 0.2\n1 0.3 0.4\n", "floret"),
    ],
)
def test_load_identifies_unsupported_formats_without_reporting_corruption(text, kind, load_data):
    with pytest.raises(InputError, match=kind) as error:
        load_data(text)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize("dim", [4, 50])
@pytest.mark.parametrize("spaced_word", [" ", "new york", "a b", "los angeles", "x "])
def test_binary_file_with_space_in_word_loads_correctly_or_raises(spaced_word, dim, load_data):
    for seed in range(40):
        matrix = np.random.default_rng(seed).normal(0, 0.3, (4, dim)).astype("<f4")

        def serialize_binary(words, matrix=matrix):
            rows = (word.encode() + b" " + row.tobytes() for word, row in zip(words, matrix, strict=True))
            return b"4 %d\n" % dim + b"".join(rows)

        assert_array_equal(load_data(serialize_binary(["the", "york", "of", "and"])).matrix, matrix)
        with suppress(InputError):
            assert_array_equal(load_data(serialize_binary(["the", spaced_word, "of", "and"])).matrix, matrix)


def test_word_vectors_accept_mapping_or_integer_words(load_data, tmp_path):
    assert WordVectors({"dog": 2, "the": 0, "cat": 1}, np.eye(3)).index("dog") == 2
    with pytest.raises(InputError, match="each once"):
        WordVectors({"dog": 7}, np.eye(1))
    jaxvec.save(WordVectors([10, 20, 34], np.eye(3) + 0.5), tmp_path / "ids")
    for vectors in jaxvec.load(tmp_path / "ids"), load_data("10 0.5 1\n20 1 0.5\n34 1 0\n"):
        assert {word for word, _ in vectors.most_similar(34)} == {10, 20}


@pytest.mark.parametrize(
    "words",
    ["[PAD]\nnew york\n", "word\tcount\n[PAD]\t1\nnew york\t2\n", json.dumps({"new york": 1, "[PAD]": 0})],
)
def test_load_reads_words_from_separate_file(words, run, tmp_path):
    np.save(tmp_path / "matrix.npy", np.array([[1, 0], [3, 4]], np.float16))
    (tmp_path / "matrix.tsv").write_text("1\t0\n3\t4\n")
    (tmp_path / "words").write_text(words)
    for path in tmp_path.glob("matrix.*"):
        assert jaxvec.load(path, words=tmp_path / "words")["new york"].tolist() == [3, 4]
        assert (
            run("similarity", path, "[PAD]", "new york", "--words-file", tmp_path / "words")[1] == "0.600\n"
        )
        with pytest.raises(InputError, match="3 words"):
            jaxvec.load(path, words=["a", "b", "c"])


def test_unknown_word_error_reports_case_and_tokenization(tmp_path):
    with pytest.raises(UnknownWordError, match="Did you mean 'USA'"):
        WordVectors(["USA", "use"], np.eye(2)).index("usa")
    vectors = WordVectors(["don", "t"], np.eye(2), "words")
    with pytest.raises(UnknownWordError, match="splits it into 'don'"):
        vectors.index("don't")
    jaxvec.save(vectors, tmp_path / "vectors")
    assert jaxvec.load(tmp_path / "vectors", only=["Don"]).words == ["don"]
