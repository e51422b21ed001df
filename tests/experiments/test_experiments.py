from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

import jaxvec
from jaxvec import CBOW, GloVe, InputError, SkipGram, WordVectors, losses
from jaxvec.experiments import Problem, Score, cosine, influence, sweep, weat

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def mixed_topics(topics):
    return topics + [first[:3] + second[:3] for first, second in pairwise(topics[:300])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        SkipGram(dim=8, objective="softmax"),
        CBOW(dim=8, objective="hierarchical"),
        SkipGram(dim=8, ngrams=(3, 3)),
    ],
)
def test_problem_trains_in_custom_scan(method, topics, separation):
    problem = Problem(iter(topics), method)

    def step(state, key):
        return problem.step(state, problem.batch(key))

    state, history = jax.lax.scan(step, problem.init(KEY), jax.random.split(KEY, 400))
    assert history[-20:].mean() < history[0]
    assert separation(WordVectors(problem.words, problem.vectors(state.tables))) > 0.97


def test_problem_supports_language_model(topics):
    problem = Problem(topics, jaxvec.HLBL(dim=8, objective="softmax"))
    # The 34 words are equally frequent, and a line's topic restricts them to about 17.
    assert problem.loss(problem.run(KEY, 400)[0]) < np.log(24)


def test_problem_preserves_pairs_of_long_line():
    problem = Problem([np.arange(2000) % 9], SkipGram(dim=2, window=1, subsample=0), full_batch=True)
    pairs = jax.vmap(problem.task.predictions)(problem.batch(KEY)).sum()
    assert pairs == pytest.approx(2 * 1999, rel=0.002)
    with pytest.raises(InputError, match="cannot vary tables"):
        problem.init(KEY, tables=problem.init(KEY).tables)


def test_sweep_matches_individual_runs_and_isolates_divergence(mixed_topics):
    problem, reference_problem = (
        Problem(mixed_topics, GloVe(dim=4)),
        Problem(mixed_topics, GloVe(dim=4, alpha=1.0, x_max=30)),
    )
    runs = sweep(problem, 51, seed=[1, 2, 3], learning_rate=[0.5, 1e30, 2], alpha=[0.5, 0.5, 1.0], x_max=30)
    assert runs.diverged.tolist() == [False, True, False]
    tables, history = reference_problem.run(jax.random.key(3), 51, learning_rate=2)
    assert_allclose(runs.vectors[2].matrix, problem.vectors(tables), atol=1e-4)
    assert_allclose(runs.losses[2], history, rtol=1e-4)
    with pytest.raises(InputError, match="NaN"):
        jaxvec.stability(runs.vectors)
    assert not np.allclose(runs.losses[0], history, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (GloVe(dim=4), {"learning_rate": 1.0, "alpha": 0.75}),
        (CBOW(dim=4, batch_size=24, optimizer="adagrad"), {"learning_rate": 0.2, "weights": np.ones(60)}),
    ],
)
def test_gradients_through_training_match_finite_differences(method, settings, mixed_topics):
    with jax.enable_x64(True):
        problem = Problem(mixed_topics[-60:], method)
        validation = Problem(mixed_topics[-200:-60], method, like=problem)
        loss_and_gradient = jax.jit(
            jax.value_and_grad(lambda s: validation.loss(problem.run(KEY, 225, **s)[0]))
        )
        gradients = jax.device_get(loss_and_gradient(settings)[1])
        for name, value in settings.items():
            perturbation = 1e-6 * np.random.default_rng(0).normal(size=np.shape(value))
            upper_loss, lower_loss = (
                loss_and_gradient(settings | {name: value + sign * perturbation})[0] for sign in (1, -1)
            )
            assert abs(upper_loss - lower_loss) > 1e-12
            assert np.vdot(gradients[name], perturbation) == pytest.approx(
                float(upper_loss - lower_loss) / 2, rel=1e-3
            )


@pytest.mark.slow
def test_training_gradient_is_finite_on_unused_rows_with_sublinear_memory(topics):
    problem = Problem([*topics, *[["lonely"]] * 5], SkipGram(dim=4, optimizer="adam", batch_size=24))

    def compile_gradient(steps):
        gradient_fn = jax.grad(
            lambda rate: jnp.sum(problem.run(KEY, steps, learning_rate=rate)[0]["inputs"] ** 2)
        )
        return jax.jit(gradient_fn).lower(0.01).compile()

    short_run, long_run = compile_gradient(25), compile_gradient(2500)
    assert np.isfinite(short_run(0.01))
    assert long_run.memory_analysis().temp_size_in_bytes < 12 * short_run.memory_analysis().temp_size_in_bytes


def test_document_weights_stay_aligned_after_empty_documents():
    problem = Problem([["a", "b"], [], ["rare"], ["b", "a", "a"]], SkipGram(dim=2, min_count=2, subsample=0))
    gradients = jax.jit(jax.grad(lambda weights: problem.loss(problem.init(KEY).tables, weights=weights)))(
        np.ones(4)
    )
    assert (gradients > 0).tolist() == [True, False, False, True]
    for settings, message in [
        ({"weights": np.ones(3)}, "4 documents"),
        ({"weights": np.ones(5)}, "4 documents"),
        ({"alpha": 1}, "cannot vary alpha"),
    ]:
        with pytest.raises(InputError, match=message):
            problem.run(KEY, 1, **settings)


def test_classifier_problem_rejects_weights(tmp_path):
    (path := tmp_path / "labelled.txt").write_text("__label__a the king\n__label__b the queen\n" * 5)
    with pytest.raises(InputError, match="cannot vary weights"):
        Problem(path, jaxvec.Classifier(dim=4)).run(KEY, 1, weights=np.ones(10))


@pytest.mark.parametrize("method", [SkipGram(dim=8), CBOW(dim=8, objective="hierarchical"), GloVe(dim=8)])
def test_held_out_loss_matches_training_loss_and_increases_on_shuffled_text(method, mixed_topics):
    model = jaxvec.train(mixed_topics, method, quiet=True)
    shuffled = (
        np.random.default_rng(0).permutation(np.concatenate(mixed_topics))[:9600].reshape(-1, 12).tolist()
    )
    assert jaxvec.held_out_loss(model, mixed_topics) == pytest.approx(model.losses[-1], rel=0.03)
    assert jaxvec.held_out_loss(model, [[*line, "unknown"] for line in shuffled]) > 1.05 * model.losses[-1]


@pytest.mark.slow
@pytest.mark.parametrize("method", [SkipGram, CBOW])
def test_custom_objective_matches_built_in_objective(method, topics):
    custom, built_in = (
        jaxvec.train(topics, method(dim=4, negatives=5, shared_negatives=15, objective=objective), quiet=True)
        for objective in (losses.negative_sampling, "negative")
    )
    assert custom.losses == pytest.approx(built_in.losses, rel=1e-4)
    assert custom.settings["objective"] == "custom"
    assert_allclose(custom.vectors.matrix, built_in.vectors.matrix, atol=2e-3)


def test_influence_is_zero_without_query_words_and_additive_over_small_groups(mixed_topics):
    model = jaxvec.train(mixed_topics, GloVe(dim=4, window=3, one_sided=True), quiet=True)
    changes = influence(model, mixed_topics, cosine("a1", "b1"))
    assert (changes != 0).tolist() == ["a1" in text or "b1" in text for text in mixed_topics]
    group = np.argsort(changes)[:3]
    assert influence(model, mixed_topics, cosine("a1", "b1"), [group]) == pytest.approx(
        [changes[group].sum()], rel=0.1
    )
    assert influence(model, mixed_topics, cosine("a1", "b1"), [changes == changes.min()]) == pytest.approx(
        [changes.min()]
    )
    duplicate_word_score = Score(
        ["a1", "b1", "a1"], lambda rows: cosine("", "").function(jnp.stack([rows[0] + rows[2], rows[1]]))
    )
    assert_allclose(influence(model, mixed_topics, duplicate_word_score), changes, atol=1e-6)
    with pytest.raises(InputError, match="trained on"):
        influence(model, mixed_topics[1:], duplicate_word_score)


def test_weat_effect_size_matches_formula():
    x_axis, y_axis = [1.0, 0.0], [0.0, 1.0]
    # The association scores are 1, 1, -1 and -1, with standard deviation sqrt(4 / 3).
    effect = weat(["p", "q"], ["r", "s"], ["a"], ["b"]).function(
        jnp.array([x_axis, x_axis, y_axis, y_axis, x_axis, y_axis])
    )
    assert effect == pytest.approx(3**0.5)


def test_alignment_recovers_rotation_and_changed_word():
    matrix, rotation = np.random.default_rng(0).normal(size=(200, 6)), ortho_group.rvs(6, random_state=0)
    words = [f"w{row}" for row in range(200)]
    before, after = WordVectors(words, matrix), WordVectors(words[:9:-1], (matrix @ rotation)[:9:-1])
    assert_allclose(jaxvec.align(before, after).matrix, matrix @ rotation, atol=1e-5)
    after.matrix = after.matrix * np.where(np.array(after.words) == "w77", -1, 1)[:, None]
    (word, distance), (_, next_distance), *_ = jaxvec.moved(before, after)
    assert (word, round(distance, 3), round(next_distance, 3)) == ("w77", 2, 0)


def test_stability_equals_fraction_of_shared_neighbors():
    first, second = (WordVectors("abc", [[1, 0], [1, 0.1], c]) for c in ([0, 1], [1, -0.05]))
    assert jaxvec.stability([first, first, second], topn=1) == pytest.approx({"a": 1 / 3, "b": 1, "c": 1 / 3})


def test_held_out_loss_requires_the_custom_objective_of_glove(topics):
    model = jaxvec.train(topics, jaxvec.GloVe(dim=4, epochs=1, objective=losses.glove), quiet=True)
    with pytest.raises(jaxvec.InputError, match="pass it as `objective`"):
        jaxvec.held_out_loss(model, topics)


def test_held_out_loss_uses_trained_tree_after_warm_start_without_counts(topics):
    initial_vectors = WordVectors([f"other{n}" for n in range(99)], np.ones((99, 8)))
    model = jaxvec.train(topics, CBOW(objective="hierarchical"), start=initial_vectors, quiet=True)
    assert jaxvec.held_out_loss(model, topics) == pytest.approx(model.losses[-1], rel=0.03)
