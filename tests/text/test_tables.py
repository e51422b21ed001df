"""Tables and logs as corpora, and structured files that must not be parsed as prose."""

import csv
import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet
import pytest

import jaxvec
from jaxvec import InputError, JaxvecWarning, Sessions, Texts
from jaxvec.text.runs import iterate_token_lists
from jaxvec.text.stream import GUESS, open_stream

TEXTS = ["the king said so", 'a "quoted" word , too', "two\nlines here", "비가 와요", "nan"]
LINES = [text.split() for text in TEXTS]
COLUMNS = {"review_id": [7, 8, 9, 10, 11], "comment": TEXTS, "stars": ["good", "bad", "good", "bad", "bad"]}
ROWS = list(zip(*COLUMNS.values(), strict=True))


def read_lines(source, tokenizer=None):
    return [line for line in iterate_token_lists(open_stream(source, tokenizer).runs) if line]


def serialize_csv(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue().encode()


def serialize_parquet():
    pyarrow.parquet.write_table(pa.table(COLUMNS), data := io.BytesIO())
    return data.getvalue()


@pytest.mark.filterwarnings("ignore:read .* as a table")
@pytest.mark.parametrize(
    "data",
    [
        serialize_csv([COLUMNS, *ROWS]),
        serialize_csv(ROWS),
        b"\xef\xbb\xbfMy reviews;;\r\n;;\r\n" + serialize_csv([COLUMNS, *ROWS], delimiter=";"),
        serialize_csv([COLUMNS, *ROWS], delimiter="\t"),
        serialize_csv([COLUMNS, *ROWS], quoting=csv.QUOTE_ALL),
        "\n\n".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) for row in ROWS).encode(),
        "".join(json.dumps({"tokens": line, "year": 1}) + "\n" for line in LINES).encode(),
        "".join(f"__label__a __label__b {' '.join(line)}\n" for line in LINES).encode(),
        serialize_parquet(),
    ],
    ids=range(9),
)
def test_table_reader_extracts_text_for_any_name_or_compression(data, write):
    with zipfile.ZipFile(archive := write(b"", "all.zip"), "w") as zip_file:
        zip_file.writestr("table", data)
    assert read_lines(write(data)) == read_lines(write(gzip.compress(data))) == read_lines(archive) == LINES


@pytest.mark.parametrize("create_frame", [pandas.DataFrame, polars.DataFrame, pa.table])
def test_reader_accepts_frames_columns_and_text_lists(create_frame):
    frame = create_frame({name: [*cells, None] for name, cells in COLUMNS.items()})
    assert (
        read_lines(frame)
        == read_lines(Texts(frame, "comment"))
        == read_lines(frame["comment"])
        == read_lines(TEXTS)
        == LINES
    )
    assert read_lines(Texts(frame, 3)) == [[word] for word in COLUMNS["stars"]]
    assert read_lines(create_frame({"walk": [[1, 2], [3]]})["walk"]) == [["1", "2"], ["3"]]


def test_ambiguous_table_error_lists_columns(write, run):
    path = write("Q,A,label\n비가 와요,우산 챙기세요.,0\n")
    with pytest.raises(InputError, match=r"'Q', 'A', 'label'.*--text-column"):
        read_lines(path)
    assert read_lines(Texts(path, "a")) == [["우산", "챙기세요."]]
    assert read_lines(Texts(path, 0))[0] == ["Q,A,label"]
    assert read_lines(write('{"id": "1", "text": "\\ubc14\\ub2e4 \\ud83d"}\n')) == [["바다"]]
    assert read_lines(write('text\n"a, b"\nc\n', "one.csv")) == [["a,", "b"], ["c"]]
    for source, message in [
        (Texts(write("a,b\n1,2\n", "x.csv"), "c"), "no column 'c'. Its columns are 'a', 'b'"),
        (Texts(write("just prose\n", "y"), "text"), "not a table"),
        (write("id,text\n1,a b\n2,c d\n3,e, f\n", "z.csv"), "line 4: expected 2 columns"),
        (write('{"text": "a"}\n{"text": \n', "w"), "line 2"),
        (write(serialize_parquet()[:-20], "v"), "Parquet"),
    ]:
        with pytest.raises(InputError, match=message):
            read_lines(source)


@pytest.mark.parametrize(
    "header",
    ["id,text,\n", "Time,What did you think?,Score\n", "0,1,2\n", ""],
    ids=["gap", "long", "pandas", "none"],
)
def test_table_reader_skips_header_and_preserves_all_rows(header, write):
    rows = "".join(f"{n},line number {n} here,{'' if 'text' in header else n % 2}\n" for n in range(9))
    assert [line[2] for line in read_lines(write(header + rows, "table.csv"))] == list("012345678")


def test_table_reader_reports_all_omitted_data(write):
    with pytest.warns(JaxvecWarning, match="as a table, with its text in column 2"):
        read_lines(write("Thanks,see you there\nSorry,we left early\n" * 9))
    assert len(read_lines(write("text\nplain words\n" + "well; more words\n" * 9, "one.csv"))) == 10
    for text, name, message in [
        ('id,text\n1,"Jaws" is good\n2,so is this\n', "quote.csv", "line 2"),
        ('{"version": "The first", "data": [{"context": "a b"}]}', "squad", "one JSON document"),
        ('{"source": "Common Crawl", "data": {"text": "a b"}}\n' * 3, "nested", "'source', 'data'"),
        ("".join(f"{n}\t{2 * n}\t3\t88125094{n}\n" for n in range(9)), "u.data", "--item-column"),
        ('"a b"\n"c d"\n', "strings.jsonl", "not prose"),
    ]:
        with pytest.raises(InputError, match=message):
            read_lines(write(text, name))


def test_table_and_plain_text_train_identical_models(topics, model, write, run, tmp_path):
    rows = [("id", "first", "second"), *((n, "x y", " ".join(line)) for n, line in enumerate(topics))]
    path = write(serialize_csv(rows))
    assert run("train", "skipgram", path, "--text-column=second", "--dim=8", "-o", tmp_path / "model")[0] == 0
    np.testing.assert_array_equal(jaxvec.load(tmp_path / "model").matrix, model.vectors.matrix)
    assert jaxvec.train(path, jaxvec.PPMI(dim=2), text="second", quiet=True).words == model.words


def test_table_reader_uses_bounded_memory(write):
    path = write(gzip.compress(b"id,text\n" + (b"1," + b"aaaaaaaaa " * 100 + b"\n") * 60_000, 1))
    tracemalloc.start()
    token_count = sum(np.count_nonzero(run.compact_words().ids >= 0) for run in open_stream(path).runs)
    assert (token_count, tracemalloc.get_traced_memory()[1] < 40e6) == (6_000_000, True)
    tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    [
        "The king, he said, left.\n" * 9,
        "the king , he said , left .\n" * 9,
        "a\tb\tc\nd\te\tf\n" * 9,
        "1\t2\n3\t4\n5\t6\n",
        "401.9 250.00 272.4\n414.01 428.0 427.31 584.9\n",
        "<s> <unk> is a word </s>\n" * 3,
        "[1] A note\n{x} y\n",
        "He had 1,000 men.\nShe had 2,500 more of them.\n",
    ],
)
def test_format_detection_recognizes_plain_text(text, write):
    assert read_lines(write(text)) == [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('[\n  {"text": "a b"}\n]', "JSON"),
        ('{\n  "data": ["a b"]\n}', "JSON"),
        ('["a", "b"]\n["c"]\n', "JSON"),
        ("['a', 'b']\n", "Python"),
        ('<?xml version="1.0"?>\n<a>b c</a>', "XML"),
        ('<doc id="1" title="A">\nb c\n</doc>', "XML"),
        ("1\n00:00:01,000 --> 00:00:02,000\nHello there\n", "subtitles"),
        ("# text = A b\n" + "".join(f"{n}\ta\ta\tX\t_\t_\t0\troot\t_\t_\n" for n in (1, 2)), "CoNLL"),
        ("EU NNP B-ORG\nrejects VBZ O\nit PRP O\n", "CoNLL"),
        ("L1 +++$+++ u0 +++$+++ They do not!\n" * 3, "long separator"),
        ("[0, 1, 2]\n[3, 4]\n", "JSON"),
        ("-- dump\nCREATE TABLE t (a text);\n", "SQL"),
        ("2 2\na 0.1 0.2\nb 0.3 -4e-05\n", "word vectors"),
    ],
)
def test_unsupported_format_error_names_format(text, kind, write):
    with pytest.raises(InputError, match=f"corpus is .*{kind}"):
        read_lines(write(text))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("The king, he said, left.", "the"),
        ("İki kedi, dedi.", "iki"),
        ("The king , Mr. Li , said .", "The"),
        ("배/NNG 를/JKO ./SF", "배/NNG"),
        ("GO:0008150 GO:0003674", "GO:0008150"),
        ("我 喜欢 北京 。", "我"),
    ],
)
def test_tokenizer_detection_splits_only_raw_prose(text, first, write):
    assert read_lines(write(text), GUESS)[0][0] == first


@pytest.mark.parametrize("text", ["我喜欢北京的秋天。天气很好。", "今日はいい天気ですね。"])
def test_tokenizer_detection_rejects_text_without_spaces(text, write):
    with pytest.raises(InputError, match=r"no spaces.*jieba"):
        read_lines(write(text), GUESS)


def test_directory_reader_reads_each_file_once(write, tmp_path):
    write("About these shards.", "shards/README.md")
    for number in range(2):
        jaxvec.encode([["a", str(number)]], tmp_path / f"shards/{number}.enc", quiet=True)
    assert read_lines(tmp_path / "shards") == [["a", "0"], ["a", "1"]]
    write("b c", "shards/more.txt")
    with pytest.raises(InputError, match="may be a copy"):
        read_lines(tmp_path / "shards")
    (tmp_path / "texts/link").symlink_to(write("a b", "texts/a.txt"))
    (tmp_path / "texts/loop").symlink_to(tmp_path / "texts")
    jaxvec.encode(tmp_path / "texts", tmp_path / "texts/a.enc", quiet=True)
    write("a 0.5 0.25\nb 0.5 1.5\n", "texts/vectors.txt")
    with pytest.warns(JaxvecWarning, match="vectors.txt"):
        assert read_lines(tmp_path / "texts") == [["a", "b"]]


@pytest.mark.parametrize(
    "times",
    [
        [9, 10, 100, 5, 6],
        ["2026-12-31 23:00", "2027-01-01T09:00:00", "2027-01-01 10:00", "2026-01-01", "2026-01-02"],
        ["12/31/2026 9:00", "12/31/2026 10:00", "1/1/2027 8:00", "2/1/2026 0:00", "10/1/2026 0:00"],
    ],
)
def test_sessions_are_independent_of_row_order(times, write):
    events = list(zip(["u2", "u2", "u2", "u1", "u1"], ["red hat", "b", "c", "b", "d"], times, strict=True))
    for order in ([0, 1, 2, 3, 4], [2, 4, 0, 3, 1]):
        path = write(serialize_csv([("user", "item", "when"), *(events[n] for n in order)]))
        for source in (path, pandas.read_csv(path)):
            assert read_lines(Sessions(source, "item", "user", "when")) == [["b", "d"], ["red hat", "b", "c"]]


def test_sessions_train_on_ids_and_reject_ambiguous_logs(write, run, tmp_path):
    path = write(serialize_csv([("s", "i", "t"), *((n % 9, n % 7, "1/2/2027") for n in range(99))]))
    flags = ["train", "ppmi", path, "-o", tmp_path / "model", "--dim=2"]
    assert run(*flags, "--item-column=i", "--session-column=s")[0] == 0
    assert 3 in jaxvec.load(tmp_path / "model")
    assert "--item-column" in run(*flags)[2]
    assert "--session-column" in run(*flags, "--item-column=i")[2]
    assert "order of the times" in run(*flags, "--item-column=i", "--session-column=s", "--time-column=t")[2]
    with pytest.warns(JaxvecWarning, match="skipped 1 of the log's 2 rows"):
        assert read_lines(Sessions(write("s,i\n1,2\n1,\n"), "i", "s")) == [["2"]]
