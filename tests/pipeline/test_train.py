import re
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest

import jaxvec
from jaxvec import CBOW, DivergenceError, InputError, SkipGram
from jaxvec.core.progress import Progress
from jaxvec.core.types import Machine
from jaxvec.functional import build
from jaxvec.gradient_training import train_by_gradient_descent
from jaxvec.methods.registry import resolve_settings
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.text.corpus import read_corpus
from jaxvec.text.stream import open_stream
from jaxvec.training import layout, loop, plan, trainer_setup

OBJECTIVES = ["negative", "hierarchical", "softmax"]
METHOD_OBJECTIVE_PAIRS = [(method, objective) for method in (SkipGram, CBOW) for objective in OBJECTIVES]


def train(corpus, method=SkipGram, **settings):
    return jaxvec.train(corpus, method(**settings), quiet=True)


@pytest.mark.parametrize(
    "optimizer",
    [
        "row-adagrad",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("sgd", "momentum", "adagrad", "adam")),
    ],
)
@pytest.mark.parametrize(("method", "objective"), METHOD_OBJECTIVE_PAIRS)
def test_train_converges_for_every_method_objective_and_optimizer(
    method, objective, optimizer, topics, separation
):
    model = train(topics, method, objective=objective, optimizer=optimizer, dim=16)
    assert separation(model.vectors) > 0.97
    assert len(model.losses) == 5
    assert model.losses[-1] < model.losses[0]


@pytest.mark.parametrize("optimizer", [optax.adamw(0.01), jaxvec.RowSparse(optax.rmsprop(0.01))])
def test_train_accepts_optax_optimizer(optimizer, topics, separation, tmp_path):
    model = train(topics, optimizer=optimizer, dim=8)
    model.save(tmp_path / "model")
    assert separation(model.vectors) > 0.97
    assert jaxvec.load_model(tmp_path / "model").settings["optimizer"] == "custom"


@pytest.mark.parametrize(("method", "objective"), METHOD_OBJECTIVE_PAIRS)
def test_losses_are_in_nats_per_prediction(method, objective):
    lines = [list("abcd"), ["a"], list("dcba"), ["b"], ["c"], ["d"]] * 50
    model = train(lines, method, objective=objective, optimizer=optax.sgd(0.0), epochs=1, negatives=3)
    expected = {"negative": 4 * np.log(2), "hierarchical": 2 * np.log(2), "softmax": np.log(4)}[objective]
    assert model.losses == [pytest.approx(expected, rel=1e-5)]


@pytest.mark.parametrize("workers", [1, 3])
def test_seed_determines_model_bytes_for_any_source(workers, topics, topics_file, separation, tmp_path):
    saved = []
    for corpus, seed in [(topics_file, 1), (iter(topics), 1), (topics, 2)]:
        model = train(corpus, seed=seed, workers=workers, dim=8)
        model.save(tmp_path / "model")
        saved.append((tmp_path / "model").read_bytes())
        assert separation(model.vectors) > 0.97
    assert saved[0] == saved[1] != saved[2]


def test_train_ignores_x64_mode(topics, model):
    with jax.enable_x64(True):
        x64_model = train(topics, dim=8)
    assert x64_model.vectors.matrix.dtype == np.float32
    np.testing.assert_allclose(x64_model.vectors.matrix, model.vectors.matrix, atol=1e-3)


def test_train_accepts_ten_words_and_reports_retained_fraction(capsys):
    line = list("abcdefghij")
    model = jaxvec.train([line], SkipGram(min_count=1))
    assert re.search(
        r"keeps 100.0%.*on CPU.*Training 100%.*words/s.*left.*loss", capsys.readouterr().err, re.S
    )
    assert model.tables["outputs"].any(axis=1).all()
    jaxvec.train([line] * 100, SkipGram(subsample=1e-3))
    assert "keeps 11.0%" in capsys.readouterr().err


def test_train_rejects_run_without_sampled_pairs():
    with pytest.raises(InputError, match=r"nothing was learnt.*--subsample"):
        train([["a", "b"]], min_count=1, subsample=1e-12)


@pytest.mark.parametrize("method", [SkipGram, CBOW])
def test_train_is_stable_with_one_dominant_word(method):
    model = train([list("aaab")] * 1000, method)
    assert np.abs(model.vectors.matrix).max() < 5
    assert model.losses[-1] < 0.7 * 6 * np.log(2)


def test_sgd_is_stable_on_sorted_text_with_two_dominant_words():
    lines = [["a", "b"]] * 300 + [["a", "c"]] * 100 + [["d", "b"]] * 3000 + [["d", "c"]] * 20
    losses = train(lines, dim=4, subsample=0, optimizer="sgd", epochs=50, seed=0).losses
    assert max(losses) == losses[0] < 3.5


@pytest.mark.slow
def test_train_separates_34_items_in_600_000_tokens(draw_topics, separation):
    assert separation(train(draw_topics(50_000)).vectors) == 1


@pytest.mark.slow
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_train_converges_on_bursts_of_repeated_words(objective):
    lines = [[str(word)] * 100 for word in np.random.default_rng(0).zipf(1.3, 2000) % 3000]
    losses = train(lines, objective=objective, dim=5, subsample=0, epochs=2, batch_size=128).losses
    assert losses[1] < 0.9 * losses[0]


def test_train_tokenizes_raw_prose_and_reports_it_once(capsys, tmp_path):
    (tmp_path / "text").write_text("The king, he said, left.\n" * 9)
    assert "king" in jaxvec.train(tmp_path / "text", SkipGram(epochs=1)).words
    assert capsys.readouterr().err.count("--tokenizer words") == 1
    assert "king," in train(tmp_path / "text", tokenizer="whitespace", epochs=1).words


def test_counts_and_progress_support_values_above_int32(topics, capsys, tmp_path):
    corpus = read_corpus(open_stream(topics))
    counts = corpus.vocabulary.counts * 2**24 + 1
    large_corpus = replace(
        corpus, size=int(counts.sum()), vocabulary=corpus.vocabulary._replace(counts=counts)
    )
    train_by_gradient_descent(
        SkipGram(dim=8, epochs=1, subsample=0), large_corpus, load_warm_start(), Progress(), None
    ).save(tmp_path / "model")
    model = jaxvec.load_model(tmp_path / "model")
    assert model.counts.tolist() == counts.tolist()
    assert model.corpus_words == 9600 * 2**24 + 34
    assert "Training 100%" in capsys.readouterr().err


@pytest.mark.parametrize(("optimizer", "rate"), [("row-adagrad", 100), ("adam", 1000), ("sgd", 1e30)])
def test_divergence_raises_in_first_epoch(optimizer, rate, topics):
    with pytest.raises(DivergenceError, match=r"epoch 1:.*--learning-rate"):
        train(topics, optimizer=optimizer, learning_rate=rate, epochs=1000)


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 0},
        {"dim": 1.5},
        {"dim": True},
        {"window": 10**6},
        {"max_vocab": 1},
        {"seed": -1},
        {"subsample": float("nan")},
        {"learning_rate": 0},
        {"objective": "hs"},
        {"optimizer": optax.adam},
        {"encoding": "rot13"},
        {"learning_rate": 0.1, "optimizer": optax.adam(0.1)},
    ],
)
def test_settings_error_names_invalid_field(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        SkipGram(**settings)


def test_train_rejects_tables_larger_than_memory(topics):
    with pytest.raises(InputError, match=r"GB.*--dim"):
        train(topics, dim=10**11)


def test_default_workers_depend_on_machine_and_corpus(topics):
    corpus = read_corpus(open_stream(topics))

    def resolve_workers(word_count, *machine):
        counts = corpus.vocabulary.counts * word_count // 9600
        scaled = replace(corpus, vocabulary=corpus.vocabulary._replace(counts=counts))
        return resolve_settings(SkipGram(epochs=5, subsample=0), scaled, Machine(*machine)).workers

    assert [resolve_workers(10**8, cores) for cores in (1, 2, 16, 64)] == [1, 2, 16, 32]
    assert [resolve_workers(word_count, 64) for word_count in (10**5, 10**6)] == [1, 2]
    assert [resolve_workers(word_count, 8, 1, True) for word_count in (2 * 10**6, 10**9)] == [8, 8]


def test_plan_shortens_rounds_for_high_cost_task(topics):
    task = build(topics, SkipGram())
    task = task._replace(cost=1000, data=SimpleNamespace(length=10**7))
    training_plan = plan.create_cpu_plan(task, 10**6, "CPU")
    assert 10**7 / training_plan.blocks > 100_000
    assert task.cost * 10**7 / training_plan.rounds <= plan._MAX_SLICE_LENGTH


def test_block_slicing_preserves_results(topics, model, monkeypatch):
    monkeypatch.setattr(plan, "_MAX_SLICE_LENGTH", 1400)
    sliced = train(topics, dim=8)
    assert sliced.plan["slices"] > model.plan["slices"]
    np.testing.assert_array_equal(sliced.vectors.matrix, model.vectors.matrix)
    assert sliced.losses == pytest.approx(model.losses, rel=1e-12)


@pytest.mark.parametrize(
    "method", [SkipGram(), CBOW(objective="hierarchical", optimizer="adam"), jaxvec.GloVe()]
)
def test_working_sets_match_resident_tables(method, monkeypatch):
    monkeypatch.setattr(plan, "_MAX_SLICE_LENGTH", 700)
    text, method = (
        np.random.default_rng(0).zipf(1.2, (300, 20)),
        replace(method, dim=4, min_count=1, epochs=2),
    )
    expected = jaxvec.train(text, method, quiet=True)
    monkeypatch.setattr("jaxvec.training.memory.check_working_sets", lambda *_: False)  # Not resident.
    np.testing.assert_allclose(
        jaxvec.train(text, method, quiet=True).vectors.matrix, expected.vectors.matrix, atol=1e-4
    )


def test_core_count_does_not_affect_vectors(topics, monkeypatch):
    def train_matrix(core_count):
        monkeypatch.setattr(loop, "count_usable_cores", lambda: core_count)
        return train(topics, dim=8, workers=5, ngrams=(2, 2)).vectors.matrix

    np.testing.assert_array_equal(train_matrix(1), train_matrix(8))


def test_settings_are_value_objects_with_none_as_automatic(topics):
    whole_window = SkipGram(window_kind="whole")
    assert whole_window.window is None
    assert whole_window == replace(whole_window) != replace(whole_window, window=5)
    windows = [
        build(topics, settings).settings.window
        for settings in (replace(whole_window, dim=3), replace(whole_window, window=5))
    ]
    assert windows == [11, 5]


def test_defaults_vary_smoothly_with_corpus_and_preserve_explicit_values():
    corpus = read_corpus(open_stream([list(map(str, range(5000)))]))

    def resolve_defaults(millions, exponent=1.0, tokenizer="words", **settings):
        counts = np.arange(1, 5001) ** -exponent
        vocabulary = corpus.vocabulary._replace(counts=np.int64(1e6 * millions * counts / counts.sum()) + 1)
        resolved = resolve_settings(
            SkipGram(**settings), replace(corpus, vocabulary=vocabulary, tokenizer=tokenizer), Machine()
        )
        return resolved.epochs, resolved.window, pytest.approx(resolved.subsample)

    assert [resolve_defaults(millions) for millions in (0.1, 1, 17)] == [
        (40, 12, 1e-4),
        (20, 10, 1e-4),
        (5, 5, 1e-4),
    ]
    assert resolve_defaults(1, exponent=0.0) == resolve_defaults(17, tokenizer="ids") == (5, 5, 1e-3)
    assert [resolve_defaults(millions, tokenizer="ids")[0] for millions in (0.1, 1)] == [15, 10]
    assert np.diff([resolve_defaults(1, exponent)[0] for exponent in np.linspace(0, 1, 50)]).max() <= 2
    assert resolve_defaults(1, epochs=2, window=3, subsample=0) == (2, 3, 0)


def test_plan_is_saved_and_printed_by_info(model, model_file, run):
    assert jaxvec.load_model(model_file).plan == model.plan
    assert "device CPU, workers 1, blocks 1" in run("info", model_file)[1]


def test_train_reports_low_step_count(topics, capsys):
    jaxvec.train(topics, SkipGram(batch_size=4800, dim=8))
    assert "only 10 steps" in capsys.readouterr().err


def test_sgd_is_stable_with_wide_window():
    assert train([list("aaab") * 2000], optimizer="sgd", window=20).losses[-1] < 3


def compile_train_program(method, vocabulary_size, monkeypatch):
    """Return the training program for `vocabulary_size` words, compiled with all optimizations."""

    def create_intercepted_programs(*arguments, create_programs=trainer_setup.create_programs):
        def raise_compiled_program(*arguments):
            raise InterruptedError(programs.train.lower(*arguments).compile())

        return (programs := create_programs(*arguments))._replace(train=raise_compiled_program)

    monkeypatch.setattr(trainer_setup, "create_programs", create_intercepted_programs)
    corpus = [[str(word) for word in range(vocabulary_size)]]
    assert not jax.config.values["jax_disable_most_optimizations"]
    with pytest.raises(InterruptedError) as error:
        jaxvec.train(corpus, replace(method, min_count=1, workers=1), quiet=True)
    return error.value.args[0]


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["row-adagrad", "adam"])
@pytest.mark.parametrize(
    ("method", "objective"), [pair for pair in METHOD_OBJECTIVE_PAIRS if pair[1] != "softmax"]
)
def test_step_has_no_vocabulary_sized_operations(method, objective, optimizer, monkeypatch):
    text = compile_train_program(
        method(objective=objective, optimizer=optimizer), 5003, monkeypatch
    ).as_text()
    operations = set(re.findall(r"= \w+\[500[23](?:,4|,100|,112)?\]\S* ([\w-]+)\(", text))
    assert "scatter" in operations
    assert operations <= {"parameter", "get-tuple-element", "scatter", "fusion", "bitcast"}


@pytest.mark.slow
@pytest.mark.parametrize("method", [SkipGram, CBOW])
def test_full_softmax_memory_is_bounded_by_the_tables(method, monkeypatch):
    compiled = compile_train_program(method(objective="softmax", epochs=100), 500_000, monkeypatch)
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 500_000 * 100 * 4 * 2


def test_output_never_overwrites_corpus(tmp_path):
    (tmp_path / "corpus").write_text("a b\n" * 9)
    with pytest.raises(InputError, match="exists and is not a model"):
        jaxvec.train(tmp_path / "corpus", output=tmp_path / "corpus")
    assert (tmp_path / "corpus").read_text() == "a b\n" * 9


@pytest.mark.slow
@pytest.mark.parametrize("method", [SkipGram, CBOW])
def test_column_padding_preserves_vectors(method, topics, monkeypatch):
    padded = train(topics, method, dim=33, workers=2)
    monkeypatch.setattr(layout, "_LANES", 1)
    unpadded = train(topics, method, dim=33, workers=2)
    np.testing.assert_allclose(padded.vectors.matrix, unpadded.vectors.matrix, atol=1e-4)
