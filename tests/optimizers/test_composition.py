"""`step`, `gather`, `lookup` and `row_adagrad` compose with optax, with meshes and with bfloat16."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxvec
from jaxvec import functional
from jaxvec.embedding import lookup
from jaxvec.optimizers.adagrad import create_row_adagrad

RNG = np.random.default_rng(0)
TABLES = {name: RNG.normal(size=(16, 32)).astype(np.float32) for name in ("inputs", "outputs")}
IDS = {"inputs": np.array([1, 5, 7, 2], np.int32), "outputs": np.array([0, 3, 9, 4], np.int32)}


def loss(rows, batch):
    return jnp.sum(jax.nn.softplus(jnp.sum(rows["inputs"] * rows["outputs"], axis=-1)))


def take_steps(optimizer, rate=1.0, tables=TABLES):
    state = functional.init(tables, optimizer)
    take_step = jax.jit(partial(functional.step, loss, optimizer))
    for shift in (0, 1, 0, 0, 2):
        state, _ = take_step(state, jax.tree.map(partial(np.add, shift, dtype="i4"), IDS), None, rate)
    return state.tables


def assert_trees_close(actual, expected, tolerance=1e-5):
    jax.tree.map(partial(np.testing.assert_allclose, atol=tolerance), actual, expected)


@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, jaxvec.RowSparse])
def test_row_adagrad_dense_update_equals_the_sparse_one(wrap):
    expected = take_steps(create_row_adagrad(20.0), rate=0.1)
    assert not np.allclose(expected["inputs"], take_steps(optax.sgd(0.1))["inputs"], atol=1e-2)
    assert_trees_close(take_steps(wrap(jaxvec.row_adagrad(0.1, 20.0))), expected)


def test_row_adagrad_chains_with_clipping_and_a_schedule_on_any_pytree():
    optimizer = optax.chain(optax.clip(1.0), jaxvec.row_adagrad(optax.linear_schedule(0.5, 0, 2), 2.0))
    gradients = {"scalar": jnp.array(3.0), "layers": (jnp.array([[3.0, 3.0], [0.0, 0.0]]),)}
    updates, state = optimizer.update(gradients, optimizer.init(gradients))
    assert updates["scalar"] == pytest.approx(-0.5 * (2 / 3) ** 0.5)
    np.testing.assert_allclose(updates["layers"][0], [[-0.5 * 0.5**0.5] * 2, [0, 0]], 1e-6)
    assert optimizer.update(gradients, state)[0]["scalar"] == pytest.approx(-0.25 * 0.5**0.5)


def test_step_applies_each_table_its_own_optimizer():
    frozen_outputs = take_steps({"inputs": jaxvec.RowSparse(optax.sgd(0.1)), "outputs": optax.set_to_zero()})
    np.testing.assert_array_equal(frozen_outputs["outputs"], TABLES["outputs"])
    assert not np.allclose(frozen_outputs["inputs"], TABLES["inputs"])
    mixed = take_steps({"inputs": jaxvec.RowSparse(optax.sgd(0.1)), "outputs": optax.adam(0.1)})
    partitioned = optax.partition(
        {"a": optax.sgd(0.1), "b": optax.adam(0.1)}, {"inputs": "a", "outputs": "b"}
    )
    assert_trees_close(mixed, take_steps(partitioned))
    with pytest.raises(jaxvec.InputError, match=r"optimizers for \['inputs'\]"):
        functional.init(TABLES, {"inputs": optax.sgd(1)})


def test_train_takes_an_optimizer_for_each_table(topics, separation):
    optimizer = {"inputs": jaxvec.RowSparse(optax.adam(0.01)), "outputs": jaxvec.row_adagrad(0.05)}
    model = jaxvec.train(topics, jaxvec.SkipGram(dim=8, optimizer=optimizer, workers=2), quiet=True)
    assert separation(model.vectors) > 0.9


@pytest.mark.parametrize("optimizer", [optax.sgd(0.1), jaxvec.RowSparse(optax.sgd(0.1))])
def test_step_returns_auxiliary_data(optimizer):
    state = functional.init(TABLES, optimizer)
    expected_state, expected_loss = functional.step(loss, optimizer, state, IDS, None)
    state, (value, aux) = functional.step(
        lambda rows, batch: (loss(rows, batch), {"rows": rows["inputs"]}),
        optimizer,
        state,
        IDS,
        0,
        has_aux=True,
    )
    assert_trees_close((state.tables, value), (expected_state.tables, expected_loss))
    np.testing.assert_array_equal(aux["rows"], TABLES["inputs"][IDS["inputs"]])


@pytest.mark.parametrize(
    "optimizer",
    [create_row_adagrad(20.0), jaxvec.row_adagrad(1.0), jaxvec.RowSparse(optax.adam(1.0)), optax.adam(1.0)],
)
def test_step_keeps_bfloat16_tables(optimizer):
    tables = take_steps(optimizer, 0.1, optax.tree.cast(jax.tree.map(jnp.asarray, TABLES), jnp.bfloat16))
    assert {table.dtype for table in tables.values()} == {jnp.dtype(jnp.bfloat16)}
    assert_trees_close(optax.tree.cast(tables, jnp.float32), take_steps(optimizer, 0.1), 0.15)


@pytest.fixture(scope="module")
def task(topics):
    return functional.build(topics, jaxvec.SkipGram(dim=32, batch_size=256, max_vocab=32))


@pytest.mark.parametrize("sets_mesh", [True, False])
@pytest.mark.parametrize("table_spec", [P("model"), P(None, "model"), P(None, "data"), P()], ids=str)
@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
def test_step_on_a_mesh_equals_one_device(task, axis_type, table_spec, sets_mesh):
    batch = jax.tree.map(lambda array: array[0], next(functional.chunks(task, 1)).batches)
    tables = {name: np.tile(table, (2, 1)) / 8 for name, table in TABLES.items()}
    optimizer = {"inputs": task.optimizer, "outputs": jaxvec.RowSparse(optax.adam(0.1, eps=1e-2))}

    @jax.jit
    def take_step(state, batch):
        rows = functional.gather(state.tables, task.ids(batch))["inputs"]
        return functional.step(task.loss, optimizer, state, task.ids(batch), batch, 0.1), rows

    expected = take_step(functional.init(tables, optimizer), batch)
    mesh = jax.make_mesh((2, 2), ("data", "model"), (axis_type,) * 2, devices=jax.devices("cpu")[:4])
    sharding = NamedSharding(mesh, table_spec)
    with jax.set_mesh(mesh) if sets_mesh else nullcontext():
        state = functional.init(jax.device_put(tables, sharding), optimizer)
        actual = take_step(state, jax.device_put(batch, NamedSharding(mesh, P("data"))))
        ids = jax.device_put(IDS["inputs"], NamedSharding(mesh, P("data")))
        for read_rows in lookup, jax.jit(lookup):
            np.testing.assert_array_equal(
                read_rows(state.tables["inputs"], ids), tables["inputs"][IDS["inputs"]]
            )
    assert actual[0][0].tables["inputs"].sharding.is_equivalent_to(sharding, 2)
    assert_trees_close((actual[0][0].tables, actual[1]), (expected[0][0].tables, expected[1]), 1e-4)
    assert float(actual[0][1]) == pytest.approx(float(expected[0][1]), rel=1e-5)
