"""The accelerator path on virtual CPU devices."""

import itertools
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import jaxvec
from jaxvec import CBOW, GloVe, SkipGram, functional
from jaxvec.core import devices
from jaxvec.core.types import Machine
from jaxvec.methods.registry import resolve_settings
from jaxvec.text.corpus import Corpus, read_corpus
from jaxvec.text.stream import open_stream
from jaxvec.training import composition, loop, memory, mesh_programs, plan
from jaxvec.training.checkpoints import Checkpoint, Request
from jaxvec.training.mesh_trainer import MeshTrainer
from jaxvec.training.programs import sample_block
from jaxvec.training.schedule import iterate_block_groups

TEXT = [[f"w{word}" for word in line] for line in np.random.default_rng(0).zipf(1.3, (160, 12)) % 150]
TAGS = [f"tag{line[0][-1]}" for line in TEXT]
SHORT_RUN = {"dim": 13, "min_count": 1, "epochs": 2, "batch_size": 384}  # About eight steps.
# The periodic subword update amplifies rounding, through its estimate of the principal directions.
SUBWORD_TOLERANCE = 1e-4
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def emulate_accelerators(monkeypatch):
    monkeypatch.setenv("JAXVEC_ACCELERATED", "1")
    with jax.default_device("cpu"):
        yield


def train(method, device_count, text=TEXT, **options):
    tags = TAGS if method.tagged else None
    return jaxvec.train(text, replace(method, workers=device_count), tags=tags, quiet=True, **options)


def assert_equal_tables(actual, expected, tolerance=1e-5):
    jax.tree.map(partial(assert_allclose, rtol=0, atol=tolerance), dict(actual), dict(expected))


def get_tolerance(method):
    return SUBWORD_TOLERANCE if getattr(method, "ngrams", None) else 1e-5


def interrupt_training(method, device_count, round_count, output):
    requests = (
        Request.INTERRUPT if round_number == round_count else Request.CONTINUE
        for round_number in itertools.count(1)
    )
    with patch.object(Checkpoint, "request", lambda _: next(requests)), pytest.raises(KeyboardInterrupt):
        train(method, device_count, output=output)


def width_dependent_loss(hidden, positive, negatives):
    """Zero columns would change the means."""
    logits = jnp.mean(hidden * positive), jnp.mean(hidden[None] * negatives, axis=1)
    return jax.nn.softplus(-logits[0]) + jax.nn.softplus(logits[1]).sum() + jnp.mean((hidden - 1) ** 2)


@pytest.mark.parametrize(
    ("method", "device_counts"),
    [
        slow(SkipGram(**SHORT_RUN | {"dim": 128}), [2, 4, 8]),
        (SkipGram(**SHORT_RUN), [4]),
        (SkipGram(objective=width_dependent_loss, **SHORT_RUN), [3]),
        slow(SkipGram(**SHORT_RUN | {"dim": 3}), [8]),
        slow(SkipGram(objective="hierarchical", **SHORT_RUN), [8]),
        slow(SkipGram(objective="softmax", **SHORT_RUN), [2]),
        slow(SkipGram(ngrams=(2, 3), **SHORT_RUN), [4]),
        slow(SkipGram(optimizer="momentum", **SHORT_RUN), [4]),
        slow(SkipGram(optimizer=optax.adafactor(0.01, min_dim_size_to_factor=2), **SHORT_RUN), [4]),
        slow(SkipGram(optimizer=optax.noisy_sgd(0.01, key=0), **SHORT_RUN), [2]),
        slow(CBOW(**SHORT_RUN), [8]),
        slow(CBOW(objective="hierarchical", **SHORT_RUN), [4]),
        slow(GloVe(**SHORT_RUN | {"batch_size": 1024}), [3, 8]),
        slow(jaxvec.Doc2Vec(architecture="dm", **SHORT_RUN), [4]),
        slow(jaxvec.Classifier(**SHORT_RUN), [4]),
        slow(jaxvec.NNLM(hidden=6, **SHORT_RUN), [4]),
        slow(jaxvec.HLBL(**SHORT_RUN), [4]),
        slow(jaxvec.RNN(**SHORT_RUN), [4]),
    ],
)
def test_multi_device_tables_match_single_device(method, device_counts):
    expected = train(method, 1)
    assert expected.losses[1] != expected.losses[0]
    for device_count in device_counts:
        actual = train(method, device_count)
        assert actual.plan["devices"] == device_count
        assert_equal_tables(actual.tables, expected.tables, get_tolerance(method))
        assert actual.losses == pytest.approx(expected.losses, rel=1e-5)


@pytest.mark.parametrize(
    "method",
    [
        SkipGram(**SHORT_RUN),
        slow(CBOW(objective="softmax", optimizer="adam", **SHORT_RUN)),
        slow(SkipGram(optimizer=optax.adamw(0.01, weight_decay=0.1), **SHORT_RUN)),
    ],
)
def test_padding_steps_change_no_state(method, monkeypatch):
    def train_state(steps_per_call):
        states = []
        monkeypatch.setattr(mesh_programs, "compute_steps_per_call", lambda *_: steps_per_call)
        monkeypatch.setattr(loop, "_check_finite", lambda arrays: states.append(dict(arrays)) or arrays)
        train(method, 1)
        return states[-1]

    padded, unpadded = train_state(7), train_state(1)
    assert_equal_tables(padded, unpadded, 1e-6)
    step_counts = {int(array) for array in padded.values() if array.shape == ()}
    assert len(step_counts) == 1
    assert 4 <= step_counts.pop() < 14


def test_trainer_equals_a_loop_over_the_public_step():
    task = functional.build(TEXT, SkipGram(workers=2, **SHORT_RUN))
    trained = functional.fit(task, quiet=True)
    jitted_step = jax.jit(partial(functional.step, task.loss, task.optimizer))
    state = functional.init(functional.starting_tables(task), task.optimizer)
    for (block,), _ in iterate_block_groups(task, trained.plan, 0, accelerated=True):
        samples, step_count = jax.jit(partial(sample_block, True))(task.sampler, block.read(), block.seed)
        for index, rate in enumerate(np.linspace(*block.rates, int(step_count), endpoint=False)):
            batch = task.sampler.batch(samples, index)
            state, _ = jitted_step(state, task.ids(batch), batch, rate)
    assert_equal_tables(trained.tables, state.tables)


@pytest.fixture
def block_reads(monkeypatch):
    """Split a corpus into six blocks, and record the size of each block that is read from the host."""
    reads, read_block = [], Corpus.read_block
    monkeypatch.setattr(plan, "_MAX_ACCELERATED_BLOCK_LENGTH", 4500)
    monkeypatch.setattr(plan, "_MIN_ACCELERATED_BLOCK_STEPS", 1)
    monkeypatch.setattr(Corpus, "read_block", lambda *arguments: reads.append(1) or read_block(*arguments))
    return reads


def test_streamed_blocks_match_resident_blocks_exactly(block_reads, monkeypatch):
    method = SkipGram(**SHORT_RUN | {"epochs": 3})
    resident = train(method, 2, TEXT * 12)
    assert resident.plan["blocks"] == 6
    assert len(block_reads) == 1 + 6  # One read determines the shape of a block.
    block_reads.clear()
    monkeypatch.setattr(memory, "count_resident_blocks", lambda *_: 2)
    assert_array_equal(train(method, 2, TEXT * 12).vectors.matrix, resident.vectors.matrix)
    assert len(block_reads) == 1 + 2 + 4 * 3


def test_state_is_downloaded_only_at_the_end(monkeypatch):
    downloads, download = [], MeshTrainer.download_arrays

    def record_download(trainer):
        downloads.append(
            {name: table.addressable_shards[0].data.shape for name, table in trainer._state.tables.items()}
        )
        return download(trainer)

    monkeypatch.setattr(MeshTrainer, "download_arrays", record_download)
    model = train(SkipGram(ngrams=(2, 2), **SHORT_RUN), 4)
    assert downloads == [dict.fromkeys(["inputs", "outputs"], (len(model.words), 4))]


@pytest.mark.slow
def test_tables_are_sharded_if_combined_memory_suffices_else_on_host(monkeypatch):
    text = np.random.default_rng(0).permutation(60_000).reshape(-1, 10)
    method = SkipGram(dim=128, min_count=1, epochs=1, batch_size=64)  # The tables take 61 MB.
    monkeypatch.setattr(devices, "get_device_memory", lambda: 25_000_000)
    sharded, on_host = train(method, 8, text), train(method, 2, text)
    assert (sharded.plan["devices"], sharded.plan["slices"]) == (8, 1)
    assert on_host.plan["devices"] == 1
    assert on_host.plan["slices"] > 10
    assert_equal_tables(on_host.tables, sharded.tables)
    monkeypatch.setattr(devices, "get_device_memory", lambda: 1_000_000)
    with pytest.raises(jaxvec.InputError, match="GB on each device"):
        train(method, 8, text)


@pytest.mark.slow
def test_subword_update_on_the_host_equals_that_on_a_mesh(monkeypatch):
    method = CBOW(ngrams=(2, 3), **SHORT_RUN)
    sharded = train(method, 2)
    monkeypatch.setattr(memory, "count_resident_blocks", lambda *_: None)
    assert_equal_tables(train(method, 2).tables, sharded.tables, SUBWORD_TOLERANCE)


@pytest.mark.parametrize(
    "method",
    [
        SkipGram(**SHORT_RUN),
        slow(SkipGram(ngrams=(2, 2), **SHORT_RUN)),
        slow(CBOW(optimizer=optax.sgd(0.01, momentum=0.9, accumulator_dtype="bfloat16"), **SHORT_RUN)),
    ],
)
def test_checkpoint_resumes_on_another_device_count(method, tmp_path):
    expected = train(method, 3)
    interrupt_training(method, 4, expected.plan["slices"], tmp_path / "model")
    assert load_file(tmp_path / "model.checkpoint")["inputs"].shape == (len(expected.words), 13)
    resumed = train(method, 3, output=tmp_path / "model", resume=True)
    assert resumed.plan["devices"] == 3
    assert_equal_tables(resumed.tables, expected.tables, get_tolerance(method))


def test_subword_checkpoint_does_not_depend_on_the_devices_rounding(tmp_path, monkeypatch):
    def multiply_inexactly(matrix, values, multiply=composition.BinaryMatrix.__matmul__):
        return multiply(matrix, values) * np.float32(1 + 2**-23)

    monkeypatch.setattr(composition.BinaryMatrix, "__matmul__", multiply_inexactly)
    method = SkipGram(ngrams=(2, 2), **SHORT_RUN)
    expected = train(method, 1)
    interrupt_training(method, 1, expected.plan["slices"], tmp_path / "model")
    resumed = train(method, 1, output=tmp_path / "model", resume=True)
    assert_equal_tables(resumed.tables, expected.tables, SUBWORD_TOLERANCE)


@pytest.mark.parametrize("accelerated", ["0", "1"])
def test_custom_task_accepts_python_scalar_as_table(accelerated, monkeypatch):
    monkeypatch.setenv("JAXVEC_ACCELERATED", accelerated)
    task = functional.build(TEXT, SkipGram(workers=2, **SHORT_RUN))
    extended = task._replace(
        init=lambda uniform: task.init(uniform) | {"offset": 1.0},
        ids=lambda batch: task.ids(batch) | {"offset": functional.Whole()},
        loss=lambda rows, batch: task.loss(rows, batch) + rows["offset"] ** 2,
    )
    assert 0 < functional.fit(extended, quiet=True).tables["offset"] < 0.9


def test_fit_rejects_array_committed_to_one_device():
    task = functional.build(TEXT, SkipGram(workers=2, **SHORT_RUN))
    targets = jax.device_put(jnp.ones((len(task.words), 13)), jax.devices("cpu")[0])
    weighted = task._replace(
        loss=lambda rows, batch: jnp.sum((rows["inputs"] - targets[batch.tiles.words]) ** 2)
    )
    with pytest.raises(jaxvec.InputError, match=r"numpy\.asarray"):
        functional.fit(weighted, quiet=True)


@pytest.mark.parametrize(
    "method", [SkipGram(subsample=0), GloVe(), jaxvec.Classifier()], ids=lambda m: m.name
)
def test_seed_permutes_block_and_preserves_examples(method):
    corpus = jaxvec.Texts(TEXT, tags=TAGS) if method.tagged else TEXT
    task = functional.build(corpus, replace(method, **SHORT_RUN))
    block = jnp.asarray(task.data.partition_blocks(1, np.random.default_rng(0))[0]())

    @jax.jit
    def sample_batches(seed):
        samples, _ = sample_block(True, task.sampler, block, seed)
        return jax.vmap(partial(task.sampler.batch, samples))(jnp.arange(task.sampler.max_steps(len(block))))

    first, second = (jax.tree.leaves(sample_batches(seed))[0] for seed in range(2))
    assert np.mean(first[0] != second[0]) > 0.5
    assert_array_equal(np.sort(first, None), np.sort(second, None))
    if method.tagged:  # A text's tiles stay adjacent, and the texts of a step are numbered from 0.
        batch = jax.tree.map(lambda array: array[0], sample_batches(0))
        assert set(np.diff(batch.texts).tolist()) == {0, 1}
        assert_array_equal(np.bincount(batch.texts)[batch.texts][:-9], batch.sizes[:-9])


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["negative", "hierarchical"])
@pytest.mark.parametrize("method", [SkipGram, CBOW])
def test_bfloat16_rows_change_the_tables_by_rounding_only(method, objective):
    settings = method(objective=objective, **SHORT_RUN)
    expected = train(settings, 1).tables["outputs"]
    with jax.default_matmul_precision("bfloat16"):
        actual = train(settings, 1).tables["outputs"]
    assert actual.dtype == np.float32
    assert 1e-4 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.02


def test_batch_size_grows_with_the_corpus_and_ignores_the_device_count():
    corpus = read_corpus(open_stream(TEXT))

    def resolve_for_size(word_count, device_count):
        counts = corpus.vocabulary.counts * word_count // corpus.size
        scaled = replace(corpus, vocabulary=corpus.vocabulary._replace(counts=counts))
        return resolve_settings(CBOW(subsample=0, epochs=1), scaled, Machine(device_count, 1, True))

    batch_sizes = [resolve_for_size(10**exponent, 1).batch_size for exponent in range(6, 11)]
    assert np.all(np.diff(batch_sizes) > 0)
    assert batch_sizes[-1] > 250_000
    assert resolve_for_size(10**9, 256).workers == 64
    assert replace(resolve_for_size(10**9, 8), workers=1) == resolve_for_size(10**9, 1)
