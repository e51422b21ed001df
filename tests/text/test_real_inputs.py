"""Realistic files and Python objects are parsed correctly, or raise an error that states the fix."""

import json
import subprocess
import sys
import tracemalloc
import zipfile
from functools import partial

import numpy as np
import pandas
import polars
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import jaxvec
from jaxvec import PPMI, Classifier, Doc2Vec, InputError, JaxvecWarning, Sessions, Texts
from jaxvec.evaluation.question_files import Analogy, read_test_set
from jaxvec.text.documents import Reader
from jaxvec.text.runs import iterate_token_lists
from jaxvec.text.stream import GUESS, open_stream

train = partial(jaxvec.train, quiet=True)
RAW_LINE = "War, he said, is over. The war ended, and music began.\n"
TOKENIZED_LINE = "the war is over , and the music began .\n"


def read_lines(source, tokenizer=None, reports=None):
    reader = Reader(report=(reports if reports is not None else []).append)
    return list(iterate_token_lists(open_stream(source, tokenizer, reader=reader).runs))


def read_order(write, times, **options):
    """Return the positions of `times` in the order in which `Sessions` sorts them."""
    rows = "".join(f'u,{index},"{time}"\n' for index, time in enumerate(times))
    (items,) = read_lines(Sessions(write(f"user,item,time\n{rows}"), 2, 1, 3, **options))
    return list(map(int, items))


@pytest.mark.parametrize("name", ["licensed_reviews.csv", "license.csv", "readme_texts.csv"])
def test_directory_reader_reads_data_files_and_reports_skipped_count(name, write, tmp_path):
    files = {"reviews.csv": "text\na b\n", name: "text\nc d\n", "README.md": "About it.", ".hidden": "x"}
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for file_name, content in files.items():
            archive.write(write(content, f"data/{file_name}"), file_name)
    for source in tmp_path / "data", tmp_path / "data.zip":
        reports = []
        assert read_lines(source, reports=reports) == [["c", "d"], ["a", "b"]]
        assert "Skipped 2 of the files" in reports[0]


@pytest.mark.parametrize("tokenized_count", [300, 150_000])
def test_tokenizer_detection_rejects_mixed_tokenized_and_raw_text(tokenized_count, write, tmp_path):
    write(TOKENIZED_LINE * tokenized_count, "data/a.txt")
    write(RAW_LINE * (tokenized_count // 10), "data/b.txt")
    with pytest.raises(InputError, match=r"raw prose, as in .*b\.txt.*a\.txt.*--tokenizer words"):
        list(open_stream(tmp_path / "data", GUESS).runs)


def test_tokenizer_detection_samples_beyond_first_lines(write):
    lines = read_lines(write("a title\n" * 80_000 + RAW_LINE * 30_000), GUESS)
    assert lines[-1][:2] == ["war", ","]


def test_table_reader_counts_rows_without_text_column(write):
    path = write('{"text":"a fine film"}\n' * 300 + '{"body":"a dull film"}\n' * 3000)
    with pytest.raises(InputError, match="3,000 of 3,300 rows lack the column 'text'"):
        read_lines(path)
    reports = []
    assert sum(map(bool, read_lines(Texts(path, "body"), reports=reports))) == 3000
    assert "300 of 3,300 rows have no text" in reports[-1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,text\n1,'tis good\n2,the dogs'\n", [["'tis", "good"], ["the", "dogs'"]]),
        ('id\ttext\n1\t"open here\n2\tclosed"\n', [['"open', "here"], ['closed"']]),
        ('id,text\n1,"a \\"b\\" c"\n2,"d e"\n', [["a", '"b"', "c"], ["d", "e"]]),
        ("text,n\n#tag here,1\nb #c,2\n", [["#tag", "here"], ["b", "#c"]]),
        ("sep=;\nid;text\n1;a, b\n2;c, d\n;\n;\n", [["a,", "b"], ["c,", "d"]]),
        ("a, b\tx\nc, d\ty\n", [["a,", "b"], ["c,", "d"]]),
        ("id,text\n1,a b\n  \n2,c d\n", [["a", "b"], ["c", "d"]]),
        ("#REF!,a b,x\n2,c d,x\n3,e f,x\n", [["a", "b"], ["c", "d"], ["e", "f"]]),
        (",text\n0,a b\n1,c d\n", [["a", "b"], ["c", "d"]]),
        ("a b\t0\t\t\nc d\t1\t0\t1\ne f\t0\t\t\n", [["a", "b"], ["c", "d"], ["e", "f"]]),
        ("1::a b::x\n2::c d::y\n", [["a", "b"], ["c", "d"]]),
    ],
)
def test_dialect_never_alters_the_text(content, expected, write):
    assert read_lines(write(content, "table[1].csv")) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a b\n" + "2,c, d\n" * 9, "line 3: expected 2 columns, not 3"),
        ('id,text\n1,"a\nb"\n' + "2,c d\n" * 500 + '3,"never closed\n4,e f\n', "line 504: a quotation mark"),
        ("a b,c d|e f\ng h,i j|k l\n", "',' or at '|'.*--separator"),
    ],
    ids=["ragged", "unclosed quote", "two separators"],
)
def test_table_reader_rejects_inconsistent_dialect(content, message, write):
    with pytest.raises(InputError, match=message):
        read_lines(write(content, "table.csv"))


def test_separator_option_selects_dialect(write, run, tmp_path):
    path = write("a b,c d|e f\ng h,i j|k l\n", "table.csv")
    assert read_lines(Texts(path, 2, separator="|")) == [["e", "f"], ["k", "l"]]
    assert run("encode", path, "-o", tmp_path / "out", "--separator=,", "--text-column=1")[0] == 0
    assert read_lines(tmp_path / "out") == [["a", "b"], ["g", "h"]]


def test_header_option_overrides_detection(write, run, tmp_path):
    path = write("cat,milk\ndog,bone\ndog,bone\n", "log.csv")
    flags = "encode", path, "-o", tmp_path / "out", "--item-column=2", "--session-column=1"
    for flag, expected in ("--header", []), ("--no-header", [["milk"]]):
        assert run(*flags, flag)[0] == 0
        assert read_lines(tmp_path / "out") == [*expected, ["bone", "bone"]]
    assert read_lines(Sessions(write("u1,milk\nu2,bone\nu2,bone\n"), 2, 1)) == [["milk"], ["bone", "bone"]]


def test_tokenizer_detection_ignores_abbreviations(write):
    text = (
        "the war is over and the music began\n" * 300
        + "mr. li of acme corp. and mr. wu of foo inc. said\n" * 8
    )
    assert len(read_lines(write(text * 10), GUESS)) == 3080


def test_tsv_reader_accepts_late_quoted_line_break(tmp_path):
    texts = ['a "fine" film'] * 350 + ["two\nlines"]
    for has_index in True, False:
        pandas.DataFrame({"text": texts}).to_csv(tmp_path / "table.tsv", sep="\t", index=has_index)
        assert read_lines(tmp_path / "table.tsv") == list(map(str.split, texts))


@pytest.mark.parametrize("line", ['He said, "so it is".\n', "long words "])
def test_header_detection_supports_cells_longer_than_sample(line, tmp_path):
    books = [line * 15_000, line * 9]
    pandas.DataFrame({"book": books, "year": [1900, 1901]}).to_csv(tmp_path / "books.csv", index=False)
    assert read_lines(Texts(tmp_path / "books.csv", 1)) == list(map(str.split, books))


def test_table_reader_accepts_all_data_frame_types():
    table = pa.table({"id": [1, 2], "comment": ["a b", "c d"]})
    batches = [table.to_batches()[0].slice(0, 0), *table.to_batches()]
    for frame in (
        pa.Table.from_batches(batches),
        pa.RecordBatchReader.from_batches(table.schema, batches),
        table.append_column("score", pa.array(np.float16([1, 2]))),
        polars.from_arrow(table).lazy(),
        table.to_pandas().astype({"comment": "category"}).set_axis([7, 3]),
    ):
        assert read_lines(frame) == [["a", "b"], ["c", "d"]]


def test_integer_column_label_takes_precedence_over_position():
    frame = pandas.DataFrame([["a b", "c d"]])
    assert [read_lines(Texts(frame, label)) for label in (0, 1)] == [[["a", "b"]], [["c", "d"]]]
    with pytest.raises(InputError, match="no column 2"):
        read_lines(Texts(frame, 2))


def test_word_length_limit_applies_to_decoded_text(write):
    record = {"text": "语言" * 9000, "image": "QUJD" * 600_000, "day": "2020-01-01T00:00:00"}
    path = write((json.dumps(record) + "\n") * 2)
    assert read_lines(path) == [[record["text"]]] * 2
    assert read_lines(Texts(path, "day")) == [[record["day"]]] * 2
    with pytest.raises(InputError, match="line 1: more than 100,000 characters"):
        read_lines(Texts(path, "image"))


def test_basket_reader_treats_each_cell_as_item(write):
    expected = [["green tea", "rye bread", "jam"], ["rye bread"]]
    for name in "baskets.csv", "baskets.txt":
        assert read_lines(write("green tea,rye bread,jam\nrye bread\n", name), GUESS) == expected
    assert len(read_lines(write("green tea,rye bread,jam\nrye bread\njam,green tea\nrye bread,jam\n"))) == 4
    padded = write("green tea,rye bread,jam\noat milk,black tea,\n", "padded.csv")
    with pytest.raises(InputError, match="--baskets"):
        read_lines(padded)
    assert read_lines(Texts(padded, baskets=True)) == [expected[0], ["oat milk", "black tea"]]


def test_sessions_skip_and_count_events_without_session_id(write):
    path = write("user,item\nNA,a\n1,b\n1,c\nNULL,d\n,e\n")
    for source in path, pandas.read_csv(path):
        with pytest.warns(JaxvecWarning, match="skipped 3 of the log's 5 rows"):
            assert read_lines(Sessions(source, "item", "user")) == [["b", "c"]]


@pytest.mark.parametrize(
    ("items", "expected"),
    [("250 250.0 007", "250 250.0 007"), ("250.0 7.0", "250 7"), ("NA None tea", "NA None tea")],
)
def test_items_are_text_unless_all_are_integral_floats(items, expected, write):
    path = write("user,item\n" + "".join(f"u,{item}\n" for item in items.split()))
    assert read_lines(Sessions(path, "item", "user")) == [expected.split()]


def test_sessions_accept_movielens_ratings(write):
    path = write("1::10::5::1000000002\n1::11::4::1000000001\n2::10::5::1000000001\n", "ratings.dat")
    assert read_lines(Sessions(path, 2, 1, 4)) == [["11", "10"], ["10"]]
    with pytest.raises(InputError, match="--item-column"):
        read_lines(path)


def test_table_reader_preserves_row_order_across_buffers(write, monkeypatch):
    monkeypatch.setattr("jaxvec.text.tables.delimited.MAX_ROW_BYTES", 1 << 12)
    items = [f"i{index}" for index in range(50_000)]
    path = write("user,item,time\n" + "".join(f"u,{item},2024-01-01\n" for item in items))
    assert read_lines(Sessions(path, "item", "user", "time")) == [items]
    assert read_lines(Texts(path, "item")) == [[item] for item in items]


def test_sessions_continue_across_runs(monkeypatch):
    monkeypatch.setattr("jaxvec.text.tables.sessions.RUN_TOKENS", 4)
    users = np.repeat(list("abcde"), [4, 1, 9, 2, 4])
    frame = pandas.DataFrame({"user": users, "item": np.arange(len(users))})
    expected = [[str(item) for item in group["item"]] for _, group in frame.groupby("user")]
    assert read_lines(Sessions(frame, "item", "user")) == expected


@pytest.mark.parametrize(
    "times",
    [
        ["01/15/00", "12/30/99"],
        ["1/13/2024 1:30 PM", "1/13/2024 9:30 AM"],
        ["2024.01.01", "2023.12.31"],
        ["2024-01-01 08:30:00 +0000", "2024-01-01 09:00:00 +0100"],
        ["2024-01-01T08:30:00Z", "2024-01-01T09:00:00+01:00"],
        ["2024-01-01 08:30:00.0000002", "2024-01-01 08:30:00.00000011"],
        ["1700000000000000002", "1700000000000000001"],
        ["01.01.2024 00:00", "31.12.2023 23:59"],
        ["Feb 1, 2024", "Jan 31, 2024"],
        ["Mon, 01 Apr 2024 09:00:00 GMT", "Sun, 31 Mar 2024 10:00:00 GMT"],
        ["Wed Oct 10 20:19:24 +0000 2018", "Wed Oct 10 21:00:00 +0100 2018"],
        ["2024-01-01 09:00:00,2", "2024-01-01 09:00:00,123"],
        ["10:00", "9:00"],
    ],
    ids=lambda times: times[0],
)
def test_sessions_sort_by_parsed_timestamp(times, write):
    assert read_order(write, times) == [1, 0]


def test_sessions_reject_ambiguous_or_missing_timestamps(write):
    dates = ["23.12.31", "24.01.01"]
    with pytest.raises(InputError, match=r"fits ymd and dmy.*--date-order"):
        read_order(write, dates)
    assert [read_order(write, dates, date_order=order) for order in ("ymd", "dmy")] == [[0, 1], [1, 0]]
    with pytest.raises(InputError, match="line 3: the column 3 has no time"):
        read_order(write, [2, "NaN", 1])
    with pytest.raises(InputError, match="no one format"):
        read_order(write, ["13/1/2024", "1/13/2024"])


def test_analogy_reader_ignores_extra_columns(write):
    path = write(",type,word1,word2,word3,target\n0,sky,sun,moon,star,rock\n")
    assert read_test_set(path) == [Analogy(("sun", "moon", "star", "rock"), "sky")]
    path = write("A title\nword3,word1,answer,word2\nstar,sun,rock,moon\n")
    assert read_test_set(path) == [Analogy(("sun", "moon", "star", "rock"), "")]


def test_tagged_documents_provide_words_and_tags(topics, model):
    TaggedDocument = pytest.importorskip("gensim.models.doc2vec").TaggedDocument
    documents = [TaggedDocument(line, [f"d{index % 4}"]) for index, line in enumerate(topics[:40])]
    assert train(iter(documents), Doc2Vec(dim=4, epochs=1)).tags == ["d0", "d1", "d2", "d3"]
    assert read_lines(documents) == topics[:40]
    assert_array_equal(model.embed(documents), model.embed(topics[:40]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda texts: pandas.DataFrame({"id": [5, 6], "text": texts}),
        lambda texts: polars.LazyFrame({"text": texts}),
        lambda texts: np.array(texts)[:, None],
        pandas.Series,
        polars.Series,
        pa.array,
        iter,
    ],
    ids=["frame", "lazy frame", "one column", "pandas", "polars", "arrow", "iterator"],
)
def test_embed_returns_one_row_per_text_for_any_collection(convert, model):
    texts = ["a1 a2", "b1 b2 b3"]
    assert_array_equal(model.embed(convert(texts)), model.embed(texts))
    assert jaxvec.index_texts(model, convert(texts), quiet=True).texts == texts
    assert read_lines(convert(texts)) == list(map(str.split, texts))


def test_embed_rejects_dict_of_texts(model):
    with pytest.raises(InputError, match="iterable of texts"):
        model.embed({"a1": "b1 b2"})


def test_automatic_settings_pass_validation():
    one_word_lines = [["a"], ["b"]] * 20
    assert train(one_word_lines, Doc2Vec(dim=4, window_kind="whole")).settings["window"] == 1
    long_texts = np.arange(2)[:, None].repeat(300_000, axis=1)
    model = train(long_texts, Classifier(dim=2, epochs=1, word_ngrams=1), tags=["a", "b"])
    assert model.settings["batch_size"] == 1 << 20


def test_cli_accepts_inputs_after_options(write, run, tmp_path):
    first, second = write("a b c\n" * 9, "a.txt"), write("d e f\n" * 9, "b.txt")
    assert run("train", "ppmi", first, "-o", tmp_path / "model", second, "--dim=2")[0] == 0
    assert sorted(jaxvec.load(tmp_path / "model").words) == list("abcdef")


def test_vectors_from_text_file_accept_integer_queries(write):
    vectors = train(write("10 11 12 13\n11 12 14 10\n" * 9), PPMI(dim=2)).vectors
    assert vectors.most_similar(11) == vectors.most_similar("11")
    assert_array_equal(vectors.embed([[10, 11]]), vectors.embed(["10 11"]))


def test_table_is_streamed_in_batches(write):
    path = write("user,item\n" + "".join(f"{index % 999},{index % 77}\n" for index in range(600_000)))
    tracemalloc.start()
    event_count = sum(np.count_nonzero(run.ids >= 0) for run in open_stream(Sessions(path, 2, 1)).runs)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (event_count, peak_bytes < 20e6) == (600_000, True)


def test_import_changes_no_global_state():
    code = "import csv, jaxvec; jaxvec.train, jaxvec.evaluate; print(csv.field_size_limit())"
    default_limit = subprocess.check_output(
        [sys.executable, "-c", "import csv; print(csv.field_size_limit())"]
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == default_limit
