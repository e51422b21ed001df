"""Compile every method's programs for one H100 and for eight, and assert upper bounds on their costs."""

import math
from functools import cache

import jax
import numpy as np
import optax
import pytest
from cuda_compilation import (
    compile_for_h100,
    list_collectives,
    parse_computations,
    profile_loop,
)

import jaxvec
from jaxvec import CBOW, GloVe, SkipGram
from jaxvec.core.progress import Progress
from jaxvec.methods.registry import build_task, read_data
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.optimizers import step

pytestmark = pytest.mark.h100

BASE_SETTINGS = {"dim": 128, "min_count": 1, "epochs": 1, "batch_size": 31_168}
SMALL_BATCH_SETTINGS = BASE_SETTINGS | {"batch_size": 4096}
WINDOW_SETTINGS = BASE_SETTINGS | {"window": 5, "subsample": 1e-3}
METHODS = {
    "skipgram": SkipGram(**WINDOW_SETTINGS),
    "skipgram hierarchical": SkipGram(objective="hierarchical", **WINDOW_SETTINGS),
    "skipgram softmax": SkipGram(objective="softmax", **WINDOW_SETTINGS | {"batch_size": 480}),
    "skipgram subwords": SkipGram(ngrams=(3, 6), **WINDOW_SETTINGS),
    "skipgram custom 100": SkipGram(
        objective=jaxvec.losses.negative_sampling, **WINDOW_SETTINGS | {"dim": 100}
    ),
    "skipgram adam": SkipGram(optimizer="adam", **WINDOW_SETTINGS),
    "cbow": CBOW(**WINDOW_SETTINGS),
    "cbow hierarchical": CBOW(objective="hierarchical", **WINDOW_SETTINGS | {"batch_size": 8192}),
    "glove": GloVe(window=2, **BASE_SETTINGS | {"dim": 50}),
    "doc2vec dbow": jaxvec.Doc2Vec(**WINDOW_SETTINGS),
    "doc2vec dm": jaxvec.Doc2Vec(architecture="dm", **WINDOW_SETTINGS),
    "classifier": jaxvec.Classifier(buckets=100_003, **BASE_SETTINGS),
    "nnlm": jaxvec.NNLM(**SMALL_BATCH_SETTINGS),
    "hlbl": jaxvec.HLBL(**SMALL_BATCH_SETTINGS),
    "rnn": jaxvec.RNN(**SMALL_BATCH_SETTINGS),
}
# The kernels and the megabytes of intermediates of a step on one device, and the kernels and the exchanged
# megabytes on eight. Lower a bound when the step improves.
RECORDED_COSTS = {
    "skipgram": (20, 50, 30, 3.3),
    "skipgram hierarchical": (26, 267, 34, 15.6),
    "skipgram softmax": (22, 338, 30, 129.1),
    "skipgram subwords": (20, 50, 30, 3.3),
    "skipgram custom 100": (20, 79, 32, 3.2),
    "skipgram adam": (30, 157, 34, 3.0),
    "cbow": (27, 71, 37, 2.5),
    "cbow hierarchical": (23, 17, 29, 1.2),
    "glove": (13, 30, 28, 0.8),
    "doc2vec dbow": (18, 25, 28, 2.4),
    "doc2vec dm": (32, 87, 43, 2.6),
    "classifier": (26, 15, 32, 0.5),
    "nnlm": (31, 37, 44, 17.3),
    "hlbl": (26, 32, 43, 1.1),
    "rnn": (46, 30, 71, 1.4),
}


@pytest.fixture(autouse=True)
def emulate_accelerators(monkeypatch):
    monkeypatch.setenv("JAXVEC_ACCELERATED", "1")
    jax.config.update("jax_enable_compilation_cache", False)
    yield
    jax.config.update("jax_enable_compilation_cache", True)


@cache
def create_text():
    """Return two million ids that follow Zipf's law over 68,000 words, as English text does."""
    probabilities = 1 / np.arange(2, 68_002)
    return np.random.default_rng(0).choice(68_000, (20_011, 100), p=probabilities / probabilities.sum())


def create_task(method):
    text = create_text()
    corpus = jaxvec.Texts(text, tags=np.arange(len(text)) % 5) if method.name == "classifier" else text
    return build_task(method, read_data(corpus, method, Progress(quiet=True)), load_warm_start())


def list_table_exchanges(compiled, layout, device_count):
    """Return the collectives that move a shard of a table, or that sum an array as wide as a table."""
    shapes = [layout.host_shapes[name].shape for name in layout.parameters]
    widths = {shape[0]: shape[1] for shape in shapes if len(shape) == 2 and shape[0] > 10_000}

    def is_table(opcode, shape):
        relative_sizes = [
            math.prod(shape) / (rows * width) for rows, width in widths.items() if rows in shape
        ]
        # The full softmax sums logits for every row, which the recorded exchanged bytes bound.
        if opcode.startswith("all-reduce"):
            return any(1 <= size < 2 for size in relative_sizes)
        return any(size >= 1 / device_count for size in relative_sizes)

    collectives = list_collectives(parse_computations(compiled))
    return [
        collective.name
        for collective in collectives
        if any(is_table(collective.opcode, shape) for _, shape in collective.outputs)
    ]


@pytest.mark.parametrize("name", METHODS)
def test_compiled_programs_stay_within_their_recorded_costs(name):
    task = create_task(METHODS[name])
    profiles = {}
    for device_count in 1, 8:
        programs, layout = compile_for_h100(task, device_count)
        profiles[device_count] = profile_loop(programs["train"], layout)
        assert profiles[device_count].table_copies == []
        assert "known_trip_count" in programs["train"].as_text()
        assert list_collectives(parse_computations(programs["sample"])) == []
        for program in programs.values():
            assert list_table_exchanges(program, layout, device_count) == []
    single, sharded = profiles.values()
    costs = (
        single.kernel_count,
        single.intermediate_bytes / 1e6,
        sharded.kernel_count,
        sharded.exchanged_bytes / 1e6,
    )
    assert single.exchanged_bytes == 0 < sharded.exchanged_bytes
    assert np.all(np.less_equal(costs, RECORDED_COSTS[name])), costs


def test_profile_detects_a_copy_of_a_table(monkeypatch):
    add_rows = step._scatter_add
    monkeypatch.setattr(step, "_scatter_add", lambda table, *arguments: 0.999 * add_rows(table, *arguments))
    programs, layout = compile_for_h100(create_task(METHODS["skipgram"]), 1, ["train"])
    assert profile_loop(programs["train"], layout).table_copies


def test_profile_detects_a_gather_of_a_table():
    sort_columns = optax.stateless(lambda updates, tables: jax.tree.map(jax.numpy.sort, tables))
    task = create_task(SkipGram(optimizer=sort_columns, **WINDOW_SETTINGS))
    programs, layout = compile_for_h100(task, 8, ["train"])
    assert list_table_exchanges(programs["train"], layout, 8)
