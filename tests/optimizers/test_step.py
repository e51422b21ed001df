from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxvec import SkipGram, losses
from jaxvec.functional import PADDING, Whole, gather, init, step
from jaxvec.optimizers.adagrad import create_row_adagrad
from jaxvec.optimizers.builtin import create_optimizer
from jaxvec.training.merging import WorkingSet, merge_working_sets

RNG = np.random.default_rng(0)
TABLES = {name: jnp.asarray(RNG.normal(size=(9, 3)), jnp.float32) for name in ("inputs", "outputs")}
# Three steps of six examples: a center, a target and three negatives. Rows 7 and 8 are never accessed.
STEPS = RNG.integers(7, size=(3, 6, 5), dtype=np.int32)


def create_named_optimizer(name, max_update_norm=1):
    return create_optimizer(SkipGram(optimizer=name), 1, max_update_norm)


def compute_row_loss(rows, weights):
    return weights @ jax.vmap(losses.negative_sampling)(rows["inputs"], *rows["outputs"])


def compute_table_loss(tables, ids):
    per_example_loss = jax.vmap(losses.negative_sampling_by_id, in_axes=(0, None, 0))
    return per_example_loss(tables["inputs"][ids[:, 0]], tables["outputs"], (ids[:, 1], ids[:, 2:])).sum()


def run_steps(optimizer, steps=STEPS, rate=1.0, scales={}):  # noqa: B006
    state, compiled = (
        init(TABLES, optimizer, scales=scales),
        jax.jit(partial(step, compute_row_loss, optimizer)),
    )
    for ids in steps:
        weights = np.float32(ids[:, 0] != PADDING)
        state, _ = compiled(state, {"inputs": ids[:, 0], "outputs": [ids[:, 1], ids[:, 2:]]}, weights, rate)
    return state.tables


def run_optax_reference(optimizer, steps=STEPS):
    tables, state = TABLES, optimizer.init(TABLES)
    for ids in steps:
        updates, state = optimizer.update(jax.jit(jax.grad(compute_table_loss))(tables, ids), state, tables)
        tables = optax.apply_updates(tables, updates)
    return tables


def assert_tables_close(tables, expected):
    for name in expected:
        assert np.abs(expected[name] - TABLES[name]).max() > 1e-3
        assert_allclose(tables[name], expected[name], atol=1e-5)


@pytest.mark.parametrize("name", ["sgd", "adagrad"])
@pytest.mark.parametrize("padding", [0, 2])
def test_row_sparse_equals_dense_with_duplicate_ids(name, padding):
    steps = np.pad(STEPS, [(0, 0), (0, padding), (0, 0)], constant_values=PADDING)
    assert_tables_close(
        run_steps(create_named_optimizer(name), steps, 0.1), run_optax_reference(getattr(optax, name)(0.1))
    )


@pytest.mark.parametrize(("name", "dense"), [("momentum", optax.sgd(0.1, 0.9)), ("adam", optax.adam(0.1))])
def test_lazy_optimizers_equal_dense_when_same_rows_are_accessed(name, dense):
    steps = STEPS[[0, 0, 0]]
    assert_tables_close(
        run_steps(create_named_optimizer(name), steps, 0.1), run_optax_reference(dense, steps)
    )


def test_lazy_momentum_does_not_update_unaccessed_rows():
    steps = np.stack([STEPS[0], np.full_like(STEPS[0], 7)])
    once, twice = (run_steps(create_named_optimizer("momentum"), steps[:count], 0.1) for count in (1, 2))
    assert_array_equal(once["inputs"][:7], twice["inputs"][:7])


def test_row_adagrad_matches_naive_implementation():
    scales = {"inputs": np.arange(1, 10) / 4, "outputs": np.ones(9)}
    tables, accumulators = jax.tree.map(np.array, TABLES), {name: np.full(9, 4.0) for name in TABLES}
    access_counts = {name: np.zeros(9) for name in TABLES}
    for step_number, ids in enumerate(STEPS, 1):
        row_ids = {"inputs": ids[:, 0], "outputs": [ids[:, 1], ids[:, 2:]]}
        gradients = jax.grad(compute_row_loss)(gather(jax.device_put(tables), row_ids), jnp.ones(6))
        for name in TABLES:
            rows, flat_gradients = (
                np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(t[name])])
                for t in (row_ids, gradients)
            )
            for row in set(rows):
                row_gradients = scales[name][row] * flat_gradients.reshape(-1, 3)[rows == row]
                accumulators[name][row] += np.sum(row_gradients**2)
                mean = access_counts[name][row] / step_number
                duplicate_scale = max(mean, 1) * max(len(row_gradients) / max(mean + 3 * mean**0.5, 1), 1)
                tables[name][row] -= (
                    0.1 * 2 * row_gradients.sum(axis=0) / np.sqrt(duplicate_scale * accumulators[name][row])
                )
                access_counts[name][row] += len(row_gradients)
    padded = np.pad(STEPS, [(0, 0), (0, 2), (0, 0)], constant_values=PADDING)
    assert_tables_close(
        run_steps(create_named_optimizer("row-adagrad", 2), padded, 0.1, {"inputs": scales["inputs"]}), tables
    )


@pytest.mark.parametrize(("repeats", "width"), [(1, 3), (1000, 8), (1000, 48)])
def test_row_adagrad_bounds_update_norm_for_large_or_duplicate_gradients(repeats, width):
    optimizer, ids = create_named_optimizer("row-adagrad", 0.5), {"table": np.zeros(repeats, np.int32)}
    initial_state = init({"table": jnp.zeros((2, width))}, optimizer)
    state, _ = step(lambda rows, _: 1e6 * rows["table"].sum(), optimizer, initial_state, ids, None)
    assert_allclose(np.linalg.norm(state.tables["table"], axis=1), [0.5, 0], rtol=1e-4)


@pytest.mark.parametrize(
    "optimizer",
    [optax.lamb(0.1), optax.adafactor(0.1), optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.1))],
)
def test_step_matches_optax_for_dense_optimizers(optimizer):
    assert_tables_close(run_steps(optimizer), run_optax_reference(optimizer))


def test_step_passes_loss_to_line_search():
    tables = run_steps(optax.lbfgs(), STEPS[[0, 0, 0]])
    assert compute_table_loss(tables, STEPS[0]) < 0.5 * compute_table_loss(TABLES, STEPS[0])


def test_whole_table_receives_dense_update():
    def loss(rows, targets):
        return jax.vmap(losses.softmax, in_axes=(0, None, 0))(rows["inputs"], rows["outputs"], targets).sum()

    centers, targets = STEPS[0, :, 0], STEPS[0, :, 1]
    ids = {"inputs": centers, "outputs": Whole()}
    sparse, dense = create_named_optimizer("adagrad"), optax.adagrad(0.1)
    assert_tables_close(
        step(loss, sparse, init(TABLES, sparse), ids, targets, 0.1)[0].tables,
        step(loss, dense, init(TABLES, dense), ids, targets)[0].tables,
    )


@pytest.mark.parametrize("name", ["adagrad", "row-adagrad"])
def test_whole_table_accepts_any_pytree(name):
    tables, optimizer = (
        {"network": {"layer": [jnp.ones((2, 3))], "gain": jnp.ones(())}},
        create_named_optimizer(name),
    )

    def loss(rows, _):
        return rows["network"]["gain"] * rows["network"]["layer"][0].sum()

    state, _ = step(loss, optimizer, init(tables, optimizer), {"network": Whole()}, None, 0.1)
    assert jax.tree.map(jnp.shape, state.tables) == jax.tree.map(jnp.shape, tables)
    assert all(((leaf > 0.8) & (leaf < 1)).all() for leaf in jax.tree.leaves(state.tables))


@pytest.mark.parametrize("chunk", [1, 1000])
def test_merge_sums_orthogonal_updates_and_averages_identical_updates(chunk, monkeypatch):
    monkeypatch.setattr("jaxvec.training.merging._CHUNK_ELEMENTS", chunk)
    arrays = {"table": np.ones((5, 2), np.float32), "sums": np.zeros(5, np.float32), "steps": np.array(0)}
    working_sets = [
        WorkingSet(
            {"table": np.array(rows)},
            {"table": 1 + np.float32(updates), "sums": np.float32(sums), "steps": steps},
        )
        for rows, updates, sums, steps in [
            ([0, 1, 2], [[2, 0], [2, 0], [2, 0]], [2, 2, 2], np.array(7)),
            ([0, 1, 4], [[0, 3], [2, 0], [0, 1]], [4, 0, 4], np.array(8)),
        ]
    ]
    with ThreadPoolExecutor(2) as pool:
        merge_working_sets(arrays, working_sets, ["table"], {"table": "table", "sums": "table"}, 1.0, pool)
    assert_allclose(arrays["table"] - 1, [[2, 3], [2, 0], [2, 0], [0, 0], [0, 1]])
    assert (arrays["sums"].tolist(), arrays["steps"]) == ([3, 2, 2, 0, 4], 7)

    # Workers that each hold a full replica produce the same result.
    initial_arrays = {"table": np.ones((5, 2), np.float32), "sums": np.zeros(5, np.float32)}
    full_replicas = [WorkingSet({}, deepcopy(initial_arrays)) for _ in working_sets]
    for (rows, worker_arrays), (_, copies) in zip(working_sets, full_replicas, strict=True):
        copies["table"][rows["table"]], copies["sums"][rows["table"]] = (
            worker_arrays["table"],
            worker_arrays["sums"],
        )
    with ThreadPoolExecutor(2) as pool:
        merge_working_sets(
            initial_arrays, full_replicas, ["table"], {"table": "table", "sums": "table"}, 1.0, pool
        )
    jax.tree.map(assert_allclose, initial_arrays, {name: arrays[name] for name in initial_arrays})


@pytest.mark.parametrize("width", [1, 12, 16, 17, 36, 101, 102])
def test_row_adagrad_sums_squares_for_any_row_width(width):
    rows = np.random.default_rng(0).normal(size=(3, width)).astype(np.float32)
    np.testing.assert_allclose(
        create_row_adagrad(1).tally(jnp.asarray(rows))[:, 1], (rows**2).sum(axis=1), rtol=1e-5
    )


@pytest.mark.parametrize("rows", [{}, {"table": np.arange(2)}], ids=["whole tables", "working sets"])
def test_merge_averages_common_component_and_sums_orthogonal_updates(rows):
    common_update, orthogonal_updates, signs = 10 * np.eye(1, 12), np.eye(4, 12, 1), np.array([[1], [-1]])
    working_sets = [
        WorkingSet(rows, {"table": np.float32(common_update + signs * update)})
        for update in orthogonal_updates
    ]
    arrays = {"table": np.zeros((2, 12), np.float32)}
    with ThreadPoolExecutor(2) as pool:
        merge_working_sets(arrays, working_sets, ["table"], {"table": "table"}, 1.0, pool)
    assert_allclose(arrays["table"], common_update + signs * orthogonal_updates.sum(axis=0), atol=1e-4)
