"""Senses of a pseudo-word in real text, and WordNet."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxvec
from jaxvec import InputError
from jaxvec.text.docstrings import docstring_paragraphs

MERGED_WORDS = "socket", "eigenvalues"
INDICATOR_WORDS = (
    {"sockets", "tcp", "connection", "port", "server", "connect"},
    {"eigenvectors", "eigenvalue", "hermitian"},
)
needs_wordnet = pytest.mark.skipif(
    not Path("/usr/share/wordnet/data.noun").exists(), reason="needs `apt install wordnet-base`"
)


@pytest.fixture(scope="module")
def pseudoword_corpus():
    """Return the corpus with `MERGED_WORDS` replaced by a pseudoword, the true labels, and PPMI vectors."""
    lines = [line for line in docstring_paragraphs(["python", "numpy", "scipy"]) if len(line) >= 8]
    true_labels = np.array(
        [MERGED_WORDS.index(word) for line in lines for word in line if word in MERGED_WORDS]
    )
    text = [["pseudoword" if word in MERGED_WORDS else word for word in line] for line in lines]
    return text, true_labels, jaxvec.train(text, jaxvec.PPMI(dim=50), quiet=True).vectors


@pytest.mark.slow
def test_sense_induction_recovers_both_senses_of_pseudoword(pseudoword_corpus):
    text, true_labels, vectors = pseudoword_corpus
    clusters = jaxvec.Usages(vectors, text).senses("pseudoword", topn=20)
    assert len(clusters.senses) == 2
    assert max(np.mean(clusters.labels == true_labels), np.mean(clusters.labels != true_labels)) >= 0.9
    for senses in (clusters.senses, jaxvec.Atoms(vectors).senses("pseudoword", topn=20)):
        assert all(
            any(indicator_words & set(sense.words) for sense in senses) for indicator_words in INDICATOR_WORDS
        )
    sentences = "connect the pseudoword to the server port", "the pseudoword of a hermitian matrix"
    for indicator_words, sentence in zip(INDICATOR_WORDS, sentences, strict=True):
        sense = clusters.sense_in(sentence)
        assert indicator_words & set(sense.words)
        assert indicator_words & {word for word, _ in vectors.most_similar(sense.vector, topn=20)}
        assert all("[pseudoword]" in example for example in sense.examples)
    with pytest.raises(InputError, match="does not have 'pseudoword'"):
        clusters.sense_in("no such word")


def test_senses_command_reports_clusters_and_examples(model_file, topics, run, tmp_path):
    lines = [[*line[:6], "a0", *line[6:]] for line in topics[:60] if "a0" not in line]
    (tmp_path / "text").write_text("\n".join(map(" ".join, lines)) + "\na0" * 99)  # 99 lines lack context.
    status, out, _ = run("senses", model_file, "a0", "--corpus", tmp_path / "text")
    assert (status, out.count("[a0]"), out.count("%")) == (0, 6, 2)
    percentage = round(100 * np.mean([line[0][0] == "b" for line in lines]))
    assert out.splitlines()[1].split()[:2] == ["1", f"{percentage}%"]
    arguments = "--corpus", tmp_path / "text", "--sentence", "a1 a0 a2", "--json"
    (sense,) = json.loads(run("senses", model_file, "a0", *arguments)[1])
    assert ({word[0] for word in sense["words"]}, len(sense["vector"]), sense["sense"]) == ({"a"}, 8, 2)
    assert run("senses", model_file, "b1")[1].splitlines()[1].split()[2][0] == "b"
    (tmp_path / "text").write_text("a1 a2 a3")
    assert "in 0 different contexts" in run("senses", model_file, "a0", "--corpus", tmp_path / "text")[2]


@needs_wordnet
def test_wordnet_provides_synsets_similarity_and_commands(run, tmp_path):
    wordnet = jaxvec.WordNet()
    assert wordnet.synsets("Dogs")[0].hypernyms == ["canine", "domestic_animal"]
    assert "automobile" in wordnet.synsets("car")[0].synonyms
    assert [wordnet.similarity(*pair) for pair in [("car", "auto"), ("dog", "cat")]] == [1, 0.2]
    jaxvec.save(jaxvec.WordVectors(["car", "cat", "dog", "selfie"], np.tri(4)), tmp_path / "model")
    (tmp_path / "pairs").write_text("car auto 9\ndog cat 7\ndog algebra 1\ndog selfie 2\n")
    row = run("evaluate", tmp_path / "model", tmp_path / "pairs", "--wordnet")[1].splitlines()[2]
    assert row.split()[:8] == ["WordNet", "path", "similarity", "Spearman", "1.000", "3", "of", "4"]
    out = run("wordnet", tmp_path / "model", "car")[1]
    assert all(word in out for word in ("cat, dog", "automobile", "motor_vehicle"))
    assert "WordNet lacks" in run("wordnet", tmp_path / "model", "selfie")[1]


def test_wordnet_command_explains_installation_when_database_is_missing(
    model_file, run, tmp_path, monkeypatch
):
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    status, _, err = run("wordnet", model_file, "a1")
    assert status == 1
    assert "apt install wordnet-base" in err
