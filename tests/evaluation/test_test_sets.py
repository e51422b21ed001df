"""Parsing of word similarity and analogy files in common formats. Ambiguous files are rejected."""

import pytest

import jaxvec
from jaxvec import InputError, WordVectors
from jaxvec.evaluation.question_files import Analogy, Pair, read_test_set

PAIRS = [Pair(("sun", "moon"), 7), Pair(("cat", "dog"), 2.5)]


@pytest.fixture
def parse_test_set(tmp_path):
    def parse_test_set(text, columns=None):
        (tmp_path / "set").write_text(text, "utf-8")
        return read_test_set(tmp_path / "set", columns=columns)

    return parse_test_set


@pytest.mark.parametrize(
    "text",
    [
        "Word1,Word2,1,2,Average Score\nsun,moon,4,10,7.0\ncat,dog,2,3,2.5\n",
        "POS\tword_en_1\tword_en_2\tscore\nN\tsun\tmoon\t7\nN\tcat\tdog\t2.5\n",
        ",similarity,word1,word2\n0,7.0,sun,moon\n1,2.5,cat,dog\n3,,,\n",
        "#WORD1:WORD2:Value:POS1:POS2\nsun:moon:7:n:n\ncat:dog:2.5:n:n\n",
        "word1\tword2\tPOS\tSimLex999\tSimAssoc333\tSD(SimLex)\nsun\tmoon\tN\t7\t1\t0.4\ncat\tdog\tN\t2.5\t0\t1\n",
        "sun\tmoon\t7\t6\t8\t7\ncat\tdog\t2.5\t2\t3\t2\t3\n",
        "word1,word2,similarity,mean_freq\nsun,moon,7,80\ncat,dog,2.5,90\n",
        ",0,1,2\n0,sun,moon,7\n1,cat,dog,2.5\n",
        "7 sun moon\n# A remark in 2 parts\n2.5 cat dog\n",
    ],
)
def test_read_test_set_infers_columns_from_header_or_unambiguous_layout(text, parse_test_set):
    assert parse_test_set(text) == PAIRS


def test_read_test_set_preserves_data_rows_resembling_comments(parse_test_set):
    assert [pair.words[0] for pair in parse_test_set("a\tb\t1\n#tag\ta\t2\n:)\tb\t3\n")] == [
        "a",
        "#tag",
        ":)",
    ]
    assert parse_test_set("GO:1 GO:2 5\n")[0].words == ("GO:1", "GO:2")
    assert parse_test_set(": s\n1 2 3 4\n5 6 7 8\n") == [
        Analogy(tuple("1234"), "s"),
        Analogy(tuple("5678"), "s"),
    ]
    assert len(parse_test_set(": s\na b c d\n#x #y #z #w\n")) == 2


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("sun moon 3.1 7\ncat dog 4.2 2.5\n", [1, 2, 4]),
        ("sun moon N 7 2.7 2.8 2 0.41\ncat dog N 2.5 1.7 2.4 1 0.67\n", [1, 2, 4]),
        ("sky sun moon 7\npet cat dog 2.5\n", [2, 3, 4]),
        ("a,b,similarity,relatedness\nsun,moon,7,9\ncat,dog,2.5,8\n", ["a", "b", "similarity"]),
    ],
)
def test_read_test_set_requires_columns_for_ambiguous_file(text, columns, parse_test_set):
    with pytest.raises(InputError, match=r"cannot tell which column.*--columns"):
        parse_test_set(text)
    assert parse_test_set(text, columns) == PAIRS


def test_evaluate_prefers_exact_match_to_case_folded_match(run, tmp_path):
    vectors = WordVectors(["kır", "kir", "Apple", "apple", "x"], [[1, 0], [0, 1], [1, 0], [-1, 0], [1, 0]])
    (tmp_path / "set").write_text("kır x 9\nkir x 1\napple x 0\nAPPLE x 9\n", "utf-8")
    assert jaxvec.evaluate(vectors, tmp_path / "set").outcomes.tolist() == [1, 0, -1, 1]
    jaxvec.save(vectors, tmp_path / "vectors")
    assert run("evaluate", tmp_path / "vectors", tmp_path / "set", "--columns", 1, 2, 3)[0] == 0
