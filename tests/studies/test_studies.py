"""Injected bias and semantic change are detected, with no false positives."""

import json
from functools import partial
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import planted
import pytest
from matplotlib.figure import Figure

import jaxvec
from jaxvec import PPMI, SkipGram, WordVectors

X, Y, A, B = ([f"{letter}{n}" for n in range(first, first + 8)] for first in (0, 8) for letter in "ab")


def test_weat_detects_injected_bias_with_confidence_interval(topics, model_file, run):
    result = jaxvec.weat(jaxvec.resampled(topics, PPMI(dim=4), runs=4), X, Y, A, B)
    assert result.p_value == 1 / 12870  # The true partition scores highest of all C(16, 8) partitions.
    assert 1.8 < result.interval[0] < result.effect_size < result.interval[1] < 2
    flags = [part for name, words in zip("xyab", (Y, X, A, B), strict=True) for part in (f"--{name}", *words)]
    assert json.loads(run("weat", model_file, *flags, "--json")[1])["p_value"] == 1


@pytest.mark.parametrize("size", [4, 12])
def test_weat_is_not_significant_on_random_vectors(size):
    rng, word_lists = np.random.default_rng(0), np.arange(4 * size).reshape(4, size).tolist()
    results = [
        jaxvec.weat(WordVectors(range(4 * size), rng.normal(size=(4 * size, 9))), *word_lists)
        for _ in range(40)
    ]
    assert np.mean([result.p_value < 0.05 for result in results]) <= 0.1
    assert np.mean([result.p_value for result in results]) == pytest.approx(0.5, abs=0.15)


def test_changes_reports_only_injected_change_as_significant(run, tmp_path):
    before, after = np.split(np.array(planted.skewed(np.random.default_rng(0), 20).lines), 2)
    assert jaxvec.changes(before, after, PPMI(dim=20))[0].q_value > 0.05
    swapped_ids = np.argsort(-np.bincount(after.ravel()))[[20, 31]]
    swapped = np.where(
        after == swapped_ids[0], swapped_ids[1], np.where(after == swapped_ids[1], swapped_ids[0], after)
    )
    results = jaxvec.changes(before, swapped, PPMI(dim=20))
    assert {change.word for change in results if change.q_value < 0.05} == set(swapped_ids.tolist())
    assert results[0].count_before == np.sum(before == results[0].word)


def test_on_epoch_receives_each_epoch_and_can_stop_training(topics, model):
    snapshots = []
    stopped = jaxvec.train(
        topics, SkipGram(dim=8), on_epoch=lambda m: snapshots.append(m) or len(snapshots) == 2
    )
    assert [len(snapshot.losses) for snapshot in snapshots] == [1, 2]
    assert stopped.losses == model.losses[:2]
    assert (snapshots[1].vectors.matrix == stopped.vectors.matrix).all()
    assert (snapshots[0].vectors.matrix != stopped.vectors.matrix).any()


def test_plots_render_inline_accept_axes_and_overlay_runs(model):
    assert jaxvec.plot(model.vectors, "a1")._repr_png_().startswith(b"\x89PNG")
    left, right = (figure := Figure()).subplots(1, 2)
    assert jaxvec.plot(model.vectors, ["a1", "b1"], ax=left) is figure
    jaxvec.plot_loss({"$first$": model, "_second": model}, ax=right)
    assert [len(line.get_xdata()) for line in right.lines] == [100, 100]
    assert [text.get_text() for text in right.get_legend().get_texts()] == ["$first$", "_second"]
    assert np.mean(model.curve[-20:]) == pytest.approx(model.losses[-1], rel=0.01)


def test_results_render_as_escaped_html_tables(model, tmp_path):
    (tmp_path / "set").write_text(": <b>\na1 a2 b1 b2\n")
    assert (
        "<td>&lt;b&gt;</td><td>accuracy</td>"
        in jaxvec.evaluate(model.vectors, tmp_path / "set")._repr_html_()
    )
    assert "MISMATCH" in jaxvec.check_gradient(np.sum, partial(np.multiply, 0), np.ones(2))._repr_html_()


@pytest.mark.slow
def test_tutorial_notebook_runs_and_renders_plots(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/tutorial.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    mime_types = [
        mime_type
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        for mime_type in output.get("data", {})
    ]
    assert mime_types.count("image/png") == 2
    assert mime_types.count("text/html") >= 4


@pytest.mark.parametrize("method", [PPMI(dim=20), pytest.param(SkipGram(dim=20), marks=pytest.mark.slow)])
@pytest.mark.parametrize("joined_line_count", [1, 10])
def test_changes_detects_swap_regardless_of_line_length(method, joined_line_count):
    lines = np.array(planted.skewed(np.random.default_rng(1), 20).lines)
    before, after = np.split(lines.reshape(-1, joined_line_count * lines.shape[1]), 2)
    first, second = np.argsort(-np.bincount(after.ravel()))[[20, 60]]
    swapped = np.where(after == first, second, np.where(after == second, first, after))
    results = jaxvec.changes(before, swapped, method)
    assert {change.word for change in results if change.q_value < 0.05} == {first, second}


def test_changes_rejects_corpus_with_few_long_lines():
    corpus = np.random.default_rng(0).integers(50, size=(3, 2000))
    with pytest.raises(jaxvec.InputError, match="too few to shuffle"):
        jaxvec.changes(corpus, corpus)
