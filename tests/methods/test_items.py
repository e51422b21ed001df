"""Sequences of integer ids, as used by item2vec and node2vec."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxvec
from jaxvec import CBOW, InputError, SkipGram, UnknownWordError
from jaxvec.text.runs import iterate_token_lists
from jaxvec.text.stream import open_stream

ROWS = [[3, 0, 10**12], [-1, 3, 7]]


@pytest.fixture(scope="module")
def walks():
    """Return 10 random walks from each of 34 nodes. Few edges connect an odd node to an even one."""
    rng = np.random.default_rng(0)
    nodes = np.arange(34)
    edges = rng.random((34, 34)) < np.where(nodes[:, None] % 2 == nodes % 2, 0.15, 0.012)
    edges[nodes, nodes - 2] = True
    edges = (edges | edges.T) & (nodes[:, None] != nodes)
    steps = [nodes.repeat(10)]
    for _ in range(39):
        steps.append((edges[steps[-1]] * rng.random((340, 34))).argmax(axis=1))
    return np.column_stack(steps)


@pytest.fixture(scope="module")
def graph_model(walks):
    return jaxvec.train(walks, quiet=True)


def separates_communities(vectors):
    return all(
        vectors.similarity(n, range(n % 2, 34, 2)) > vectors.similarity(n, range(1 - n % 2, 34, 2))
        for n in range(34)
    )


def test_random_walk_training_separates_communities_with_defaults(graph_model, walks):
    runs = [
        graph_model.vectors,
        *(jaxvec.train(walks, SkipGram(seed=seed), quiet=True).vectors for seed in (1, 2)),
    ]
    assert all(map(separates_communities, runs))
    # In one run of five, a node adjacent to both communities has the wrong sign on the first component.
    points = np.hstack([run[np.arange(34)] - run.matrix.mean(axis=0) for run in runs])
    sides = np.linalg.svd(points)[0][:, 0] > 0
    assert (sides == (sides[0] ^ (np.arange(34) % 2))).all()


@pytest.mark.parametrize(
    "method", [SkipGram(window_kind="whole", noise_exponent=-0.5), CBOW(window_kind="whole")]
)
def test_whole_sequence_window_separates_communities(method, walks):
    model = jaxvec.train(
        [walk[: 3 + n % 9] for n, walk in enumerate(walks.reshape(-1, 20))], method, quiet=True
    )
    assert model.settings["window"] == 10
    assert separates_communities(model.vectors)


def test_integer_queries_are_item_ids_not_row_indices(graph_model, model, tmp_path):
    graph_model.save(tmp_path / "model")
    vectors = jaxvec.load(tmp_path / "model")
    assert vectors.words[0] != "0"
    for query in (0, "0", np.int8(0), jnp.array(0)):
        assert_array_equal(vectors[query], vectors.matrix[vectors.words.index("0")])
    neighbors = vectors.most_similar(0, topn=3)
    assert {type(item) for item, _ in neighbors + graph_model.predict(0)} == {int}
    assert neighbors == vectors.most_similar([(0, 1.0)], topn=3)
    assert vectors.most_similar(np.array([0, 2])) == vectors.most_similar(["0", "2"])
    assert vectors.most_similar(vectors[0])[0][0] == 0
    assert vectors.doesnt_match([0, 0, 7]) == 7
    assert_array_equal(jaxvec.mean_vectors(vectors, np.array([[5, 99]]), normalize=False)[0], vectors[5])
    assert_array_equal(jaxvec.embedding_table(vectors, range(34)).matrix, vectors[range(34)])
    assert (33 in vectors, 34 in vectors, -1 in vectors, True in vectors) == (True, False, False, False)
    assert set(jaxvec.load(tmp_path / "model", only=[7, 8])) == {"7", "8"}
    assert set(jaxvec.stability([vectors, vectors])) == set(range(34))
    for queried_vectors, query in [(vectors, 34), (vectors, -1), (model.vectors, 0)]:
        with pytest.raises(UnknownWordError):
            queried_vectors[query]


@pytest.mark.parametrize(
    "source",
    [
        ROWS,
        np.array(ROWS),
        list(np.array(ROWS)),
        [[], iter(ROWS[0]), tuple(ROWS[1])],
        np.ma.masked_equal(np.pad(ROWS, [(0, 0), (0, 2)], constant_values=-9), -9),
        np.array([np.array(row) for row in [*ROWS, []]], object),
    ],
)
def test_open_stream_yields_same_items_for_any_container(source):
    stream = open_stream(source)
    assert stream.tokenizer == "ids"
    assert list(filter(None, iterate_token_lists(stream.runs))) == [list(map(str, row)) for row in ROWS]


def test_most_similar_returns_non_canonical_ids_as_strings():
    vectors = jaxvec.WordVectors(["1", "1_2", "12", "012"], np.tri(4), "ids")
    assert [item for item, _ in vectors.most_similar(1)] == ["1_2", 12, "012"]


def test_open_stream_preserves_ids_larger_than_64_bits():
    assert list(iterate_token_lists(open_stream([[2**64, 2**64 + 1]]).runs)) == [[str(2**64), str(2**64 + 1)]]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[1, 2], [3, "4"]], "row 1 .*'4'"),
        ([[1, 2], [3, 4.5]], "row 1 .*4.5"),
        ([[1, True]], "row 0 .*True"),
        (np.array([[1.0, np.nan]]), "row 0"),
        (np.array([[1, 2, 3], [4, -1, -1]]), "row 1 .*padding.*masked_equal"),
        (np.arange(5), "row 0 .*not a list"),
    ],
)
def test_open_stream_rejects_invalid_sequences(source, message):
    with pytest.raises(InputError, match=message):
        list(open_stream(source).runs)
