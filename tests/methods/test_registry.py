"""A new method needs only what docs/architecture.md lists: settings, an algorithm and one registry entry."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxvec
from jaxvec.methods import cbow, registry
from jaxvec.methods.data import load_cooccurrences, load_corpus
from jaxvec.methods.spec import Algorithm, MethodSpec
from jaxvec.methods.word_prediction import define_algorithm
from jaxvec.prediction.architecture import Architecture, compute_window_means
from jaxvec.settings.fields import declare_setting, define_settings
from jaxvec.settings.groups import Counting, Method, Windowed


@define_settings
class LogCounts(Method, Counting):
    name = "log-counts"

    offset: float | None = declare_setting("Add this to each count before its logarithm is taken.", 1.0, 1)


@define_settings
class TanhCBOW(Windowed):
    name = "tanh-cbow"


def compute_log_counts(settings, counts, progress):
    return {"inputs": np.log(counts.to_matrix().toarray()[:, : settings.dim] + settings.offset, dtype="f4")}


def create_tanh_architecture(settings):
    def compute_hidden(rows, tiles):
        return jnp.tanh(compute_window_means(rows["inputs"], tiles.weights.astype(rows["inputs"].dtype)))

    return Architecture(compute_hidden, weights=lambda tiles: tiles.weights.any(axis=2))


def test_registry_entry_adds_a_count_based_method(topics, tmp_path, monkeypatch):
    spec = MethodSpec(load_cooccurrences, lambda: Algorithm(compute_tables=compute_log_counts))
    monkeypatch.setitem(registry.METHODS, LogCounts, spec)
    jaxvec.train(topics, LogCounts(dim=3, offset=2), output=tmp_path / "model", quiet=True)
    model, counts = jaxvec.load_model(tmp_path / "model"), jaxvec.cooccur(topics, quiet=True)
    assert (model.method, model.settings["offset"]) == ("log-counts", 2)
    np.testing.assert_allclose(model.vectors.matrix, np.log(counts.to_matrix().toarray()[:, :3] + 2), 1e-6)


def test_registry_entry_adds_a_method_that_predicts_words(topics, separation, monkeypatch):
    spec = MethodSpec(
        load_corpus, lambda: define_algorithm(create_tanh_architecture, lambda _: cbow.HYPERPARAMETERS)
    )
    monkeypatch.setitem(registry.METHODS, TanhCBOW, spec)
    model = jaxvec.train(topics, TanhCBOW(dim=8), quiet=True)
    assert separation(model.vectors) > 0.9
    assert jaxvec.held_out_loss(model, topics) == pytest.approx(model.losses[-1], rel=0.1)


def test_train_refuses_settings_that_are_not_registered(topics):
    with pytest.raises(jaxvec.InputError, match="LogCounts is not a method"):
        jaxvec.train(topics, LogCounts(), quiet=True)


def test_unknown_keyword_error_lists_only_settings():
    with pytest.raises(TypeError, match="min_count") as error:
        jaxvec.SkipGram(zzzz=1)
    assert not {"pairwise", "tagged", "defaults"} & set(str(error.value).split())
