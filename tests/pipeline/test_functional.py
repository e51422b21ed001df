"""The public functions for building custom models."""

import signal
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxvec
from jaxvec import CBOW, GloVe, InputError, SkipGram
from jaxvec import functional as F
from jaxvec.optimizers.builtin import is_constraining
from jaxvec.training.checkpoints import Checkpoint

METHODS = [SkipGram(dim=8), CBOW(dim=8, objective="hierarchical"), GloVe(dim=8, epochs=5)]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_custom_loop_and_fit_match_train(method, topics):
    task, expected = F.build(topics, method), jaxvec.train(topics, method, quiet=True)

    def step(state, chunk):
        return F.step(task.loss, task.optimizer, state, task.ids(chunk.batches), *chunk)

    scan = jax.jit(partial(jax.lax.scan, step))
    state = F.init(F.starting_tables(task), task.optimizer, scales=task.scales)
    for chunk in F.chunks(task, 500):
        state, _ = scan(state, chunk)
    assert_allclose(task.vectors(state.tables), expected.vectors.matrix, atol=1e-3)
    tables, losses, *_ = F.fit(task, quiet=True)
    assert_array_equal(task.to_model(tables).vectors.matrix, expected.vectors.matrix)
    assert losses == expected.losses


@pytest.mark.parametrize("method", [SkipGram(), CBOW(window_kind="whole", objective="hierarchical")])
def test_tiles_assign_line_tag_to_each_center(method):
    lengths = [3, 0, 9000, 1, 20, 0, 4200, 2, 0]  # The long lines are split for shuffling.
    lines = [[f"{n}-{word % 2}" for word in range(length)] for n, length in enumerate(lengths)]
    tags = 10 * np.arange(len(lines))
    task = F.build(lines, replace(method, min_count=1, subsample=0.05), tags=tags)
    tiles = next(F.chunks(task, 10**6)).batches.tiles
    centers = tiles.words[..., tiles.shape.middle]
    is_real = centers != F.PADDING
    expected = np.array([10 * int(word[0]) for word in task.words])[centers[is_real]]
    assert_array_equal(tiles.tags[is_real], expected)
    assert set(expected) == {0, 20, 30, 40, 60, 70}


def test_build_and_fit_reject_invalid_tags_and_ids(topics):
    for method, tags, message in [
        (SkipGram(), [0, 1], "800 lines"),
        (SkipGram(), ["a"] * 800, "whole numbers"),
        (GloVe(), [0] * 800, "no tags"),
        (jaxvec.PPMI(), None, "gradient steps"),
    ]:
        with pytest.raises(InputError, match=message):
            F.build(topics, method, tags=tags)
    with pytest.raises(InputError, match="ids for absent"):
        F.fit(F.build(topics, SkipGram())._replace(ids=lambda batch: {"absent": batch.negatives}))


def test_custom_network_supports_workers_and_checkpoints(topics, separation, tmp_path, monkeypatch):
    def compute_hidden(rows, tiles):
        return rows["network"]["gain"] * rows["inputs"] @ rows["network"]["layers"][0]

    layer = np.eye(8, dtype=np.float32)

    def init_tables(uniform):
        return {"network": {"gain": jnp.ones(()), "layers": [layer]}}

    method = SkipGram(dim=8, workers=2, optimizer=jaxvec.RowSparse(optax.adam(0.01)))
    task = F.build(
        topics, method, architecture=F.Architecture(compute_hidden, lambda tiles: tiles.weights, init_tables)
    )
    expected = F.fit(task, quiet=True).tables
    assert expected["network"]["gain"] != 1
    assert_array_equal(layer, np.eye(8))
    assert separation(jaxvec.WordVectors(task.words, expected["inputs"])) > 0.97
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "request", lambda _: signal.SIGINT)
        F.fit(task, checkpoint=tmp_path / "run", quiet=True)
    assert (tmp_path / "run").exists()
    jax.tree.map(assert_array_equal, F.fit(task, checkpoint=tmp_path / "run", quiet=True).tables, expected)
    assert not list(tmp_path.iterdir())


def test_custom_task_model_rejects_built_in_formulas(topics, tmp_path):
    settings = jaxvec.CBOW(dim=4)
    task = F.build(topics, settings)
    architecture = F.architecture_of(settings)._replace(
        hidden=lambda rows, tiles: tiles.weights @ rows["inputs"]
    )
    tables = F.starting_tables(task)
    assert task._replace(cost=2).to_model(tables).predict("a1")
    for custom_task in (
        task._replace(loss=lambda rows, batch: 2 * task.loss(rows, batch))._replace(cost=2),
        F.build(topics, settings, architecture=architecture),
    ):
        custom_task.to_model(tables).save(tmp_path / "model")
        model = jaxvec.load_model(tmp_path / "model")
        with pytest.raises(InputError, match="task with a custom"):
            model.predict("a1")
        with pytest.raises(InputError, match="task with a custom"):
            jaxvec.held_out_loss(model, topics)


@pytest.mark.parametrize("wrap", [jaxvec.RowSparse, lambda optimizer: optimizer], ids=["sparse", "dense"])
def test_constraining_optimizer_rejects_multiple_workers(wrap, topics):
    def project_rows(updates, params):
        def project(update, rows):
            updated_rows = rows + update
            return updated_rows / jnp.maximum(jnp.linalg.norm(updated_rows, axis=-1, keepdims=True), 1) - rows

        return jax.tree.map(project, updates, params)

    optimizer = wrap(optax.chain(optax.sgd(0.01), optax.stateless(project_rows)))
    with pytest.raises(InputError, match="violate the constraint"):
        jaxvec.train(topics, jaxvec.SkipGram(dim=4, optimizer=optimizer, workers=4), quiet=True)
    decaying = wrap(
        optax.chain(
            optax.add_decayed_weights(1e-4),
            optax.adamw(0.01, weight_decay=0.1),
            optax.add_noise(1e-4, 0.5, key=0),
        )
    )
    assert not is_constraining(decaying, {"inputs": np.zeros((9, 4)), "bias": np.zeros(())})
