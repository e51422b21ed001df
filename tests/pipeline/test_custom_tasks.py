"""One task serves `fit`, `chunks`, `Problem`, `sweep` and held-out data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxvec
from jaxvec import functional
from jaxvec.experiments import Problem, sweep


@pytest.fixture(scope="module")
def task(topics):
    return functional.build(topics, jaxvec.SkipGram(dim=8, batch_size=128))


def test_chunks_resume_at_any_step(task):
    def concatenate(**options):
        return jax.tree.map(lambda *parts: np.concatenate(parts), *functional.chunks(task, 50, **options))

    expected = concatenate()
    for start in 7, len(expected.rates) - 30:
        jax.tree.map(
            np.testing.assert_array_equal, concatenate(start=start), expected.part(slice(start, None))
        )


def test_fit_calls_on_epoch_and_stops_early(task):
    history = []
    trained = functional.fit(
        task, on_epoch=lambda state: history.append(state.losses) or len(history) == 2, quiet=True
    )
    assert history == [trained.losses[:1], trained.losses]


@pytest.mark.parametrize(
    "method", [jaxvec.CBOW(dim=8), jaxvec.GloVe(dim=8), jaxvec.SkipGram(dim=8, ngrams=(2, 2))]
)
def test_task_on_held_out_text_takes_the_training_tables(method, topics):
    training_task = functional.build(topics[:600], method)
    held_out_task = functional.build([["unseen", *line] for line in topics[600:]], like=training_task)
    assert held_out_task.words == training_task.words
    tables = functional.starting_tables(training_task), functional.fit(training_task, quiet=True).tables
    before, after = (functional.compute_mean_loss(held_out_task, table) for table in tables)
    assert after < 0.8 * before


def test_model_of_a_custom_task_has_its_losses_vectors_and_record(task, tmp_path):
    custom_task = task._replace(
        init=lambda uniform: task.init(uniform) | {"layer": {"gain": np.ones(8, np.float32)}},
        ids=lambda batch: task.ids(batch) | {"layer": functional.Whole()},
        loss=lambda rows, batch: task.loss(
            rows | {"inputs": rows["inputs"] * rows["layer"]["gain"][None, None]}, batch
        ),
        vectors=lambda tables: tables["inputs"] * tables["layer"]["gain"][None],
    )
    trained = functional.fit(custom_task, quiet=True)
    custom_task.to_model(trained).save(tmp_path / "model")
    model = jaxvec.load_model(tmp_path / "model")
    assert (model.losses, model.settings["custom_parts"]) == (trained.losses, ["loss", "vectors"])
    np.testing.assert_array_equal(model.tables["layer/gain"], trained.tables["layer"]["gain"])
    np.testing.assert_array_equal(jaxvec.load(tmp_path / "model").matrix, custom_task.vectors(trained.tables))


def test_problem_and_sweep_train_a_custom_task(task):
    def compute_decay(rows, batch):
        return jnp.sum(rows["inputs"] ** 2, where=(batch.tiles.words != functional.PADDING)[..., None])

    decay_task = task._replace(loss=compute_decay)
    runs = sweep(decay_task, 40, learning_rate=[0.0, 0.1])
    unchanged, decayed = (np.linalg.norm(vectors.matrix) for vectors in runs.vectors)
    assert decayed < 0.1 * unchanged
    assert Problem(decay_task).loss(runs.tables[1]) < 0.01 * Problem(decay_task).loss(runs.tables[0])


def test_problem_refuses_to_vary_a_replaced_glove_loss(topics):
    task = functional.build(topics, jaxvec.GloVe(dim=4))
    assert Problem(task).init(jax.random.key(0), x_max=5.0).tables.keys() == {"joined"}
    with pytest.raises(jaxvec.InputError, match="cannot vary x_max"):
        Problem(task._replace(loss=lambda rows, batch: task.loss(rows, batch))).init(
            jax.random.key(0), x_max=5.0
        )


def test_task_on_held_out_text_keeps_custom_functions(task, topics):
    custom_task = task._replace(loss=lambda rows, batch: 3 * task.loss(rows, batch))
    tables = functional.starting_tables(task)
    loss = functional.compute_mean_loss(functional.build(topics[:99], like=custom_task), tables)
    assert loss == pytest.approx(3 * 6 * np.log(2), rel=1e-4)
