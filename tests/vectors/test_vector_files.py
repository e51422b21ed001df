import bz2
import gzip
import lzma
import pickle
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import jaxvec
from jaxvec import InputError, JaxvecWarning, WordVectors
from jaxvec.vectors.formats import reading

CLEAN = "2 2\na 1 2\n한 3 4.5\n"
FORMATS = ["jaxvec", "word2vec", "word2vec-binary", "glove"]
SAMPLE = WordVectors(["a", "한", "7", "#"], [[1, 2], [3, 4.5], [0, -1e-7], [6, 7]])


@pytest.fixture
def load(tmp_path):
    def load(data, **options):
        (tmp_path / "file.bin").write_bytes(data.encode() if isinstance(data, str) else data)
        vectors = jaxvec.load(tmp_path / "file.bin", **options)
        return dict(zip(vectors.words, vectors.matrix.tolist(), strict=True))

    return load


def render_binary(words, matrix=((1, 2), (3, 4.5)), end=b"\n"):
    rows = (word + b" " + np.float32(row).tobytes() + end for word, row in zip(words, matrix, strict=True))
    return b"%d 2\n" % len(words) + b"".join(rows)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN[4:],
        CLEAN[:-1],
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN[4:].replace("\n", "\r"),
        CLEAN.replace(" ", "\t").replace("\n", "\n\n"),
        CLEAN.replace(" ", "  ").replace("\n", " \n"),
        CLEAN.replace("4.5", "+45E-1"),
        *(module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)),
        *(render_binary([b"a", "한".encode()], end=end) for end in (b"", b"\n")),
    ],
)
@pytest.mark.parametrize("chunk", [13, 1 << 19])
def test_load_accepts_common_variants(data, chunk, load, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_BYTES", chunk)
    assert load(data) == {"a": [1, 2], "한": [3, 4.5]}


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-8-sig"])
def test_load_decodes_the_given_encoding(encoding, load):
    assert load(CLEAN.encode(encoding), encoding=encoding) == load(CLEAN)


def test_load_unquotes_words_from_r(load):
    with pytest.warns(JaxvecWarning, match="quotation"):
        assert load('"a" 1 2\n"한" 3 4.5\n') == load(CLEAN)


def test_load_splits_only_at_ascii_whitespace(load):
    assert list(load("3 2\n.\xa0. 1 2\n\x85 3 4\na\u2028b 5 6\n")) == [".\xa0.", "\x85", "a\u2028b"]


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_load_keeps_binary_values_that_equal_separators(end, load):
    matrix = np.frombuffer(b"\n\n\n\n" + b"    " + b" \n \n" * 2, np.float32).reshape(2, 2)
    assert load(render_binary([b"a", b"b"], matrix, end)) == dict(zip("ab", matrix.tolist(), strict=True))


@pytest.mark.parametrize(
    ("data", "expected", "warning"),
    [
        ("2 2\nnew york 1 2\nb 3 4\n", {"new york": [1, 2], "b": [3, 4]}, "1 row.*space"),
        ("route 66 1 2\nb 3 4\nc 5 6\n", {"route 66": [1, 2], "b": [3, 4], "c": [5, 6]}, "1 row.*space"),
        ("3 2\na 1 2\na 3 4\nb 5 6\n", {"a": [1, 2], "b": [5, 6]}, "repeat.*'a'"),
        ("2 2\na 1 2\nb 3 4\n<unk> 5 6\n", {"a": [1, 2], "b": [3, 4], "<unk>": [5, 6]}, "read 3 rows"),
        (b"1 2\n\xed\x95\x9c\xed 1 2\n", {"한\\xed": [1, 2]}, "escaped 1"),
        (render_binary([b"a\xed\x95", b"a"]), {"a\\xed\\x95": [1, 2], "a": [3, 4.5]}, "escaped 1"),
    ],
)
def test_load_warns_once_for_an_irregular_file(data, expected, warning, load):
    with pytest.warns(JaxvecWarning, match=warning) as caught:
        assert load(data) == expected
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("2 2\na 1 2 3\nb 3 4 5\n", "line 1: the header gives 2"),
        ("2 3\na 1 2 3\nb 7\n", "line 3: expected a word and 3"),
        ("a 1 2 3\n\nb 7\n", "line 3: expected a word and 3"),
        ("3 2\na 1 2\nb 3 4\n", "line 3.*cut short"),
        ("2 2\na 1 2\nb nan 4\n", "line 3.*NaN"),
        ("2 2\na 1 2\nb 1e39 4\n", "line 3.*too large"),
        ("2 2\na 1 2\nb 3,5 4\n", "line 3: '3,5' is not a number"),
        (render_binary([b"a", b"b"])[:-3], "row 2.*cut short"),
        (render_binary([b"a", b"b"], [[1, 2], [np.inf, 0]]), "row 2.*infinite"),
        (gzip.compress(CLEAN.encode())[:-9], "complete"),
        (CLEAN.encode("cp949"), "--encoding"),
        (render_binary(["한국".encode("cp949"), "말".encode("cp949")]), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (pickle.dumps({"a": 1}), "pickle"),
        ("\n<!DOCTYPE html>\n<html>", "web page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", "Git LFS"),
        ("1000000000000 2\na 1 2\n", "claims 1,000,000,000,000 rows"),
        ("0.5\t0.25\t1\n1.5\t2.0\t3\n", "no words"),
        ("the quick brown fox\n", "not a vector file"),
        ("word 0 1 2 3\na 1.5 2 3 4\n", "column names"),
        ("My vectors\na 1.5 2\nb 3 4\n", "title"),
        ("a,1.5,2\nb,3,4\n", "commas"),
        (render_binary([b"new york", b"b"], [[0.1, 0.1]] * 2, b""), "row 1.*a word has a space"),
        ("the 120\n" * 10, "counts"),
        ("1 2\na 1 2 3 4 5 6\n", "-model 0"),
        ("", "empty"),
    ],
)
def test_load_names_the_cause_of_an_invalid_file(data, message, load):
    with pytest.raises(InputError, match=f"file.bin.*{message}"):
        load(data)


def test_load_refuses_the_fasttext_format_before_2017():
    path = pytest.importorskip("gensim.test.utils").datapath("lee_fasttext.bin")
    with pytest.raises(InputError, match=r"lee_fasttext\.bin.*fastText.*2017"):
        jaxvec.load(path)


@pytest.mark.parametrize("start", [CLEAN.encode(), render_binary([b"a", b"b"])])
def test_load_refuses_an_unbounded_row(start, load):
    with pytest.raises(InputError, match=r"file\.bin"):
        load(start + b"1" * 20_000_000)


@pytest.mark.slow
@pytest.mark.parametrize("to", FORMATS)
@settings(max_examples=150)
@given(data=st.data())
def test_load_handles_a_corrupt_file_in_bounded_memory(to, data, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"damaged-{to}"
    path.unlink(missing_ok=True)
    jaxvec.save(SAMPLE, path, to)
    content = bytearray(path.read_bytes())
    start, length = data.draw(st.integers(0, len(content))), data.draw(st.sampled_from([0, 1, 1, 3, 999]))
    content[start : start + length] = data.draw(
        st.binary(max_size=3) | st.sampled_from([b"9" * 9, b"\n", b" "])
    )
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with warnings.catch_warnings(action="ignore", category=JaxvecWarning):
            vectors = jaxvec.load(path)
        assert len(vectors) == len(vectors.matrix) <= 6
    except InputError as error:
        assert str(path) in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("to", FORMATS)
@given(matrix=arrays(np.float32, (4, 3), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_save_round_trips_every_value(to, matrix, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"exact-{to}"
    jaxvec.save(WordVectors(SAMPLE.words, matrix), path, to)
    loaded = jaxvec.load(path)
    assert (loaded.words, loaded.matrix.tobytes()) == (SAMPLE.words, matrix.tobytes())


@pytest.mark.parametrize("to", FORMATS)
def test_load_selects_rows_from_compressed_files(to, tmp_path):
    jaxvec.save(SAMPLE, tmp_path / "plain", to)
    (tmp_path / "packed").write_bytes(gzip.compress((tmp_path / "plain").read_bytes()))
    for name, members in {"one.zip": ["README.txt", "v.safetensors"], "two.zip": ["v", "in/w"]}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member in members:
                archive.write(tmp_path / "plain", member)
    for name in ("plain", "packed", "one.zip", "two.zip/in/w"):
        assert_array_equal(jaxvec.load(tmp_path / name, limit=3).matrix, SAMPLE.matrix[:3])
        subset = jaxvec.load(tmp_path / name, limit=3, only=["#", "7", "a", "absent"])
        assert (subset.words, subset.matrix.tolist()) == (["a", "7"], SAMPLE[["a", "7"]].tolist())
    with pytest.raises(InputError, match=r"Name one: .*two.zip/in/w"):
        jaxvec.load(tmp_path / "two.zip")


@pytest.mark.parametrize("to", ["word2vec-binary", "glove"])
def test_load_allocates_little_more_than_the_matrix(to, tmp_path, monkeypatch):
    matrix = np.ones((6000, 300), np.float32)
    jaxvec.save(WordVectors(map(str, range(6000)), matrix), tmp_path / "file", to)
    monkeypatch.setattr(reading, "CHUNK_BYTES", 1 << 15)
    tracemalloc.start()
    jaxvec.load(tmp_path / "file")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.nbytes < peak < 1.5 * matrix.nbytes


def test_load_maps_a_model_read_only(model, model_file):
    matrix = jaxvec.load(model_file, mmap=True).matrix
    assert isinstance(matrix.base.base, np.memmap)
    assert not matrix.flags.writeable
    assert_array_equal(jaxvec.load(model_file).matrix, model.tables["inputs"])
    for table, expected in {"outputs": model.tables["outputs"], "sum": sum(model.tables.values())}.items():
        assert_array_equal(jaxvec.load(model_file, table=table).matrix, expected)
        assert_array_equal(model.vectors_from(table).matrix, expected)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("to", FORMATS[1:])
def test_save_writes_files_that_gensim_reads(to, model, tmp_path):
    KeyedVectors = pytest.importorskip("gensim.models").KeyedVectors
    jaxvec.save(model.vectors, tmp_path / "file.gz", to)
    assert (tmp_path / "file.gz").read_bytes()[:2] == b"\x1f\x8b"
    expected = KeyedVectors.load_word2vec_format(
        tmp_path / "file.gz", binary="bin" in to, no_header=to == "glove"
    )
    assert expected.index_to_key == model.words
    assert_array_equal(expected.vectors, model.vectors.matrix)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "name",
    [
        "euclidean_vectors.bin",
        "poincare_vectors.bin",
        "high_precision.kv.bin",
        "word2vec_pre_kv_c",
        "test_glove.txt",
        "lee_fasttext.vec",
        "crime-and-punishment.vec",
        "toy-model.vec",
    ],
)
def test_load_matches_gensim_on_its_samples(name):
    KeyedVectors = pytest.importorskip("gensim.models").KeyedVectors
    datapath = pytest.importorskip("gensim.test.utils").datapath
    expected = KeyedVectors.load_word2vec_format(
        datapath(name), binary=".bin" in name, no_header="glove" in name
    )
    actual = jaxvec.load(datapath(name))
    assert actual.words == expected.index_to_key
    assert_array_equal(actual.matrix, expected.vectors)


def test_convert_writes_each_format_and_guards_its_output(run, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("new york 1 2\na\tb 3 0.1\nc 5 6\n")
    status, _, errors = run("convert", "in", "out", "--to", "glove")
    assert (status, Path("out").exists()) == (1, False)
    assert errors.startswith("jaxvec: warning: in: 2 row")
    assert "--replace-spaces" in errors
    run("convert", "in", "out", "--to", "glove", "--replace-spaces", "_")
    assert Path("out").read_text() == "new_york 1 2\na_b 3 0.1\nc 5 6\n"
    run("convert", "in", "folder", "--to", "projector")
    assert Path("folder/vectors.tsv").read_text() == "1\t2\n3\t0.1\n5\t6\n"
    assert Path("folder/metadata.tsv").read_text() == "new york\na\\tb\nc\n"
    Path("words").write_text("c\nnew york\n")
    run("convert", "in", "out", "--to", "jaxvec", "--only", "words")
    assert jaxvec.load_model("out").words == ["new york", "c"]
    assert "dimensions  2" in run("info", "in")[1]
    Path("pairs").write_text("a b 1\nc d 2\n")
    assert "none of the words" in run("convert", model_file, "out", "--to", "glove", "--only", "words")[2]
    for output, message in {
        "in": "also an input",
        "pairs": "is not",
        model_file: "is not",
        "a.zip": "zip",
    }.items():
        assert message in run("convert", "in", output, "--to", "jaxvec")[2]


def test_save_never_replaces_a_trained_model(model, tmp_path):
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="trained model"):
        jaxvec.save(model.vectors, tmp_path / "model")
    assert "outputs" in jaxvec.load_model(tmp_path / "model").tables
    with pytest.raises(InputError, match="names another format"):
        jaxvec.save(model.vectors, tmp_path / "for-gensim.bin", "jaxvec")


def test_only_option_reports_missing_words(run, model_file, tmp_path):
    (tmp_path / "list").write_text("a1, a2\nb1\n")
    assert "lacks 1 of the words" in run("similar", model_file, "a2", "--only", tmp_path / "list")[2]
    (tmp_path / "list").write_text("a1\n", "utf-16")
    assert "save it as UTF-8" in run("similar", model_file, "a2", "--only", tmp_path / "list")[2]


def test_projector_export_keeps_zero_width_joiners(tmp_path):
    jaxvec.save(WordVectors(["a\u200cb", "c\td"], np.eye(2)), tmp_path, "projector")
    assert (tmp_path / "metadata.tsv").read_text("utf-8") == "a\u200cb\nc\\td\n"
