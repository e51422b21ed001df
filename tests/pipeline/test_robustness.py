"""Small, seeded versions of `benchmarks/robustness.py`, and tests of divergence detection."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import planted
import pytest
import robustness

import jaxvec
from jaxvec import CBOW, DivergenceError, GloVe, SkipGram, losses
from jaxvec.training import divergence
from jaxvec.training.divergence import Totals

train = partial(jaxvec.train, quiet=True)
HIERARCHICAL = {"objective": "hierarchical"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "groups", "method", "settings"),
    [
        ("nested", 25, SkipGram, {"workers": 2}),
        ("grammar", 12, CBOW, {"objective": "softmax"}),
        ("ten_items", 2, SkipGram, {"workers": 8}),
        ("ten_items", 2, SkipGram, HIERARCHICAL),
        ("little_text", 20, GloVe, {"workers": 8}),
        ("skewed", 10, CBOW, HIERARCHICAL),
        ("one_dominant_item", 10, CBOW, {"workers": 2}),
        ("pairs", 20, GloVe, {"workers": 8}),
        ("pairs_in_a_wide_window", 20, SkipGram, {}),
        ("baskets", 20, SkipGram, {}),
        ("long_lines", 10, SkipGram, {"objective": "softmax"}),
        ("bursts", 20, SkipGram, HIERARCHICAL),
        ("bursts", 20, SkipGram, {"workers": 8}),
        ("sorted_text", 10, SkipGram, {"workers": 8}),
        ("repeated_text", 50, CBOW, {}),
        ("million_items", 400, SkipGram, HIERARCHICAL),
        ("repeated_events", 30, CBOW, {}),
        ("repeated_events", 30, GloVe, {}),
        ("many_epochs", 30, CBOW, {}),
    ],
)
def test_defaults_recover_planted_groups(kind, groups, method, settings):
    data = planted.KINDS[kind](np.random.default_rng(1), groups)
    model = train(data.lines, method(dim=32, **settings, **data.settings))
    assert planted.precision(model.vectors, data.size) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("job", "workers"), [("skipgram-negative", 1), ("cbow-negative", 8)])
def test_random_walk_precision_matches_gensim(job, workers):
    data = planted.walks(np.random.default_rng(1), 25)
    jaxvec_precision = robustness.jaxvec_score(data, job, workers, seed=0)
    assert jaxvec_precision > robustness.gensim_score(data, job, seed=0) - robustness.MARGIN


def test_separation_score_is_low_without_negatives(topics, separation):
    def positive_only_loss(hidden, positive, negatives):
        return losses.negative_sampling(hidden, positive, negatives[:0])

    assert separation(train(topics, SkipGram(dim=16, objective=positive_only_loss)).vectors) < 0.1


def test_learning_rate_depends_on_observed_pairs_not_window():
    def get_learning_rate(lines, **settings):
        return train(lines, SkipGram(dim=2, epochs=1, subsample=0, **settings)).settings["learning_rate"]

    pairs, long_lines = ((np.arange(2000).reshape(-1, length) % 20).tolist() for length in (2, 2000))
    assert (
        get_learning_rate(pairs, window=20)
        == get_learning_rate(pairs, window_kind="whole")
        > 2 * get_learning_rate(long_lines, window=20)
    )


def test_model_records_corpus_independent_optimizer_and_negatives(topics, model):
    other = train(topics * 9, SkipGram(dim=8, workers=3, epochs=1))
    for settings in (model.settings, other.settings):
        assert (settings["optimizer"], settings["shared_negatives"]) == ("row-adagrad", 16)


@pytest.mark.parametrize("objective", ["negative", "softmax", losses.negative_sampling])
def test_divergence_check_rejects_loss_above_untrained_loss(objective, topics, tmp_path):
    # This constant learning rate is too high for the loss to converge, and too low for it to overflow.
    oscillating_optimizer = jaxvec.RowSparse(optax.sign_sgd(0.25))
    with pytest.raises(DivergenceError, match="above the untrained"):
        train(
            topics,
            SkipGram(dim=32, objective=objective, optimizer=oscillating_optimizer, epochs=1),
            output=tmp_path / "m",
        )
    assert not list(tmp_path.iterdir())


def test_divergence_check_rejects_increasing_loss(topics, tmp_path):
    increasing_rate_optimizer = jaxvec.RowSparse(
        optax.sign_sgd(lambda step: jnp.where(step < 1800, 0.01, 0.1))
    )
    with pytest.raises(DivergenceError, match="climbed"):
        train(topics, SkipGram(dim=32, optimizer=increasing_rate_optimizer), output=tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_divergence_check_accepts_initial_loss_spike():
    data = planted.bursts(np.random.default_rng(1), 10)
    model = train(
        [list(map(str, line)) for line in data.lines],
        SkipGram(dim=32, ngrams=(2, 4), epochs=5, repeats="keep"),
    )
    assert model.curve[0] > 5 * 6 * np.log(2)  # That is five times the untrained loss.
    assert planted.precision(model.vectors, data.size) > 0.9


def test_divergence_check_tolerates_noise_only_in_short_epochs():
    divergence.check_loss_trend([Totals(20, 10, 9), Totals(0, 0, 0), Totals(25, 10, 9)], untrained=4)
    with pytest.raises(DivergenceError, match=r"from 2 in epoch 2 to 2\.5"):
        divergence.check_loss_trend(
            [Totals(30, 10, 900), Totals(20, 10, 900), Totals(25, 10, 900)], untrained=4
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        SkipGram(dim=16),
        SkipGram(dim=16, epochs=1, objective="softmax"),
        CBOW(dim=16, epochs=1, workers=8, **HIERARCHICAL),
        GloVe(dim=16),
    ],
)
def test_divergence_check_accepts_random_data(method):
    noise = np.random.default_rng(0).integers(64, size=(2000, 20))
    assert planted.precision(train(noise, method).vectors, 8) < 0.25
