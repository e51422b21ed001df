import gzip
import re
import tracemalloc
import unicodedata
import zipfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

import jaxvec
from jaxvec import InputError
from jaxvec.text import corpus, counting, sources, tokens
from jaxvec.text.runs import LINE_END, Run
from jaxvec.text.stream import open_stream
from jaxvec.text.vocabulary import select_vocabulary

CLEAN = "the 한국어 café\nㅋㅋ <unk> </s> # nan null 밥 the\ncafé the\n"
LINES = [line.split() for line in CLEAN.splitlines()]


def decode_lines(words, ids):
    lines = np.split(ids, np.flatnonzero(ids == LINE_END))
    return [[words[id_] for id_ in line if id_ != LINE_END] for line in lines if line.max(initial=-1) >= 0]


def read_lines(source, tokenizer=None, encoding="utf-8", **options):
    """Return the token lines of `source` after vocabulary selection."""
    encoded = corpus.read_corpus(open_stream(source, tokenizer, encoding), **options)
    return decode_lines(encoded.vocabulary.words, encoded.read(0, encoded.length))


@pytest.fixture
def write_file(tmp_path):
    def write_file(data, name="corpus.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write_file


@pytest.mark.parametrize("read_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n \n\n"),
        CLEAN.replace(" ", "\t"),
        " " + CLEAN.replace(" ", " \xa0 \u3000"),
        CLEAN.rstrip(),
        unicodedata.normalize("NFD", CLEAN),
    ],
    ids=["clean", "bom", "crlf", "cr", "blank lines", "tabs", "spaces", "no last newline", "decomposed"],
)
def test_reader_normalizes_whitespace_bom_and_unicode(text, read_bytes, write_file, monkeypatch):
    monkeypatch.setattr(sources, "READ_BYTES", read_bytes)
    assert read_lines(write_file(text)) == LINES


@given(text=st.text("ab \t\n\r\xa0\u2003\x1c\x85\u2028é한", max_size=60), size=st.integers(1, 9))
def test_splitting_matches_str_split_for_any_read_size(text, size, tmp_path_factory):
    text += "\nx y"
    path = tmp_path_factory.mktemp("split") / "corpus"
    path.write_bytes(text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "READ_BYTES", size)
        patch.setattr(corpus, "_SCAN_LENGTH", size)
        assert read_lines(path) == [line.split() for line in re.split("[\r\n]", text) if line.split()]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_reader_decompresses_files_and_rejects_truncation(suffix, tmp_path, write_file):
    path = tmp_path / f"corpus.{suffix}"
    with xopen(path, "wb", threads=0) as file:
        file.write(CLEAN.encode())
    assert read_lines(path) == read_lines(write_file(path.read_bytes(), "no-suffix")) == LINES
    with pytest.raises(InputError, match=f"cannot read .*cut.{suffix}"):
        read_lines(write_file(path.read_bytes()[:-12], f"cut.{suffix}"))


def test_reader_accepts_directories_archives_and_path_lists(write_file, tmp_path):
    parts = dict(zip(["a.txt", "b/c.txt", "d.txt"], CLEAN.splitlines(), strict=True))
    parts |= {".DS_Store": "\0", "__MACOSX/._a.txt": "\0", "b/.git/HEAD": "ref", "m.safetensors": "\0"}
    paths = [write_file(text, f"folder/{name}") for name, text in parts.items()][:3]
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in reversed(parts):
            archive.writestr(name, gzip.compress(parts[name].encode()) if name == "d.txt" else parts[name])
    assert read_lines(tmp_path / "folder") == read_lines(tmp_path / "all.zip") == LINES
    assert read_lines(paths) == read_lines(map(str, paths)) == LINES


def test_reader_rejects_docx_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "essay.docx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types> </Types>")
    with pytest.raises(InputError, match="plain text"):
        read_lines(tmp_path / "essay.docx")


@pytest.mark.parametrize("data", [CLEAN.encode(), gzip.compress(CLEAN.encode())])
def test_reader_accepts_stdin(data, write_file, monkeypatch):
    with write_file(data).open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert read_lines("-") == LINES


def test_reader_accepts_token_lists(monkeypatch):
    monkeypatch.setattr(tokens, "RUN_TOKENS", 4)
    decomposed = unicodedata.normalize("NFD", CLEAN).splitlines()
    assert (
        read_lines(LINES)
        == read_lines(map(str.split, decomposed))
        == read_lines(iter(line) for line in LINES)
        == LINES
    )
    assert read_lines([[], ["new york", "a\nb", "", "\0"]]) == [["new york", "a\nb", "\0"]]
    assert read_lines(np.array([["a", "b"], ["b", "c"]])) == [["a", "b"], ["b", "c"]]


def test_words_tokenizer_supports_any_script(write_file):
    text = "Hello, WORLD! It's new_york.\n«Привет» (한국어는) हिन्दी। می\u200cخواهم؟ 3D\n"
    expected = ["hello , world ! it ' s new_york .", "« привет » ( 한국어는 ) हिन्दी । می\u200cخواهم ؟ 3d"]
    for source in (write_file(text), map(str.split, text.splitlines())):
        assert read_lines(source, tokenizer="words") == [line.split() for line in expected]


@pytest.mark.parametrize(("encoding", "line"), [("cp949", 3), ("utf-16", 1), ("utf-16-le", r"\d")])
def test_reader_requires_explicit_non_utf8_encoding(encoding, line, write_file):
    path = write_file("a b\r\nb c\r\n한국어 a".encode(encoding))
    assert read_lines(path, encoding=encoding) == [["a", "b"], ["b", "c"], ["한국어", "a"]]
    with pytest.raises(InputError, match=rf"corpus.txt, line {line}: .*--encoding"):
        read_lines(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (["my notes.txt", "old notes.txt"], r"no such file: 'my notes.txt'.*str\.split"),
        (["hi", "you"], "no such file: 'hi'"),
        (["hi you", float("nan")], "row 1 .* nan"),
        ([["a", "b"], "oh hi"], r"row 1 .*'oh hi'.*str\.split"),
        ([["a", "b"], ["c"], float("nan")], "row 2 .* nan"),
        ([["a", "b"], [], ["c", float("nan")]], "row 2 .* nan"),
        ([["a", None]], "row 0 .* None"),
        ([{"a", "b"}], "row 0 .* not a list"),
        ([["a", "\ud800"]], "not a character"),
        ("missing.txt", "no such file.*missing.txt$"),
        (7, "Give paths"),
        ([], "has 0 words"),
    ],
)
def test_reader_rejects_invalid_sources(source, message):
    with pytest.raises(InputError, match=message):
        read_lines(source)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a b", "2 words, 2 of them distinct.*count of 5.*--min-count to 1"),
        (b"a\nb\n" * 9, "18 words, but no line holds two.*--min-count"),
        (b"", "0 words"),
        (b"a b\n\0\1\2", "line 2: .*binary"),
        (b"a b\n" + b"x" * 100_001 + b" c", "line 2: more than 100,000 characters"),
    ],
    ids=["rare", "one word a line", "empty", "binary", "long word"],
)
def test_reader_rejects_invalid_files(data, message, write_file):
    with pytest.raises(InputError, match=message):
        read_lines(write_file(data), min_count=5)


def test_reader_accepts_word_of_maximum_length(write_file):
    assert read_lines(write_file("a " + "x" * 100_000 + " b"))[0][1] == "x" * 100_000


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_reader_rejects_oversized_token_in_bounded_memory(write_file):
    path = write_file(gzip.compress(b"x" * 100_000_000, 1))

    def assert_rejected():
        with pytest.raises(InputError, match="line 1: more than 100,000 characters"):
            read_lines(path)

    assert measure_peak_bytes(assert_rejected) < 20e6


def test_reader_encodes_long_line_in_bounded_memory(write_file):
    path = write_file(gzip.compress(b"aaaaaaaaa bbbbbbbbb " * 5_000_000, 1))

    def encode_corpus():
        encoded = corpus.read_corpus(open_stream(path))
        blocks = encoded.partition_blocks(20, np.random.default_rng(0))
        assert sum(np.bincount(block() + 1)[1:] for block in blocks).tolist() == [5_000_000] * 2

    assert measure_peak_bytes(encode_corpus) < 35e6  # Less than the ids alone.


@pytest.mark.parametrize("blocks", [1, 3, 50])
def test_epoch_contains_every_line_once_and_unsplit(blocks):
    rng = np.random.default_rng(0)
    lines = [[f"w{line}"] * size for line, size in enumerate(rng.integers(1, 3000, 40))]
    encoded = corpus.read_corpus(open_stream(lines))
    ids = np.concatenate([block() for block in encoded.partition_blocks(blocks, rng)])
    epoch = decode_lines(encoded.vocabulary.words, ids)
    assert epoch != lines
    assert sorted(epoch) == sorted(lines)


def test_min_count_removes_words_before_windowing():
    assert read_lines([["a", "rare", "b"], ["odd"], ["b", "a"]], min_count=2) == [["a", "b"], ["b", "a"]]


def test_max_vocab_breaks_ties_by_first_occurrence():
    assert read_lines([["z", "m", "a", "top", "top"]], max_vocab=2) == [["z", "top", "top"]]


def test_counts_above_int32_are_exact(monkeypatch):
    def count_run_scaled(*arguments, count_run=counting._count_run):
        token_range, entries = count_run(*arguments)
        return token_range, entries._replace(counts=entries.counts * (2**33 + 1))

    monkeypatch.setattr(counting, "_count_run", count_run_scaled)
    monkeypatch.setattr(counting, "_MIN_MERGED_ENTRIES", 1)
    runs = [Run(["a", "b"], np.array([0, 1])), Run(["b", "a"], np.array([0, 1, 0]))]
    vocabulary, _ = select_vocabulary(counting.count_words(runs, lambda *_: None)[0], 5, None)
    assert (vocabulary.words, vocabulary.counts.tolist()) == (["b", "a"], [3 * 2**33 + 3, 2 * 2**33 + 2])


@pytest.mark.parametrize("thread_count", [1, 2, 7])
@pytest.mark.parametrize("read_bytes", [11, 1000])
def test_parallel_counting_equals_a_serial_reference(thread_count, read_bytes, write_file, monkeypatch):
    rng = np.random.default_rng(0)
    lines = [[f"é{word}" for word in rng.zipf(1.3, length) % 400] for length in rng.integers(0, 7, 500)]
    counts = Counter(word for line in lines for word in line)
    expected_words = [word for word, count in counts.most_common() if count >= 2]  # Ties keep their order.
    expected_ids, expected_lengths = [], []
    for line_number, line in enumerate(lines):
        if ids := [expected_words.index(word) for word in line if counts[word] >= 2]:
            expected_ids += [*ids, LINE_END - line_number]
            expected_lengths.append(len(ids))
    monkeypatch.setattr("jaxvec.core.threads.count_usable_cores", lambda: thread_count)
    monkeypatch.setattr(sources, "READ_BYTES", read_bytes)
    monkeypatch.setattr(counting, "_MIN_MERGED_ENTRIES", 20)
    path = write_file("".join(" ".join(line) + "\n" for line in lines))
    actual = corpus.read_corpus(open_stream(path), min_count=2, tagged=True)
    assert actual.vocabulary.words == expected_words
    assert actual.vocabulary.counts.tolist() == [counts[word] for word in expected_words]
    assert actual.read(0, actual.length).tolist() == expected_ids
    assert actual.line_lengths.tolist() == np.bincount(expected_lengths).tolist()
    assert (actual.size, len(actual.tags)) == (counts.total(), len(lines))


def test_encoded_corpus_may_have_a_dictionary_with_32_bit_offsets(tmp_path):
    def write_encoded(words):
        column = pa.DictionaryArray.from_arrays(
            pa.array([0, 1, 0, None], pa.int32()), pa.array(words, pa.string())
        )
        metadata = {"jaxvec-corpus": '{"format_version": 1, "tokenizer": "whitespace"}'}
        batch = pa.record_batch({"word": column}, metadata=metadata)
        with pa.ipc.new_stream(tmp_path / "encoded", batch.schema) as writer:
            writer.write_batch(batch)
            writer.write_batch(batch[:0])
        return tmp_path / "encoded"

    assert read_lines(write_encoded(["a", "b"])) == [["a", "b", "a"]]
    with pytest.raises(InputError, match="damaged: its dictionary contains a null"):
        read_lines(write_encoded(["a", None]))


def test_docstring_paragraphs_rejects_missing_library():
    with pytest.raises(InputError, match="'numpyy'"):
        next(jaxvec.docstring_paragraphs("numpyy"))
