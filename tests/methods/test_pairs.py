"""Skip-gram on (word, context, weight) rows."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxvec
from jaxvec import functional
from jaxvec.vectors.formats.native import read_header

RNG = np.random.default_rng(0)
GROUPS = RNG.integers(2, size=6000)
# A word's first letter names its group, and nine tenths of its contexts are of that group.
WORDS = [f"{'ab'[group]}{index}" for group, index in zip(GROUPS, RNG.integers(17, size=6000), strict=True)]
CONTEXTS = (100 * (GROUPS ^ (RNG.random(6000) < 0.1)) + RNG.integers(25, size=6000)).tolist()
PAIRS = jaxvec.Pairs((WORDS, CONTEXTS))


def train(pairs, **settings):
    return jaxvec.train(pairs, jaxvec.SkipGram(**{"dim": 8} | settings), quiet=True)


@pytest.fixture(scope="module")
def pair_model():
    return train(PAIRS)


@pytest.mark.parametrize(
    "settings",
    [{"objective": "hierarchical"}, {"objective": "softmax"}, {"workers": 2}, {"ngrams": (2, 3)}],
    ids=str,
)
def test_pairs_train_with_each_objective_and_option(settings, separation):
    model = train(PAIRS, **settings)
    assert separation(model.vectors) > 0.9
    assert all(context < 100 for context, _ in model.predict("a3", 10))


def test_pairs_model_keeps_two_vocabularies_when_saved(pair_model, tmp_path):
    pair_model.save(path := tmp_path / "model.safetensors")
    loaded = jaxvec.load_model(path)
    assert (loaded.vectors.matrix.shape, loaded.contexts.matrix.shape) == ((34, 8), (50, 8))
    assert loaded.predict("b3") == pair_model.predict("b3")
    assert all(context >= 100 for context, _ in loaded.contexts.most_similar(103))
    assert jaxvec.load(path).words == pair_model.words
    np.testing.assert_array_equal(jaxvec.load(path, table="outputs")[103], pair_model.contexts[103])
    assert read_header(path)["format_version"] == 4
    with pytest.raises(jaxvec.InputError, match="two vocabularies"):
        jaxvec.load(path, table="sum")


def test_pairs_from_every_source_give_the_same_data(write, tmp_path):
    rows = [("007", "x", 2.0), ("b", "y", 1.0), ("007", "y", 0.5), ("c", "x", 0.0), ("b", "x", 4.0)]
    columns = dict(zip(["source", "target", "count"], zip(*rows, strict=True), strict=True))
    names = {"word": "source", "context": "target", "weight": "count"}
    pd.DataFrame(columns).to_parquet(tmp_path / "pairs.parquet")
    lines = "".join(f"{word} {context} {weight}\n" for word, context, weight in rows)
    sources = [
        jaxvec.Pairs(rows),
        jaxvec.Pairs(tuple(map(np.array, columns.values()))),
        jaxvec.Pairs(columns, **names),
        jaxvec.Pairs(pd.DataFrame(columns).to_dict("records"), **names),
        jaxvec.Pairs(pd.DataFrame(columns), **names),
        jaxvec.Pairs(tmp_path / "pairs.parquet", **names),
        jaxvec.Pairs(write("source,target,count\n" + lines.replace(" ", ","), "pairs.csv"), **names),
        jaxvec.Pairs(write(lines, "pairs.txt"), 1, 2, 3),
        jaxvec.Pairs(sparse.csr_array([[2, 0.5], [4, 1], [0, 0]]), ["007", "b", "c"], ["x", "y"]),
    ]
    for pairs in sources:
        data = functional.build(pairs, jaxvec.SkipGram(dim=2)).data
        assert (data.vocabulary.words, data.contexts.words) == (["b", "007"], ["x", "y"])
        np.testing.assert_allclose(data.count_occurrences(), np.array([[5, 2.5], [6, 1.5]]) * 4 / 7.5, 1e-6)


def test_pairs_are_drawn_in_proportion_to_their_weights():
    weights = np.array([[30.0, 1, 0], [0.2, 5, 12]])
    task = functional.build(
        jaxvec.Pairs(sparse.coo_array(np.tile(weights, (200, 1)))), jaxvec.SkipGram(epochs=40)
    )
    drawn = np.zeros((2, 3))
    words, contexts = (np.array(side.words, int) for side in (task.data.vocabulary, task.data.contexts))
    for chunk in functional.chunks(task):
        tiles = chunk.batches.tiles
        is_pair = tiles.words != functional.PADDING
        np.add.at(drawn, (words[tiles.tags[is_pair]] % 2, contexts[tiles.words[is_pair]]), 1)
    np.testing.assert_allclose(drawn / drawn.sum(), weights / weights.sum(), rtol=0.15)


def test_directed_graph_recommends_only_other_nodes():
    model = train(jaxvec.Pairs([(node, (node + step) % 20) for node in range(19) for step in (1, 2, 3)]))
    rows, _ = model.recommend([[5, 6]], 20)
    assert {int(model.context_words[row]) for row in rows[0] if row >= 0} == set(range(20)) - {5, 6}
    assert jaxvec.evaluate_ranking(model, [[node, node + 1] for node in range(19)], 3).hit_rate > 0.9


def test_pairs_have_a_held_out_loss(pair_model):
    loss = jaxvec.held_out_loss(pair_model, jaxvec.Pairs((WORDS[:3000], CONTEXTS[:3000])))
    assert loss == pytest.approx(pair_model.losses[-1], rel=0.05)


def test_pairs_resume_to_the_same_model(pair_model, tmp_path):
    def interrupt(model):
        raise RuntimeError("interrupted")

    arguments = {"output": tmp_path / "model", "quiet": True}
    with pytest.raises(RuntimeError, match="interrupted"):
        jaxvec.train(PAIRS, jaxvec.SkipGram(dim=8), on_epoch=interrupt, **arguments)
    resumed = jaxvec.train(PAIRS, jaxvec.SkipGram(dim=8), resume=True, **arguments)
    jax.tree.map(np.testing.assert_array_equal, resumed.tables, pair_model.tables)


def test_pairs_on_a_mesh_equal_one_device(monkeypatch, separation):
    monkeypatch.setenv("JAXVEC_ACCELERATED", "1")
    with jax.default_matmul_precision("highest"):
        one, four = (train(PAIRS, workers=count, epochs=5) for count in (1, 4))
    assert four.plan["devices"] == 4
    assert separation(four.vectors) > 0.9
    np.testing.assert_allclose(four.tables["inputs"], one.tables["inputs"], atol=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{word} {context}\n" for word, context in zip(WORDS, CONTEXTS, strict=True)),
        "".join(f"{word} {context} 0.5\n" for word, context in zip(WORDS, CONTEXTS, strict=True)),
        "# A graph\n# Nodes: 50\n# From\tTo\n"
        + "".join(f"{context % 7}\t{context}\n" for context in CONTEXTS),
        "% A graph\n" + "".join(f"{context % 7} {context}\n" for context in CONTEXTS),
        "# An undirected graph\n" + "".join(f"{context % 7} {context}\n" for context in CONTEXTS),
        "".join(f"{context % 7} {context} 1 1234567890\n" for context in CONTEXTS),
        "".join(f"{context % 7} {context} {{}}\n" for context in CONTEXTS),
        "".join(f"""{'"' if context % 7 else "a"} {context}\n""" for context in CONTEXTS),
    ],
    ids=["words", "weights", "snap", "konect", "comment", "times", "networkx", "quotes"],
)
def test_edge_list_file_is_refused_as_text_and_trains_as_pairs(text, write, run, tmp_path):
    arguments = (
        "train",
        "skipgram",
        write(text, "edges.txt"),
        "-o",
        tmp_path / "model",
        "--dim",
        2,
        "--epochs",
        1,
    )
    status, _, message = run(*arguments)
    assert status == 1 and "--word-column" in message
    status, _, message = run(*arguments, "--word-column", 1, "--context-column", 2)
    assert status == 0 and "Read 6,000 pairs" in message
    assert len(jaxvec.load_model(tmp_path / "model").contexts) == 50


def test_edge_list_in_memory_warns_as_text():
    with pytest.warns(jaxvec.JaxvecWarning, match="jaxvec.Pairs"):
        functional.build(np.column_stack([GROUPS, CONTEXTS]), jaxvec.SkipGram())


@pytest.mark.parametrize(
    ("pairs", "method", "message"),
    [
        (PAIRS, jaxvec.CBOW(), "only skip-gram"),
        (PAIRS, jaxvec.GloVe(), "only skip-gram"),
        (PAIRS, jaxvec.Classifier(), "only skip-gram"),
        (PAIRS, jaxvec.SkipGram(window=5), "no effect on Pairs"),
        (jaxvec.Pairs([("a", "b", 1), ("b", "c", -1)]), None, "row 2: the weight"),
        (jaxvec.Pairs([("a", "b", float("nan"))]), None, "row 1: the weight"),
        (jaxvec.Pairs([("a", "b"), ("a", "c")]), None, "two words and two contexts"),
        (jaxvec.Pairs([("a", "b"), ("a",)]), None, "cannot read the pairs"),
        (jaxvec.Pairs({"a": [1], "b": [2], "c": [3]}), None, "--word-column"),
        (jaxvec.Pairs(sparse.eye_array(3), ["a"]), None, "3 names"),
    ],
)
def test_invalid_pairs_name_the_cause(pairs, method, message):
    with pytest.raises(jaxvec.InputError, match=message):
        jaxvec.train(pairs, method, quiet=True)
