import json
import math
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxvec
from jaxvec import HLBL, NNLM, RNN, InputError
from jaxvec.functional import PADDING, build, chunks, gather, starting_tables
from jaxvec.methods import hlbl, nnlm, rnn
from jaxvec.text.corpus import read_corpus
from jaxvec.text.stream import open_stream


@pytest.fixture(scope="module")
def second_order_corpus():
    """Return lines where word[n] = (word[n - 2] + 1) % 6, so word[n - 1] alone is uninformative."""
    starts = np.random.default_rng(0).integers(6, size=(1000, 2))
    return [[f"w{(start[n % 2] + n // 2) % 6}" for n in range(20)] for start in starts]


@pytest.mark.parametrize(
    "method", [NNLM(dim=3, window=2, hidden=4), HLBL(dim=3, window=2), RNN(dim=3, window=2)]
)
def test_tile_context_contains_only_previous_words_of_same_line(method):
    lines, rng = [[0, 1, 2, 3], [4], [5, 6, 7]], np.random.default_rng(0)
    settings = {"objective": "softmax", "min_count": 1, "held_out": 0, "batch_size": 32}
    task = build(lines, replace(method, window=4 if method.name == "rnn" else 2, **settings))
    tables = jax.tree.map(lambda t: rng.normal(size=t.shape).astype(np.float32), starting_tables(task))
    batch = jax.tree.map(lambda array: array[0], next(chunks(task)).batches)
    assert (batch.tiles.centers != PADDING).sum() == task.predictions(batch) == 8

    def compute_reference_loss(context, word):
        rows = np.concatenate([np.zeros((4, 3)), tables["inputs"][context]])
        if method.name == "rnn":
            hidden = rnn.compute_states(tables, rows[-4:], np.arange(4) >= 4 - len(context))[-1]
        else:
            hidden = {"nnlm": nnlm, "hlbl": hlbl}[method.name].compute_hidden(tables, rows[-2:])
        return jaxvec.losses.softmax(np.append(hidden, np.float64(1)), tables["outputs"], word)

    expected = sum(compute_reference_loss(line[:n], word) for line in lines for n, word in enumerate(line))
    actual = jax.jit(lambda tables: task.loss(gather(tables, task.ids(batch)), batch))(tables)
    assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "method", [NNLM(dim=16, hidden=15), HLBL(dim=16, objective="negative"), RNN(dim=16, epochs=20)]
)
def test_language_model_learns_word_order_with_normalized_probabilities(
    method, second_order_corpus, run, tmp_path
):
    jaxvec.train(second_order_corpus, method, output=tmp_path / "model", quiet=True)
    model = jaxvec.load_model(tmp_path / "model")
    assert model.held_out["perplexity"] < model.held_out["unigram"] / 2
    assert model.held_out["unigram"] == pytest.approx(6, rel=0.01)
    assert "perplexity" in run("info", tmp_path / "model")[1]
    probabilities = dict(jaxvec.next_words(model, "w0 w3 w1 w4", topn=6))
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert max(probabilities, key=probabilities.get) == "w2"
    assert run("predict", tmp_path / "model", "w0", "w3", "w1", "w4")[1].split()[2] == "w2"
    # The perplexity must match the probabilities from `next_words`.
    lines = [["w0", "w3"], ["w1"]]
    product = math.prod(
        dict(jaxvec.next_words(model, line[:n], 6))[line[n]] for line in lines for n in range(len(line))
    )
    assert jaxvec.perplexity(model, lines)["perplexity"] == pytest.approx(product ** (-1 / 3), rel=1e-3)


def test_held_out_words_are_excluded_from_training():
    corpus = read_corpus(open_stream(np.arange(30_000).reshape(-1, 10)))
    training_corpus = corpus.split_held_out(3000)
    held_out_ids = training_corpus.held_out.ids
    training_ids = np.concatenate(
        [block() for block in training_corpus.partition_blocks(3, np.random.default_rng(0))]
    )
    assert sorted([*held_out_ids[held_out_ids >= 0], *training_ids[training_ids >= 0]]) == list(range(30_000))
    assert 2600 < np.sum(held_out_ids >= 0) <= 3000


def test_warm_start_preserves_dense_layers(second_order_corpus):
    first = jaxvec.train(second_order_corpus, HLBL(dim=8, objective="softmax"), quiet=True)
    continued = jaxvec.train(
        second_order_corpus, HLBL(objective="softmax", learning_rate=1e-9, epochs=1), start=first, quiet=True
    )
    assert continued.held_out["perplexity"] == pytest.approx(first.held_out["perplexity"], rel=1e-3)
    with pytest.raises(InputError, match="no output vector"):
        first.vectors_from("sum")


def test_perplexity_rejects_non_language_models(model):
    with pytest.raises(InputError, match="nnlm"):
        jaxvec.perplexity(model, [["a1"]])


def test_predict_command_can_exclude_input_words(second_order_corpus, run, tmp_path):
    model = jaxvec.train(second_order_corpus, HLBL(dim=4, epochs=1), output=tmp_path / "model", quiet=True)
    input_word, *other_words = model.words
    _, out, _ = run("predict", tmp_path / "model", input_word, "--top=999", "--exclude-input", "--json")
    assert {row["word"] for row in json.loads(out)} == set(other_words)
