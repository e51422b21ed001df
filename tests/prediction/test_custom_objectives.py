"""Custom objectives see ids, noise probabilities and biases, and choose how the output table starts."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxvec
from jaxvec import functional, losses
from jaxvec.methods.registry import build_task
from jaxvec.methods.warm_start import load_warm_start


def negative_sampling(hidden, positive, negatives):
    return losses.negative_sampling(hidden.vector, positive.vector, negatives.vector)


def cosine_infonce(hidden, positive, negatives):
    rows = jnp.vstack([positive, negatives])
    return -jax.nn.log_softmax(5 * rows @ hidden / jnp.linalg.norm(rows, axis=1) / jnp.linalg.norm(hidden))[0]


def nce(hidden, positive, negatives):
    def compute_logits(row):
        return row.vector @ hidden.vector + row.bias - row.log_noise - jnp.log(len(negatives.id))

    return jax.nn.softplus(-compute_logits(positive)) + jax.nn.softplus(compute_logits(negatives)).sum()


def get_first_batch(task):
    return jax.tree.map(lambda array: array[0], next(functional.chunks(task, 1)).batches)


@pytest.mark.parametrize("method", [jaxvec.SkipGram, jaxvec.CBOW])
def test_cosine_objective_trains_with_the_defaults(method, topics):
    corpus = topics + [["a1"]] * 50  # A line of one word has an empty window.
    model = jaxvec.train(corpus, method(dim=8, objective=cosine_infonce, workers=2), quiet=True)
    nearest_contexts, _ = model.contexts.neighbors(model.vectors.matrix, 17)
    topic_names = np.array([word[0] for word in model.words])
    assert np.mean(topic_names[nearest_contexts] == topic_names[:, None]) > 0.95


@pytest.mark.parametrize("as_pairs", [False, True])
def test_rows_hold_the_ids_noise_and_biases_of_their_vectors(as_pairs, topics):
    def compute_mismatch(hidden, positive, negatives):
        """Each table holds its rows' ids, so the loss is zero only if all the fields agree."""
        error = jnp.abs(hidden.vector[0] - hidden.id)
        for row in positive, negatives:
            error += jnp.sum(jnp.abs(row.vector[..., 0] - row.id) + jnp.abs(row.bias - 2 * row.id))
            error += jnp.sum(jnp.abs(row.log_noise - jnp.asarray(log_noise)[row.id]))
        return error

    corpus = jaxvec.Pairs([line[:2] for line in topics]) if as_pairs else topics
    data = functional.build(corpus, jaxvec.SkipGram()).data
    weights = getattr(data, "contexts", data.vocabulary).counts ** 0.75
    log_noise = np.log(weights / weights.sum())
    objective = jaxvec.CustomObjective(compute_mismatch, biases=True)
    task = functional.build(corpus, jaxvec.SkipGram(dim=1, objective=objective))
    ids = np.arange(34, dtype=np.float32)
    tables = {"inputs": ids[:, None], "outputs": ids[:, None], "output_biases": 2 * ids}
    assert functional.compute_mean_loss(task, tables) == pytest.approx(0, abs=1e-4)
    assert functional.compute_mean_loss(task, tables | {"output_biases": ids}) > 10


@pytest.mark.parametrize("workers", [1, 2])
def test_biases_are_learnt_and_saved(workers, topics, separation, tmp_path):
    objective = jaxvec.CustomObjective(nce, biases=True)
    jaxvec.train(
        topics,
        jaxvec.SkipGram(dim=8, objective=objective, workers=workers),
        output=tmp_path / "m",
        quiet=True,
    )
    model = jaxvec.load_model(tmp_path / "m")
    assert separation(model.vectors) > 0.9
    assert model.tables["output_biases"].max() < 0  # They approach log probabilities.
    assert jaxvec.held_out_loss(model, topics, objective=objective) == pytest.approx(
        model.losses[-1], rel=0.05
    )
    with pytest.raises(jaxvec.InputError, match="custom objective"):
        model.predict("a1")


def test_tied_tables_sum_both_gradients(topics, separation):
    tied, untied = (
        jaxvec.SkipGram(dim=8, objective=jaxvec.CustomObjective(negative_sampling, outputs=outputs))
        for outputs in ("tied", "random")
    )
    tied_task, untied_task = functional.build(topics, tied), functional.build(topics, untied)
    batch = get_first_batch(tied_task)
    table = functional.starting_tables(untied_task)["outputs"]

    def compute_gradients(task, tables):
        return jax.grad(lambda tables: task.loss(functional.gather(tables, task.ids(batch)), batch))(tables)

    expected = sum(compute_gradients(untied_task, {"inputs": table, "outputs": table}).values())
    assert list(functional.starting_tables(tied_task)) == ["inputs"]
    np.testing.assert_allclose(compute_gradients(tied_task, {"inputs": table})["inputs"], expected, atol=1e-5)
    model = jaxvec.train(topics, tied, quiet=True)
    np.testing.assert_array_equal(model.contexts.matrix, model.vectors.matrix)
    assert separation(model.vectors) > 0.9


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (losses.negative_sampling, True),
        (cosine_infonce, True),
        (lambda hidden, positive, negatives: jnp.mean((hidden - positive) ** 2), False),
        (lambda hidden, positive, negatives: hidden[-1] * positive[-1], False),
        (lambda hidden, positive, negatives: hidden @ np.eye(8) @ positive, False),
        (lambda hidden, positive, negatives: jnp.sum(hidden * positive + hidden), False),
    ],
)
def test_tables_are_padded_only_if_the_objective_ignores_zero_columns(objective, expected, topics):
    data = functional.build(topics, jaxvec.SkipGram()).data
    assert (
        build_task(jaxvec.SkipGram(dim=8, objective=objective), data, load_warm_start()).paddable == expected
    )


@pytest.mark.parametrize("one_sided", [False, True])
def test_glove_custom_objective_equals_the_built_in_one(one_sided, topics):
    settings = partial(jaxvec.GloVe, dim=6, x_max=50, epochs=2, one_sided=one_sided)
    objective = partial(losses.glove, x_max=50)
    expected, actual = (
        jaxvec.train(topics, settings(objective=loss), quiet=True) for loss in (None, objective)
    )
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-3), actual.tables, expected.tables)
    assert actual.settings["custom_parts"] == ["objective"]
    assert jaxvec.held_out_loss(actual, topics, objective=objective) == pytest.approx(
        jaxvec.held_out_loss(expected, topics), rel=1e-2
    )


def test_glove_penalty_pulls_each_vector_to_its_anchor(topics):
    def create_penalty(words):
        anchors = jnp.array([[1.0 if word[0] == "a" else -1.0] for word in words])
        return lambda vector, word_id: 5 * jnp.sum((vector[:1] - anchors[word_id]) ** 2)

    vectors = jaxvec.train(topics, jaxvec.GloVe(dim=6, penalty=create_penalty), quiet=True).vectors
    np.testing.assert_allclose(
        vectors.matrix[:, 0], [1 if word[0] == "a" else -1 for word in vectors], atol=0.1
    )
