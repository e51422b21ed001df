"""Kiwi, custom tokenizers, and encoded corpora."""

import gzip
import io
import sys
import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rich.cells import cell_len

import jaxvec
from jaxvec import LSA, PPMI, InputError, SkipGram, WordVectors
from jaxvec.cli import main
from jaxvec.text import korean, sources
from jaxvec.text.phrases import Phrases
from jaxvec.text.runs import iterate_token_lists
from jaxvec.text.stream import open_stream

KOREAN = "배를 먹었다.\n\n배가 항구에 들어왔다.\n"


def read_lines(source, tokenizer=None):
    return list(filter(None, iterate_token_lists(open_stream(source, tokenizer).runs)))


def test_kiwi_splits_morphemes_and_composes_word_vectors(tmp_path):
    (tmp_path / "text").write_text("\ufeff" + unicodedata.normalize("NFD", KOREAN), "utf-8", newline="\r\n")
    assert read_lines(tmp_path / "text", "kiwi")[0] == ["배", "를", "먹", "었", "다", "."]
    assert read_lines(tmp_path / "text", "kiwi") == read_lines(map(str.split, KOREAN.splitlines()), "kiwi")
    assert read_lines(tmp_path / "text", "kiwi-tags")[1][:3] == ["배/NNG", "가/JKS", "항구/NNG"]
    (long_line,) = read_lines([KOREAN.split() * 300], "kiwi")
    assert long_line.count("배") == 600

    vectors = WordVectors(["배/NNG", "를/JKO", "배/NNB"], np.eye(3), "kiwi-tags")
    assert_allclose(vectors[["배", "배/NNB", "배를"]], [[1, 0, 0], [0, 0, 1], [0.5, 0.5, 0]])
    assert_allclose(jaxvec.mean_vectors(vectors, ["배를 먹었다", ["배/NNB"]]), [[0.5, 0.5, 0], [0, 0, 1]])
    with pytest.raises(jaxvec.UnknownWordError):
        vectors["항구를"]
    assert "주한 미군" in WordVectors(
        ["주한/NNG_미군/NNG"], [[1]], "kiwi-tags", Phrases([[["주한/NNG", "미군/NNG"]]])
    )


def test_missing_kiwi_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "kiwipiepy", None)
    monkeypatch.setattr(korean, "_load_kiwi", korean._load_kiwi.__wrapped__)
    with pytest.raises(InputError, match=r'pip install "jaxvec\[korean\]"'):
        read_lines([["배를"]], "kiwi")


def test_custom_tokenizer_receives_complete_lines(topics, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "READ_BYTES", 300)
    (tmp_path / "text").write_text("\n".join(", ".join(line) for line in topics))
    model = jaxvec.train(tmp_path / "text", PPMI(dim=4, tokenizer=lambda line: line.split(", ")), quiet=True)
    assert np.array_equal(model.vectors.matrix, jaxvec.train(topics, PPMI(dim=4), quiet=True).vectors.matrix)
    assert jaxvec.tokenize(model.vectors, ["a b, c"]) == [["a b", "c"]]
    model.save(tmp_path / "model")
    loaded = jaxvec.load(tmp_path / "model")
    assert jaxvec.mean_vectors(loaded, [["a1"]]).any()
    assert jaxvec.mean_vectors(loaded, ["a1;a2"], tokenizer=lambda line: line.split(";")).any()
    with pytest.raises(InputError, match="function of your own"):
        jaxvec.mean_vectors(loaded, ["a1, a2"])
    with pytest.raises(InputError, match="function of your own"):
        jaxvec.train(tmp_path / "text", start=loaded)
    jaxvec.encode(tmp_path / "text", tmp_path / "encoded", model.tokenizer, quiet=True)
    assert jaxvec.train(tmp_path / "encoded", start=loaded, quiet=True).words == model.words


@pytest.mark.parametrize("function", [str.lower, len, lambda line: [1, 2], lambda line: None])
def test_custom_tokenizer_must_return_strings(function):
    with pytest.raises(InputError, match="must return a list of strings"):
        read_lines([["a", "b"]], function)


@pytest.mark.parametrize("method", [SkipGram, PPMI, LSA])
def test_encoded_corpus_trains_identical_model(method, topics_file, run, tmp_path):
    assert run("encode", topics_file, "-o", tmp_path / "encoded", "--tokenizer", "words")[0] == 0
    assert (
        run("train", method.name, tmp_path / "encoded", "-o", tmp_path / "a", "--dim", 4, "--max-vocab", 30)[
            0
        ]
        == 0
    )
    jaxvec.train(
        topics_file, method(dim=4, max_vocab=30, tokenizer="words"), output=tmp_path / "b", quiet=True
    )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert "9,600 tokens" in run("info", tmp_path / "encoded")[1]


def test_encoded_corpus_combines_with_files_without_duplication(tmp_path):
    (tmp_path / "text").write_text("A b\n")
    jaxvec.encode(tmp_path, tmp_path / "encoded", "words", quiet=True)
    assert read_lines([tmp_path / "encoded", tmp_path / "text"]) == [["a", "b"]] * 2
    with pytest.warns(jaxvec.JaxvecWarning, match="encoded copy"):
        assert read_lines(tmp_path) == [["A", "b"]]
    with pytest.raises(InputError, match="encoded with the tokenizer words"):
        read_lines(tmp_path / "encoded", "whitespace")
    with pytest.raises(InputError, match="exists and is not an encoded corpus"):
        jaxvec.encode(tmp_path / "encoded", tmp_path / "text")


def test_encoded_corpus_is_rejected_if_truncated_or_compressed(tmp_path):
    jaxvec.encode([["a", "b"]], tmp_path / "whole", quiet=True)
    encoded_bytes = (tmp_path / "whole").read_bytes()
    for data in [
        gzip.compress(encoded_bytes),
        *(encoded_bytes[:size] for size in range(8, len(encoded_bytes) - 8, 8)),
    ]:
        (tmp_path / "file").write_bytes(data)
        with pytest.raises(InputError):
            read_lines(tmp_path / "file")


def test_similar_command_aligns_hangul_on_cp949_console(tmp_path, monkeypatch):
    jaxvec.save(WordVectors(["서울", "부산광역시", "tokyo", "😀", "ᆫ다"], np.eye(5) + 1), tmp_path / "model")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp949"))
    with pytest.raises(SystemExit, match="0"):
        main(["similar", str(tmp_path / "model"), "서울"])
    console.flush()
    rows = console.buffer.getvalue().decode("cp949").splitlines()[1:]
    assert rows[0].startswith("부산광역시")
    assert len(rows) == 4
    assert len(set(map(cell_len, rows))) == 1
