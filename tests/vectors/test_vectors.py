import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import jaxvec
from jaxvec import InputError, UnknownWordError, WordVectors
from jaxvec.evaluation import analogies
from jaxvec.vectors import similarity

VECTORS_2D = WordVectors(["east", "north", "west", "한국", "zero"], [[1, 0], [0, 1], [-1, 0], [2, 1], [0, 0]])
PAIRS = "east\tnorth\t5.5\neast\twest\t1\neast\t한국\t9\neast\tunknown\t3\n"


@pytest.fixture(scope="module")
def vector_pair():
    """Return equal random `WordVectors` and `KeyedVectors` for gensim's test sets, with case variants."""
    KeyedVectors = pytest.importorskip("gensim.models").KeyedVectors
    datapath = pytest.importorskip("gensim.test.utils").datapath
    with open(datapath("questions-words.txt")) as questions_file, open(datapath("wordsim353.tsv")) as pairs:  # noqa: PTH123
        questions = [line.split() for line in questions_file if line[0] != ":"]
        words = [word for question in questions for word in question] + pairs.read().split()
    words = list(dict.fromkeys(words + [word.lower() for word in words[::3]]))
    rng = np.random.default_rng(0)
    vectors = {word: rng.normal(size=20) for word in words}
    for a, b, *_ in questions:  # Add a common offset, so that many analogies hold.
        vectors[b] = vectors[a] + rng.normal(0.5, 0.5, 20)
    reference = KeyedVectors(20)
    reference.add_vectors(words, np.float32([vectors[word] for word in words]))
    return WordVectors(words, reference.vectors), reference


def test_most_similar_agrees_with_gensim(vector_pair):
    for query in (["king"], [["king", "woman"], ["man"]], [[vector_pair[1]["Paris"], "Italy"], "France"]):
        actual, reference = (dict(vectors.most_similar(*query, topn=7)) for vectors in vector_pair)
        assert list(actual) == list(reference)
        assert actual == pytest.approx(reference, abs=1e-5)


@pytest.mark.parametrize("top_words", [500, 300_000])
def test_analogies_agree_with_gensim(vector_pair, top_words):
    datapath = pytest.importorskip("gensim.test.utils").datapath
    actual = jaxvec.evaluate(vector_pair[0], datapath("questions-words.txt"), top_words)
    score, sections = vector_pair[1].evaluate_word_analogies(datapath("questions-words.txt"), top_words)
    assert 0.1 < score < 0.99
    assert actual.score == pytest.approx(score, abs=1e-3)
    assert actual.total == 19544
    assert {name: part.answered for name, part in actual.sections.items()} == {
        part["section"]: len(part["correct"] + part["incorrect"]) for part in sections[:-1]
    }


def test_similarity_agrees_with_gensim(vector_pair):
    # gensim takes the earliest of a word's spellings even if another is exact, so keep only that one.
    datapath = pytest.importorskip("gensim.test.utils").datapath
    lowercase_words = [word.lower() for word in vector_pair[0].words[:1200]]
    rows = sorted({lowercase_words.index(word) for word in lowercase_words})
    deduplicated = WordVectors([vector_pair[0].words[row] for row in rows], vector_pair[0].matrix[rows])
    actual = jaxvec.evaluate(deduplicated, datapath("wordsim353.tsv"))
    pearson, spearman, missing = vector_pair[1].evaluate_word_pairs(
        datapath("wordsim353.tsv"), restrict_vocab=1200
    )
    assert (actual.score, actual.pearson) == pytest.approx((spearman[0], pearson[0]), abs=1e-3)
    assert 1 - actual.coverage == pytest.approx(missing / 100)


def test_most_similar_returns_unique_words_without_nan():
    assert [word for word, _ in VECTORS_2D.most_similar("east", topn=99)] == ["한국", "north", "zero", "west"]
    assert VECTORS_2D.similarities("zero").tolist() == [0] * 5
    with pytest.raises(InputError, match="zeros"):
        VECTORS_2D.most_similar("zero")
    assert len(VECTORS_2D.most_similar(np.array([1.0, 0.0]), topn=99)) == 5


def test_most_similar_accepts_lists_as_vectors():
    assert (
        VECTORS_2D.most_similar([0, 1], None, 1)
        == VECTORS_2D.most_similar(None, [[0.0, -1.0]], 1)
        == [("north", 1)]
    )


@pytest.mark.parametrize("query", [[], ["east", 5], [[("east", np.nan)]], [np.ones(3)], ["east", None, 0]])
def test_most_similar_rejects_invalid_queries(query):
    with pytest.raises(InputError):
        VECTORS_2D.most_similar(*query)


def test_lookups_follow_the_tokenizer_and_suggest_spellings():
    assert unicodedata.normalize("NFD", "한국") in VECTORS_2D
    assert "East" not in VECTORS_2D
    assert VECTORS_2D.find(5) is None
    assert WordVectors(VECTORS_2D.words, VECTORS_2D.matrix, "words")["East"].tolist() == [1, 0]
    with pytest.raises(UnknownWordError, match=r"'nort' is not among the 5 words. Did you mean 'north'"):
        VECTORS_2D.most_similar("nort")


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        "\ufeff" + PAIRS.replace("\n", "\r\n").upper(),
        "# A comment\nWord 1,Word 2,Human (mean)\n" + PAIRS.replace("\t", ","),
        "My ratings;;\n;;\na;b;score\n" + PAIRS.replace("\t", ";").replace(".", ","),
        ",word1,word2,score\n"
        + "".join(f"{n},{line}\n" for n, line in enumerate(PAIRS.replace("\t", ",").split())),
        '1\teast\tn\tnorth\tn\t" a context\t5.5\n2\teast\tn\twest\tv\tb\t1\n'
        "3\teast\tn\t한국\tn\tc\t9\n4\tx\tn\ty\tn\td\t3",
        PAIRS.replace("\t", "  ").replace("5.5", "５．５"),
        "".join('"' + line.replace("\t", '", "') + '"\n' for line in PAIRS.splitlines()),
        "a\tb\tPOS\tscore\tSD\neast\tnorth\tN\t5.5\t9\neast\twest\tN\t1\t8\neast\t한국\tN\t9\t1\nx\ty\tN\t3\t0",
    ],
)
def test_evaluate_accepts_pair_file_variants(text, tmp_path):
    (tmp_path / "pairs").write_bytes(text.encode())
    result = jaxvec.evaluate(VECTORS_2D, tmp_path / "pairs")
    assert (result.kind, result.answered, result.total) == ("similarity", 3, 4)
    assert result.score == pytest.approx(1)


def test_evaluate_reports_coverage(tmp_path):
    (tmp_path / "set").write_text(
        ": known\nzero east north 한국\n: unknown\n# A remark\n" + "a b c d\n" * 9, "utf-8"
    )
    result = jaxvec.evaluate(VECTORS_2D, tmp_path / "set")
    assert (result.score, result.coverage) == (1, 0.1)
    assert np.isnan(result.sections["unknown"].score)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no items"),
        (PAIRS + "east\twest\n", "line 5"),
        (PAIRS + "total\t\t18.5\n", "line 5"),
        *((f"east\twest\t{rating}\n" + PAIRS, "line 1") for rating in ["NA", "", "#REF!", "about 5.5"]),
        ("a b c d\na b c\n", "line 2"),
        ("a,b,id,score\neast,west,1,n/a\neast,north,2,5\n", "line 2"),
    ],
)
def test_invalid_test_set_error_includes_line_number(text, message, tmp_path):
    (tmp_path / "set").write_text(text, "utf-8")
    with pytest.raises(InputError, match=message):
        jaxvec.evaluate(VECTORS_2D, tmp_path / "set")


def test_analogy_reader_skips_title_and_header(tmp_path):
    (tmp_path / "set").write_text("Analogies\nWord1,Word2,Word3,Word4\nzero,east,north,한국\n", "utf-8")
    assert jaxvec.evaluate(VECTORS_2D, tmp_path / "set").total == 1


@pytest.mark.filterwarnings("ignore:Call to deprecated")
def test_weighted_analogy_and_similarity_queries_agree_with_gensim(vector_pair):
    vectors, reference = vector_pair
    weighted = [("king", 2.0), "woman"], [("man", -0.5)]
    for neighbors, expected in [
        (
            vectors.most_similar(*weighted, top_words=300),
            reference.most_similar(*weighted, restrict_vocab=300),
        ),
        (vectors.analogy("man", "king", "woman"), reference.most_similar(["king", "woman"], ["man"])),
        (
            vectors.analogy("man", "king", "woman", method="3cosmul"),
            reference.most_similar_cosmul(["king", "woman"], ["man"]),
        ),
    ]:
        assert [word for word, _ in neighbors] == [word for word, _ in expected]
        assert dict(neighbors) == pytest.approx(dict(expected), abs=1e-5)
    words = vectors.words[:40:3]
    assert vectors.similarity("man", "king") == pytest.approx(reference.similarity("man", "king"), abs=1e-6)
    assert vectors.similarity(words[:3], words[3:]) == pytest.approx(
        reference.n_similarity(words[:3], words[3:]), abs=1e-6
    )
    with pytest.warns(jaxvec.JaxvecWarning, match="'absent'"):
        assert vectors.doesnt_match([*words, "absent"]) == reference.doesnt_match(words)
    np.testing.assert_allclose(
        vectors.similarities("man"), reference.most_similar("man", topn=None), atol=1e-6
    )
    for normalize in (True, False):
        means = jaxvec.mean_vectors(
            vectors, [" ".join(words * 2), ["absent", "man"], ""], normalize=normalize
        )
        expected = [
            reference.get_mean_vector(text, pre_normalize=normalize) for text in (words, ["absent", "man"])
        ]
        np.testing.assert_allclose(means, [*expected, np.zeros(20)], atol=1e-6)


@pytest.mark.parametrize("topn", [1, 7, 5000])
def test_batched_queries_equal_single_ones(topn, vector_pair, monkeypatch):
    monkeypatch.setattr(similarity, "WORDS_PER_BLOCK", 100)
    monkeypatch.setattr(similarity, "QUERIES_PER_BLOCK", 8)
    vectors = vector_pair[0]
    queries = [*vectors.words[::70], vectors["king"]]
    for query, neighbors in zip(queries, vectors.most_similar_each(queries, topn), strict=True):
        assert dict(neighbors) == pytest.approx(dict(vectors.most_similar(query, topn=topn)), abs=1e-5)
        assert neighbors == sorted(neighbors, key=lambda pair: -pair[1])


def test_matrix_is_read_only_and_assignment_updates_queries():
    input_matrix = np.array([[1, 0], [1, 0]], np.float32)
    vectors = WordVectors("ab", input_matrix)
    assert vectors.most_similar("a") == [("b", 1)]
    with pytest.raises(ValueError, match="read-only"):
        vectors.matrix[1] *= 2
    assert input_matrix.flags.writeable
    vectors.matrix = vectors.matrix * np.array([[1], [-1e30]])
    assert vectors.most_similar("a") == [("b", -1)]


@pytest.mark.parametrize(
    "text",
    ["word1,word2,id,Similarity\na,b,1,9\na,c,2,3\n", "WordSim set 1\na\tb\t9\na\tc\t3\n"],
)
def test_pair_reader_selects_rating_by_header_and_skips_title(text, tmp_path):
    (tmp_path / "set").write_text(text)
    assert jaxvec.evaluate(VECTORS_2D, tmp_path / "set").ratings.tolist() == [9, 3]


def test_gensim_api_errors_name_jaxvec_equivalent(model):
    for call, message in [
        (lambda: model.wv, "model.vectors"),
        (lambda: model.vectors.index_to_key, "vectors.words"),
        (lambda: jaxvec.SkipGram(vector_size=3), "Use dim"),
        (lambda: jaxvec.SkipGram([["a", "b"]]), "jaxvec.train"),
    ]:
        with pytest.raises((AttributeError, TypeError), match=message):
            call()


@pytest.mark.parametrize("method", ["3cosadd", "3cosmul"])
def test_analogy_evaluation_agrees_with_single_queries(method, vector_pair, tmp_path, monkeypatch):
    datapath = pytest.importorskip("gensim.test.utils").datapath
    monkeypatch.setattr(analogies, "WORDS_PER_BLOCK", 64)
    vectors = WordVectors(map(str, range(len(vector_pair[0]))), vector_pair[0].matrix)
    lines = Path(datapath("questions-words.txt")).read_text().splitlines()[1::97]
    questions = [
        [str(vector_pair[0].index(word)) for word in line.split()] for line in lines if line[0] != ":"
    ]
    (tmp_path / "set").write_text("".join(f"x{' x'.join(question)}\n" for question in questions))
    prefixed_vectors = WordVectors([f"x{word}" for word in vectors], vectors.matrix)
    expected = [vectors.analogy(a, b, c, 1, method)[0][0] == d for a, b, c, d in questions]
    assert 0 < np.mean(expected) < 1
    assert jaxvec.evaluate(prefixed_vectors, tmp_path / "set", method=method).outcomes.tolist() == expected


def test_intervals_match_the_standard_errors(vector_pair):
    datapath = pytest.importorskip("gensim.test.utils").datapath
    result = jaxvec.evaluate(vector_pair[0], datapath("questions-words.txt"))
    error = 1.96 * np.sqrt(result.score * (1 - result.score) / result.answered)
    assert result.interval == pytest.approx((result.score - error, result.score + error), abs=error / 8)
    result = jaxvec.evaluate(vector_pair[0], datapath("wordsim353.tsv"))
    error = 1.96 / np.sqrt(result.answered - 1)  # The vectors are independent of the ratings.
    assert result.interval == pytest.approx((result.score - error, result.score + error), abs=error / 5)


def test_compare_scores_only_items_covered_by_all_models(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pairs").write_text(PAIRS + "north\twest\t0\n", "utf-8")
    jaxvec.save(VECTORS_2D, "all")
    jaxvec.save(WordVectors(["east", "north", "한국"], [[1, 0], [1, 0.1], [0, 1]]), "few", "glove")
    first, second = json.loads(run("compare", "all", "few", "--on", "pairs", "--json")[1])
    assert [(row["answered"], round(row["score"])) for row in (first, second)] == [(2, 1), (2, -1)]
    assert second["lead"] == pytest.approx([-2, -2])
    assert "-2.000 to -2.000" in run("compare", "all", "few", "--on", "pairs")[1]
    assert run("similarity", "few", "east", "한국")[1] == "0.000\n"
    assert run("odd-one-out", "few", "east", "한국", "north")[1] == "한국\n"


def test_most_similar_each_returns_no_neighbors_for_zero_vector():
    vectors = jaxvec.WordVectors(["a", "b", "zero"], np.array([[1, 0], [1, 1], [0, 0]]))
    assert [len(neighbors) for neighbors in vectors.most_similar_each(["a", "zero"], topn=2)] == [2, 0]
