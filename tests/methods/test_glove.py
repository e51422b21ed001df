from functools import partial
from itertools import pairwise

import jax
import numpy as np
import optax
import pytest

import jaxvec
from jaxvec import GloVe, losses
from jaxvec.functional import build, chunks, gather

train = partial(jaxvec.train, quiet=True)


def create_counts(matrix):
    return jaxvec.counts_from_matrix(matrix, map(str, range(len(matrix))))


def compute_residuals(model, matrix):
    tables = model.tables
    fitted = (
        tables["inputs"] @ tables["outputs"].T + tables["input_biases"][:, None] + tables["output_biases"]
    )
    return (fitted - np.log(matrix, out=fitted.astype(float), where=matrix > 0))[matrix > 0]


@pytest.mark.parametrize("symmetric", [True, False])
def test_glove_tiled_loss_and_gradient_match_reference(symmetric):
    rng, size, dim = np.random.default_rng(0), 70, 5
    matrix = rng.integers(0, 20, (size, size)) * (rng.random((size, size)) < 0.7)
    matrix = matrix + matrix.T if symmetric else matrix
    task = build(create_counts(matrix), GloVe(dim=dim, x_max=10, epochs=1, batch_size=32 * 300))
    batch = jax.tree.map(lambda array: array[0], next(chunks(task)).batches)
    assert task.predictions(batch) == np.count_nonzero(matrix)
    table = rng.normal(size=(size, 2, 8)).astype(np.float32) * (np.arange(8) <= dim)

    def compute_tiled_loss(table):
        return task.loss(gather({"joined": table.reshape(size, -1)}, task.ids(batch)), batch)

    def compute_per_cell_loss(table):
        words, contexts = table[np.nonzero(matrix)[0], 0], table[np.nonzero(matrix)[1], 1]
        arguments = words[:, :dim], contexts[:, :dim], words[:, dim], contexts[:, dim], matrix[matrix > 0]
        return jax.vmap(partial(losses.glove, x_max=10))(*arguments).sum() / 2

    actual, expected = (
        jax.jit(jax.value_and_grad(loss))(table) for loss in (compute_tiled_loss, compute_per_cell_loss)
    )
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(actual[1], expected[1], atol=1e-3)


def test_glove_saves_tables_and_biases_and_trains_identically_from_counts(topics, separation, tmp_path):
    settings = GloVe(dim=8, x_max=10)
    # Pairs with count 0 contribute no loss, so separating the topics requires some cross-topic pairs.
    topics = topics + [first[:3] + second[:3] for first, second in pairwise(topics)]
    model, counts = train(topics, settings), jaxvec.cooccur(topics, quiet=True)
    assert separation(model.vectors) == 1
    model.save(tmp_path / "text")
    train(counts, settings).save(tmp_path / "counts")
    assert (tmp_path / "text").read_bytes() == (tmp_path / "counts").read_bytes()
    saved = jaxvec.load_model(tmp_path / "text")
    assert (saved.vectors.matrix == saved.tables["inputs"] + saved.tables["outputs"]).all()
    matrix = counts.to_matrix().toarray()
    expected_loss = (
        np.mean(np.minimum(matrix[matrix > 0] / 10, 1) ** 0.75 * compute_residuals(saved, matrix) ** 2) / 2
    )
    assert saved.losses[-1] == pytest.approx(expected_loss, rel=0.05)


@pytest.mark.parametrize(("size", "scale"), [(2, 1e12), (40, 1e12), (40, 1e-6), (40, 1e24)])
def test_glove_defaults_fit_small_vocabulary_at_any_count_scale(size, scale):
    left, right = np.random.default_rng(0).normal(size=(2, size, 3))
    matrix = scale * np.exp(left @ right.T)
    assert np.median(np.abs(compute_residuals(train(create_counts(matrix), GloVe()), matrix))) < 0.2


@pytest.mark.parametrize(
    "settings",
    [{"optimizer": "momentum"}, {"optimizer": "adagrad"}, {"optimizer": optax.adam(0.01)}, {"workers": 3}],
    ids=["momentum", "adagrad", "optax", "workers"],
)
def test_glove_trains_with_other_optimizers_and_multiple_workers(settings, topics):
    history = train(topics, GloVe(dim=8, **settings)).losses
    assert history[-1] < 0.6 * history[0]


def test_glove_raises_on_divergence(topics):
    with pytest.raises(jaxvec.DivergenceError):
        train(topics, GloVe(dim=8, learning_rate=1000))
