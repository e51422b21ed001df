from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager

import jaxvec
from jaxvec import InputError, JaxvecWarning, WordVectors
from jaxvec.evaluation.annotations import select_fonts


def read_svg_texts(path):
    return {element.text for element in ElementTree.parse(path).findall(".//{*}text")}


@pytest.mark.parametrize("projection", ["pca", "tsne"])
def test_plot_labels_do_not_overlap_or_exceed_figure_bounds(projection, model):
    long_word_vectors = WordVectors([f"word-{word}" for word in model.words], model.vectors.matrix)
    figure = jaxvec.plot(long_word_vectors, projection=projection)
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == 34
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_plot_command_draws_words_neighbors_arrows_and_losses(run, model, tmp_path):
    path, svg_path = tmp_path / "model", tmp_path / "map.svg"
    replace(model, words=["$x$", "a\tb", "<b>&", "$", *model.words[4:]]).save(path)
    run("plot", path, "$x$", "$", "--pair", "a\tb", "<b>&", "-o", svg_path)
    assert read_svg_texts(svg_path) == {"$x$", "$", "a\\tb", "<b>&"}
    assert "#e08214" in svg_path.read_text()
    run("plot", path, "$", "--neighbours", 5, "-o", svg_path)
    assert len(read_svg_texts(svg_path)) == 6
    run("plot", path, "--loss", "-o", svg_path)
    assert {"epoch", model.loss_unit} <= read_svg_texts(svg_path)


def test_font_lookup_reports_missing_font_and_finds_installed_font(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [])
    with pytest.warns(JaxvecWarning, match="fonts-nanum"):
        jaxvec.plot(WordVectors(["한국", "b"], np.eye(2)))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [font_manager.findfont("STIXGeneral")])
    assert select_fonts("a\N{MATHEMATICAL BOLD CAPITAL A}") == ["DejaVu Sans", "STIXGeneral"]


def test_plot_rejects_invalid_options(model):
    for options, message in [
        ({"path": "map.jpg"}, ".png or .svg"),
        ({"top": 1}, "2 to 500"),
        ({"pairs": [["a1"]]}, "two"),
    ]:
        with pytest.raises(InputError, match=message):
            jaxvec.plot(model.vectors, **options)
