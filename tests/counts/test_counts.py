import json
import re
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import jaxvec
from jaxvec import Counting, InputError
from jaxvec.counts import sorting, term_document, windows
from jaxvec.text.corpus import read_corpus
from jaxvec.text.stream import open_stream

DATA_DIRECTORY = Path(__file__).parents[1] / "data"

LINES = st.lists(st.lists(st.sampled_from("abcdefg"), max_size=30), max_size=8).map(
    lambda x: [["a", "b"], *x]
)


def count_cooccurrences(lines, **settings):
    return jaxvec.cooccur(lines, Counting(**{"min_count": 1} | settings), quiet=True)


def get_cells(counts):
    matrix = counts.to_matrix().todok()
    return {(counts.words[i], counts.words[j]): value for (i, j), value in matrix.items()}


def count_naively(lines, window, weighting, one_sided):
    totals = defaultdict(Fraction)
    for line in lines:
        for position, word in enumerate(line):
            for distance, context_word in enumerate(line[position + 1 : position + 1 + window], 1):
                weight = {"harmonic": Fraction(1, distance), "flat": 1, "ramped": window + 1 - distance}
                totals[word, context_word] += weight[weighting]
                if not one_sided:
                    totals[context_word, word] += weight[weighting]
    return {pair: float(value) for pair, value in totals.items()}


@given(LINES, st.integers(1, 18), st.sampled_from(["harmonic", "flat", "ramped"]), st.booleans())
def test_cooccur_matches_naive_count(lines, window, weighting, one_sided):
    counts = count_cooccurrences(lines, window=window, weighting=weighting, one_sided=one_sided)
    assert get_cells(counts) == count_naively(lines, window, weighting, one_sided)


def test_cooccur_supports_keys_larger_than_32_bits():
    lines = (np.arange(9000) * 7 % 5003).astype(str).reshape(-1, 30).tolist()
    assert get_cells(count_cooccurrences(lines, window=300)) == pytest.approx(
        count_naively(lines, 300, "harmonic", False), rel=1e-14
    )


def test_line_tags_separate_lines_on_wraparound_and_with_64_bits():
    ids = np.array([5, -1] * 9000, np.int32)
    for words in (2**19 + 1, 2**30):
        tagged = windows._encode_line_and_word(ids, words, 1000)
        tag_windows = np.lib.stride_tricks.sliding_window_view(tagged, 1001)[::2]
        assert ((tag_windows - (tag_windows[:, :1] - 5) < words).sum(axis=1) == 1).all()


def test_cooccur_removes_rare_words_before_computing_distances():
    assert get_cells(count_cooccurrences([["a", "x", "b"], ["b", "a"]], min_count=2)) == {
        ("a", "b"): 2,
        ("b", "a"): 2,
    }


@pytest.mark.parametrize("one_sided", [False, True])
def test_cooccur_output_is_independent_of_memory_limit(one_sided, tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "CELLS_PER_BATCH", 5000)
    text = (np.random.default_rng(0).zipf(1.3, 90_000) % 3000).astype(str).tolist()
    lines = [text[:60_000], text[60_000:60_007], text[60_007:]]
    for memory in (0.001, 1):
        count_cooccurrences(lines, memory=memory, one_sided=one_sided).save(tmp_path / str(memory))
    assert (tmp_path / "0.001").read_bytes() == (tmp_path / "1").read_bytes()
    expected = sum((len(line) - d) / d for line in lines for d in range(1, min(16, len(line))))
    assert jaxvec.load_counts(tmp_path / "1").to_matrix().sum() == pytest.approx(expected * (2 - one_sided))


@given(LINES, st.sampled_from([None, 2, 7]))
def test_count_documents_matches_naive_count(lines, max_length):
    corpus = read_corpus(open_stream(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(term_document, "_CHUNK_SIZE", 8)
        actual = term_document.count_documents(corpus, max_length).toarray().T.tolist()
    documents = [
        line[i : i + (max_length or 99)] for line in lines for i in range(0, len(line), max_length or 99)
    ]
    assert actual == [[line.count(word) for word in corpus.vocabulary.words] for line in documents]


def test_stanford_format_matches_layout_and_round_trips(tmp_path):
    counts = count_cooccurrences([["z", "é", "b", "b"]], window=2)
    jaxvec.write_stanford(counts, tmp_path)
    assert (tmp_path / "vocab.txt").read_bytes() == "b 2\nz 1\né 1\n".encode()
    records = np.fromfile(tmp_path / "cooccurrence.bin", "<i4,<i4,<f8")
    expected = [(1, 1, 2), (1, 2, 0.5), (1, 3, 1.5), (2, 1, 0.5), (2, 3, 1), (3, 1, 1.5), (3, 2, 1)]
    assert records.tolist() == expected
    records[::-1].tofile(tmp_path / "shuffled.bin")
    (tmp_path / "vocab.txt").write_bytes("\ufeffb 2\r\nz\t1 \r\né 1\r\n\r\n".encode())
    for path in (tmp_path, tmp_path / "shuffled.bin"):
        loaded = jaxvec.load_counts(path)
        assert (get_cells(loaded), loaded.header.symmetric) == (get_cells(counts), True)


def test_write_stanford_rejects_word_with_space(tmp_path):
    with pytest.raises(InputError, match="'new york'"):
        jaxvec.write_stanford(count_cooccurrences([["new york", "b"]]), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("counts", lambda data: data[:-9], "cut short"),
        ("counts", lambda data: data.replace(np.float64(0.5).tobytes(), b"\xff" * 8), "out of range"),
        ("counts", lambda data: data.replace(b'version": 2', b'version": 9'), "Upgrade"),
        ("cooccurrence.bin", lambda data: data[:-9], "cut short"),
        ("cooccurrence.bin", lambda data: b"", "no count"),
        ("cooccurrence.bin", lambda data: data[:-8] + np.float64(-1).tobytes(), r"\('c', 'b'\) is -1"),
        ("vocab.txt", lambda data: data[:-4], "beyond the 2 words"),
        ("vocab.txt", lambda data: data + b"".join(b"w%d 1\n" % n for n in range(30)), "another vocabulary"),
        ("vocab.txt", lambda data: b"a\nb\nc\n", "line 1"),
    ],
)
def test_load_counts_reports_cause_of_corruption(name, corrupt, message, tmp_path):
    counts = count_cooccurrences([["a", "b", "c"]])
    counts.save(tmp_path / "counts")
    jaxvec.write_stanford(counts, tmp_path)
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        jaxvec.load_counts(tmp_path / "counts" if name == "counts" else tmp_path).to_matrix()


@pytest.mark.parametrize("shuffled", [False, True])
def test_load_counts_rejects_stanford_file_truncated_at_record_boundary(shuffled, topics, tmp_path):
    jaxvec.write_stanford(count_cooccurrences(topics), tmp_path)
    records = np.fromfile(tmp_path / "cooccurrence.bin", "V16")
    (np.random.default_rng(0).permutation(records) if shuffled else records)[:-99].tofile(
        tmp_path / "cut.bin"
    )
    with pytest.raises(InputError, match="cut short"):
        jaxvec.load_counts(tmp_path / "cut.bin")
    jaxvec.write_stanford(count_cooccurrences(topics, one_sided=True), tmp_path)
    assert not jaxvec.load_counts(tmp_path).header.symmetric


@given(st.data())
def test_load_counts_raises_only_input_error_on_corrupt_byte(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damaged") / "counts"
    content = bytearray((DATA_DIRECTORY / "format-1.counts").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    try:
        assert jaxvec.load_counts(path).to_matrix().shape == (3, 3)
    except InputError as error:
        assert str(path) in str(error)


def test_load_counts_reads_format_version_1():
    counts = jaxvec.load_counts(DATA_DIRECTORY / "format-1.counts")
    assert (counts.words, counts.header.counts) == (["a", "b", "한"], [2, 1, 1])
    assert counts.to_matrix().toarray().tolist() == [[1, 2, 1], [2, 0, 0.5], [1, 0.5, 0]]


def test_counts_from_matrix_accepts_zeros_duplicates_and_asymmetry():
    matrix = sparse.coo_array(([1, 2, 0, 2**40 + 1], ([0, 0, 1, 1], [1, 1, 1, 0])))
    assert get_cells(jaxvec.counts_from_matrix(matrix, "ab")) == {("a", "b"): 3, ("b", "a"): 2**40 + 1}
    uint8_matrix = sparse.coo_array((np.ones(300, np.uint8), ([0] * 300, [1] * 300)), (2, 2))
    assert get_cells(jaxvec.counts_from_matrix(uint8_matrix, "ab")) == {("a", "b"): 300}
    assert jaxvec.counts_from_matrix(matrix + matrix.T, "ab").header.symmetric


@pytest.mark.parametrize(
    ("matrix", "words", "message"),
    [
        ([[0, -1], [1, 0]], "ab", r"\('a', 'b'\) is -1"),
        ([[0, 1], [np.nan, 0]], "ab", r"\('b', 'a'\) is nan"),
        ([[np.inf, 1], [1, 0]], "ab", "is inf"),
        ([[0, 0], [0, 0]], "ab", "no count"),
        ([[0, 1], [1, 0]], "abc", "3 words"),
        ([[0, 1], [1, 0]], "aa", "2 times"),
        ([[0, 1], [1, 0]], [1, 2], "str"),
        ([[0, 1], [1, 0]], {"b": 1, "a": 0}, "in order of row"),
        ("ab", "ab", "matrix of numbers"),
    ],
)
def test_counts_from_matrix_rejects_invalid_input(matrix, words, message):
    with pytest.raises(InputError, match=message):
        jaxvec.counts_from_matrix(matrix, words)


def test_ratios_command_reports_probability_ratios(run, tmp_path):
    pairs = {"ice solid": 8, "steam solid": 1, "ice gas": 1, "steam gas": 8, "ice water": 9, "steam water": 9}
    lines = [pair.split() for pair, repeat_count in pairs.items() for _ in range(repeat_count)] + [
        ["fashion", "hat"]
    ]
    count_cooccurrences(lines, tokenizer="words").save(tmp_path / "counts")
    table = run("ratios", tmp_path / "counts", "Ice", "steam", "solid", "water", "fashion")[1]
    assert re.search(r"solid +4.44e-01 +5.56e-02 +8\nwater .* 1\nfashion .* -\n", table)
    rows = json.loads(run("ratios", tmp_path / "counts", "ice", "steam", "--json")[1])
    assert [(row["probe"], row["ratio"]) for row in rows] == [("solid", 8), ("gas", 0.125)]
    assert "Did you mean 'steam'" in run("ratios", tmp_path / "counts", "ice", "steem")[2]


def test_training_from_saved_counts_matches_training_from_text(run, topics_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("cooccur", topics_file, "-o", "counts", "--window", 3)[0] == 0
    assert run("cooccur", "counts", "-o", "stanford", "--to", "stanford")[0] == 0
    assert "1,154 cells, symmetric" in run("info", "counts")[1]
    run("train", "ppmi", topics_file, "-o", "from-text", "--window", 3, "--weighting", "harmonic", "--dim", 2)
    run("train", "ppmi", "counts", "-o", "from-counts", "--dim", 2)
    assert Path("from-text").read_bytes() == Path("from-counts").read_bytes()
    expected = jaxvec.load("from-text")
    for inputs in (["stanford"], ["stanford/cooccurrence.bin"], sorted(Path("stanford").iterdir())):
        assert run("train", "ppmi", *inputs, "-o", "model", "--dim", 2)[0] == 0
        actual = jaxvec.load("model")
        assert actual["a1"] @ actual["a2"] == pytest.approx(expected["a1"] @ expected["a2"], rel=1e-3)
    for arguments, message in [
        ("train glove counts -o model --window 15", r"made with window \(--window\) = 3"),
        ("train glove stanford -o model --max-vocab 5", "made elsewhere"),
        ("train glove counts counts -o model", "Give it alone"),
        ("train ppmi stanford -o model --one-sided", "made elsewhere"),
        ("train hal stanford -o model", "--one-sided"),
        ("train lsa stanford -o model", "needs the text"),
        ("train hal counts -o model", "--one-sided"),
        ("train lsa counts -o model", "needs the text"),
        ("train skipgram counts -o model", "needs the text"),
        ("train glove counts -o counts", "also an input"),
        ("cooccur counts -o model", "not a counts file"),
        ("cooccur stanford -o stanford --to stanford", "also an input"),
    ]:
        status, _, errors = run(*arguments.split())
        assert status == 1
        assert re.search(message, errors)


@pytest.mark.parametrize("word", ["a\fb", "한" * 334])
def test_write_stanford_rejects_unsupported_words(word, tmp_path):
    with pytest.raises(InputError, match="cannot take the word"):
        jaxvec.write_stanford(jaxvec.counts_from_matrix(np.ones((2, 2)), ["a", word]), tmp_path)
    with pytest.warns(jaxvec.JaxvecWarning, match="reserves <unk>"):
        jaxvec.write_stanford(jaxvec.counts_from_matrix(np.ones((2, 2)), ["a", "<unk>"]), tmp_path)
