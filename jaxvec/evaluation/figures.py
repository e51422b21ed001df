"""Plots of word vectors and of loss curves."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxvec.core.errors import InputError, check_count
from jaxvec.core.files import OutputFormat, StrPath, check_output, write_atomically
from jaxvec.evaluation.annotations import draw_labels, select_fonts
from jaxvec.text.spelling import escape_unprintable
from jaxvec.vectors.similarity import normalize_rows
from jaxvec.vectors.word_vectors import WordVectors, check_vectors

if TYPE_CHECKING:
    from jaxvec.model import Model

Projection = Literal["pca", "tsne"]
MAX_WORDS = 500


def plot(
    vectors: WordVectors,
    words: str | Iterable[str] = (),
    path: StrPath | None = None,
    *,
    pairs: Iterable[Sequence[str]] = (),
    neighbours: int | None = None,
    top: int = 100,
    projection: Projection = "pca",
    ax: Axes | None = None,
) -> Figure:
    """Draw a two-dimensional map of words.

    Args:
        vectors: The vectors to draw. They are normalized to unit length first.
        words: A word or several words. A map holds 2 to 500, including pairs and neighbors.
        path: A `.png` or `.svg` file to save the map to. By default nothing is saved.
        pairs: Pairs of words, each drawn with an arrow from the first to the second.
        neighbours: The number of nearest words to add for each given word. The default is 30 if there is
            only one word, and otherwise 0.
        top: If there are no words and no pairs, draw this many words from the start of the vocabulary,
            which are usually the most frequent.
        projection: `pca` keeps parallel arrows parallel, and `tsne` preserves local neighborhoods.
        ax: Matplotlib axes to draw on. By default a new figure is created.

    Returns:
        The matplotlib figure.
    """
    check_vectors(vectors)
    check_plot_path(path)
    words = [words] if isinstance(words, str) or not isinstance(words, Iterable) else list(words)
    pairs = list(pairs)
    vectors = vectors.including([*words, *(word for pair in pairs for word in pair)])
    arrows = [[vectors.index(word) for word in pair] for pair in pairs]
    if any(len(arrow) != 2 for arrow in arrows):
        raise InputError('each pair must be two words, as in pairs=[("man", "woman")]')
    query_rows = [vectors.index(word) for word in words] + [row for arrow in arrows for row in arrow]
    rows, highlighted_count = _select_rows(vectors, query_rows, neighbours, top)
    points = _project_to_2d(normalize_rows(vectors.matrix[rows]), projection)
    labels = [escape_unprintable(vectors.words[row]) for row in rows]
    labels = [label if len(label) <= 40 else label[:39] + "…" for label in labels]
    families = select_fonts("".join(labels))
    width = max(7, 0.42 * math.sqrt(sum(len(label) + 2 for label in labels)))
    with _open_figure(path, (width, 0.75 * width), ax) as figure:
        axes = ax or figure.add_axes((0.01, 0.01, 0.98, 0.98))
        axes.set_axis_off()
        axes.scatter(
            points[:, 0],
            points[:, 1],
            s=12,
            c=["#b2182b" if index < highlighted_count else "#2166ac" for index in range(len(rows))],
        )
        axes.margins(0.08)
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        for start, end in (points[[rows.index(row) for row in arrow]] for arrow in arrows):
            axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "#e08214"}, zorder=0)
        draw_labels(axes, points, labels, highlighted_count, families)
    return figure


def plot_loss(
    model: "Model | Mapping[str, Model]", path: StrPath | None = None, *, ax: Axes | None = None
) -> Figure:
    """Draw the training loss against the epoch.

    Args:
        model: A model that was trained in epochs, or several by name, which get a line each.
        path: A `.png` or `.svg` file to save the plot to. By default nothing is saved.
        ax: Matplotlib axes to draw on. By default a new figure is created.

    Returns:
        The matplotlib figure.
    """
    check_plot_path(path)
    runs = model if isinstance(model, Mapping) else {"": model}
    for run in runs.values():
        if not hasattr(run, "losses"):
            raise InputError(f"expected a model, such as jaxvec.load_model(path), not a {type(run).__name__}")
        if not run.losses:
            raise InputError(f"a model made by {run.method} has no epochs, so it has no loss curve")
    with _open_figure(path, (6, 4), ax) as figure:
        axes = ax or figure.add_axes((0.13, 0.13, 0.83, 0.79))
        lines = []
        for run in runs.values():
            losses = np.array(run.curve or run.losses, float)  # A model file need not have a curve.
            epochs = (np.arange(len(losses)) + 1) * len(run.losses) / len(losses)
            has_loss = ~np.isnan(losses)
            lines += axes.plot(epochs[has_loss], losses[has_loss], "-" if has_loss.sum() > 20 else "o-")
            axes.set(xlabel="epoch", ylabel=run.loss_unit)
        axes.set_title(", ".join(dict.fromkeys(run.method for run in runs.values())))
        if isinstance(model, Mapping):
            for text in axes.legend(lines, list(map(str, runs))).get_texts():
                text.set_parse_math(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    return figure


def check_plot_path(path: StrPath | None, inputs: Iterable[StrPath] = ()) -> None:
    """Reject a `path` without a PNG or SVG suffix, or an existing file that is not a plot."""
    if path is None:
        return
    if Path(path).suffix.lower() not in _PLOT_FORMAT.suffixes:
        raise InputError(f"cannot infer the format of {path}. End its name in .png or .svg.")
    check_output(path, _PLOT_FORMAT, inputs)


def _is_plot(path: Path) -> bool:
    with path.open("rb") as file:
        return b"Matplotlib v" in file.read(1 << 11)


_PLOT_FORMAT = OutputFormat("a plot", (".png", ".svg"), _is_plot)


def _select_rows(
    vectors: WordVectors, query_rows: list[int], neighbor_count: int | None, top: int
) -> tuple[list[int], int]:
    """Return the rows to draw, and the number of leading rows to highlight as neighbor queries."""
    check_count("top (--top)", top)
    query_rows = list(dict.fromkeys(query_rows))
    if neighbor_count is None:
        neighbor_count = 30 if len(query_rows) == 1 else 0
    check_count("neighbours (--neighbours)", neighbor_count, minimum=0)
    rows = query_rows or list(range(min(top, len(vectors))))
    if neighbor_count and len(rows) <= MAX_WORDS:
        neighbor_lists = vectors.most_similar_each(
            [vectors.words[row] for row in query_rows], min(neighbor_count, MAX_WORDS)
        )
        rows = list(
            dict.fromkeys(
                rows + [vectors.index(word) for neighbors in neighbor_lists for word, _ in neighbors]
            )
        )
    if not 2 <= len(rows) <= MAX_WORDS:
        raise InputError(
            f"a map takes 2 to {MAX_WORDS} words, not {len(rows):,}. For more, use `jaxvec convert --to "
            "projector`."
        )
    return rows, len(query_rows) if neighbor_count else 0


def _project_to_2d(unit_vectors: np.ndarray, projection: Projection) -> np.ndarray:
    if projection not in ("pca", "tsne"):
        raise InputError(f"the projection must be 'pca' or 'tsne', not {projection!r}")
    left, singular_values, _ = np.linalg.svd(
        np.pad(unit_vectors - unit_vectors.mean(axis=0), [(0, 0), (0, 1)]), full_matrices=False
    )
    points = left[:, :2] * singular_values[:2]
    if projection == "pca" or len(unit_vectors) < 5 or not singular_values[0]:
        return points
    from sklearn.manifold import TSNE  # Slow to import.

    initial_points = points / singular_values[0] * 1e-3
    tsne = TSNE(
        perplexity=min(15, len(unit_vectors) / 4), init=initial_points, method="exact", random_state=0
    )
    return tsne.fit_transform(unit_vectors)


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Return the PNG that a notebook displays, even if pyplot has not been imported."""
        self.savefig(data := io.BytesIO(), format="png")
        return data.getvalue()


@contextmanager
def _open_figure(path: StrPath | None, size_inches: tuple[float, float], ax: Axes | None) -> Iterator[Figure]:
    """Yield a headless figure, then save it to `path`, if any. An SVG stores the words as text."""
    settings: dict = {"svg.fonttype": "none", "svg.hashsalt": "jaxvec", "text.usetex": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        # Font selection has already warned of any missing characters.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not")
        figure = (ax and ax.get_figure(root=True)) or FigureCanvasAgg(_Figure(size_inches, dpi=130)).figure
        yield figure
        if path is not None:
            with write_atomically(path) as temporary_path:
                figure.savefig(
                    temporary_path, metadata={"Date": None} if temporary_path.suffix.lower() == ".svg" else {}
                )
