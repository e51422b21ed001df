"""Tests that require a physical GPU. They are skipped without one."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxvec
from jaxvec import CBOW, GloVe, SkipGram
from jaxvec.training import memory
from jaxvec.training.checkpoints import Checkpoint, Request

pytestmark = pytest.mark.gpu

TEXT = [[f"w{word}" for word in line] for line in np.random.default_rng(0).zipf(1.3, (160, 12)) % 150]
SHORT_RUN = {"dim": 37, "min_count": 1, "epochs": 2, "batch_size": 384, "workers": 1}
METHODS = {
    "skipgram": SkipGram,
    "skipgram hierarchical": partial(SkipGram, objective="hierarchical"),
    "skipgram softmax": partial(SkipGram, objective="softmax"),
    "skipgram subwords": partial(SkipGram, ngrams=(2, 3)),
    "skipgram momentum": partial(SkipGram, optimizer="momentum"),
    "cbow": CBOW,
    "cbow hierarchical": partial(CBOW, objective="hierarchical"),
    "glove": GloVe,
    "doc2vec": partial(jaxvec.Doc2Vec, architecture="dm"),
    "classifier": jaxvec.Classifier,
    "nnlm": jaxvec.NNLM,
    "hlbl": jaxvec.HLBL,
    "rnn": jaxvec.RNN,
}


@pytest.fixture(autouse=True)
def require_gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")


def train_in_float32(method, **options):
    tags = [line[0][-1] for line in TEXT] if method.tagged else None
    with jax.default_matmul_precision("highest"):
        return jaxvec.train(TEXT, method, tags=tags, quiet=True, **options)


def assert_equal_tables(actual, expected):
    jax.tree.map(partial(assert_allclose, rtol=0, atol=1e-4), actual.tables, expected.tables)


@pytest.mark.parametrize("name", METHODS)
def test_gpu_tables_match_virtual_device(name, monkeypatch):
    method = METHODS[name](**SHORT_RUN)
    actual = train_in_float32(method)
    monkeypatch.setenv("JAXVEC_ACCELERATED", "1")
    with jax.default_device("cpu"):
        expected = train_in_float32(method)
    assert (actual.plan["device"][:3], expected.plan["device"][:3]) == ("GPU", "CPU")
    assert_equal_tables(actual, expected)


@pytest.mark.parametrize("name", ["skipgram", "skipgram hierarchical", "skipgram subwords", "cbow", "glove"])
def test_default_precision_separates_topics(name, draw_topics, separation):
    assert separation(jaxvec.train(draw_topics(7200), METHODS[name](dim=16), quiet=True).vectors) > 0.97


def test_multi_gpu_tables_match_single_gpu():
    if jax.device_count() < 2:
        pytest.skip("JAX finds only one GPU")
    method = SkipGram(**SHORT_RUN)
    sharded = train_in_float32(replace(method, workers=None))
    assert sharded.plan["devices"] == jax.device_count()
    assert_equal_tables(sharded, train_in_float32(method))


def test_checkpoint_resumes_with_the_tables_on_the_host(tmp_path, monkeypatch):
    method = SkipGram(**SHORT_RUN)
    expected = train_in_float32(method)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "request", lambda _: Request.INTERRUPT)
        with pytest.raises(KeyboardInterrupt):
            train_in_float32(method, output=tmp_path / "model")
    monkeypatch.setattr(memory, "count_resident_blocks", lambda *_: None)
    assert_equal_tables(train_in_float32(method, output=tmp_path / "model", resume=True), expected)
