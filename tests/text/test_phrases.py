from itertools import islice, pairwise

import numpy as np
import pytest

import jaxvec
from jaxvec import PPMI, InputError, SkipGram
from jaxvec.counts import collocations
from jaxvec.text import sources, tokens
from jaxvec.text.docstrings import docstring_paragraphs
from jaxvec.text.lexicon import Lexicon

TEXT = list(islice(docstring_paragraphs(["python"]), 2500))


@pytest.mark.parametrize(("score", "threshold"), [("word2vec", 10), ("word2vec", 0.1), ("npmi", 0.4)])
def test_find_phrases_matches_gensim_over_two_passes(score, threshold, monkeypatch):
    Phrases = pytest.importorskip("gensim.models.phrases").Phrases
    monkeypatch.setattr(tokens, "RUN_TOKENS", 5000)
    monkeypatch.setattr(collocations, "_SORT_BATCH_SIZE", 8000)
    phrases = jaxvec.find_phrases(
        TEXT, SkipGram(phrases=2, phrase_score=score, phrase_threshold=threshold), quiet=True
    )
    text = TEXT
    for pairs in phrases.passes:
        gensim_phrases = Phrases(text, threshold=threshold, scoring="npmi" if score == "npmi" else "default")
        bigrams = {pair for line in text for pair in pairwise(line)}
        assert set(map(tuple, pairs)) == {
            pair for pair in bigrams if gensim_phrases.score_candidate(*pair, [])[0]
        }
        text = [gensim_phrases[line] for line in text]
    assert min(map(len, phrases.passes)) > 5
    assert jaxvec.tokenize(Lexicon([], phrases=phrases), TEXT) == text


def test_phrase_spans_read_boundaries_but_not_lines(tmp_path, monkeypatch):
    line = "a a a b new york " * 40
    (tmp_path / "text").write_text(f"{line}new\nyork {line}")
    method = PPMI(dim=2, phrases=1, phrase_threshold=0, min_count=1)
    expected = jaxvec.cooccur([[*line.split(), "new"], ["york", *line.split()]], method, quiet=True)
    monkeypatch.setattr(sources, "READ_BYTES", 7)
    assert jaxvec.cooccur(tmp_path / "text", method, quiet=True).header == expected.header
    assert (
        sum(
            count * len(word.split("_"))
            for word, count in zip(expected.words, expected.header.counts, strict=True)
        )
        == 482
    )


def test_model_applies_saved_phrases_to_new_text(topics, run, tmp_path):
    text = [[*line[:5], "New", "York", *line[5:]] if n % 4 == 0 else line for n, line in enumerate(topics)]
    (tmp_path / "text").write_text("\n".join(map(" ".join, text)))
    flags = "--phrases", 1, "--phrase-score", "npmi", "--tokenizer", "words", "--dim", 8
    assert run("train", "skipgram", tmp_path / "text", "-o", tmp_path / "model", *flags)[0] == 0
    model, vectors = jaxvec.load_model(tmp_path / "model"), jaxvec.load(tmp_path / "model")
    assert list(model.phrases) == ["new_york"]
    assert model.settings["phrase_threshold"] == 0.5
    assert jaxvec.tokenize(vectors, ["I like New York!", ""]) == [["i", "like", "new_york", "!"], []]
    assert np.array_equal(jaxvec.mean_vectors(vectors, ["new york"], normalize=False)[0], vectors["New York"])
    assert "new_york" in run("info", tmp_path / "model")[1]
    continued = jaxvec.train(text[:8], SkipGram(), start=model, quiet=True)
    assert continued.counts[continued.words.index("new_york")] == 202
    assert jaxvec.held_out_loss(model, [["New", "York", "a1"]]) > 0


def test_saved_counts_preserve_phrases(tmp_path):
    jaxvec.cooccur(TEXT, jaxvec.Counting(phrases=1, window=2), quiet=True).save(tmp_path / "counts")
    model = jaxvec.train(tmp_path / "counts", PPMI(dim=2), quiet=True)
    assert model.phrases == jaxvec.find_phrases(TEXT, PPMI(phrases=1), quiet=True)
    with pytest.raises(InputError, match="phrases"):
        jaxvec.train(tmp_path / "counts", PPMI(phrases=2))


@pytest.mark.parametrize(
    "settings",
    [
        {"phrase_threshold": 3},
        {"phrases": 1, "phrase_score": "npmi", "phrase_threshold": 10},
        {"phrases": -1},
    ],
)
def test_phrase_settings_reject_invalid_values(settings):
    with pytest.raises(InputError, match="--phrase"):
        SkipGram(**settings)
