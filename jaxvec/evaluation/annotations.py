"""Label points without overlaps, in fonts that cover the labels' characters."""

from contextlib import suppress

import numpy as np
from matplotlib import font_manager, ft2font
from matplotlib.axes import Axes

from jaxvec.core.errors import warn

_DEFAULT_FONT = "DejaVu Sans"  # Bundled with matplotlib.
_RING_COUNT = 60  # The number of candidate distances between a label and its point.
_RING_SPACING = 5  # The step between those distances, in points.


def select_fonts(text: str) -> list[str]:
    """Return font families that together cover `text`. Warn if no installed font has some character."""
    families = [_DEFAULT_FONT]
    missing = _find_missing_characters(font_manager.findfont(_DEFAULT_FONT), set(text))
    # matplotlib's own list is cached, and would miss a font that was just installed.
    for path in sorted(font_manager.findSystemFonts(), key=_get_font_sort_key) if missing else []:
        with suppress(OSError, RuntimeError, NotImplementedError):  # A font that FreeType cannot scale.
            if (still_missing := _find_missing_characters(path, missing)) != missing:
                font_manager.fontManager.addfont(path)
                families.append(ft2font.FT2Font(path).family_name)
                missing = still_missing
        if not missing:
            break
    if missing:
        warn(
            f"no font here has {' '.join(sorted(missing)[:5])}, so a PNG shows boxes. For Hangul, install "
            "Nanum Gothic or Noto Sans CJK (apt install fonts-nanum); for other scripts, the Noto font."
        )
    return families


def _find_missing_characters(path: str, characters: set[str]) -> set[str]:
    font = ft2font.FT2Font(path)
    return {character for character in characters if not font.get_char_index(ord(character))}


def _get_font_sort_key(path: str) -> tuple[bool, int, str]:
    """Return a sort key: sans-serif fonts first, then short names, which tend to be regular styles."""
    name = path.lower()
    regular_bonus = 8 if "regular" in name else 0
    return not any(style in name for style in ("gothic", "sans")), len(name) - regular_bonus, name


def draw_labels(
    axes: Axes, points: np.ndarray, labels: list[str], highlighted_count: int, families: list[str]
) -> None:
    """Draw each label at the nearest free position in `axes`, with a leader line if its point is far.

    The first `highlighted_count` labels are drawn larger and in red.
    """
    axes.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    scale = axes.figure.dpi / 72
    centers = axes.transData.transform(points) / scale
    axes_box = np.array(axes.get_window_extent().extents) / scale
    occupied_boxes = np.hstack([centers - 2.5, centers + 2.5])  # Each box is (left, bottom, right, top).
    angles = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200])
    directions = np.tile(np.c_[np.cos(angles), np.sin(angles)], (_RING_COUNT, 1))
    distances = np.repeat(4 + _RING_SPACING * np.arange(_RING_COUNT), len(angles))[:, None]
    for label_index, (label, center) in enumerate(zip(labels, centers, strict=True)):
        style: dict = (
            {"size": 12, "color": "#b2182b"}
            if label_index < highlighted_count
            else {"size": 9, "color": "#222222"}
        )
        text = axes.text(0, 0, label, ha="center", va="center", family=families, parse_math=False, **style)
        half_size = np.array(text.get_window_extent().size) / scale / 2 + 1
        candidates = center + directions * distances + half_size * np.clip(2 * directions, -1, 1)
        boxes = np.hstack([candidates - half_size, candidates + half_size])
        overlaps = (
            (boxes[:, None, :2] < occupied_boxes[:, 2:]) & (boxes[:, None, 2:] > occupied_boxes[:, :2])
        ).all(axis=2)
        is_outside = (boxes[:, :2] < axes_box[:2]).any(axis=1) | (boxes[:, 2:] > axes_box[2:]).any(axis=1)
        best_index = np.argmin(overlaps.sum(axis=1) + is_outside / 2)
        occupied_boxes = np.vstack([occupied_boxes, boxes[best_index]])
        to_data = axes.transData.inverted().transform
        text.set_position(tuple(to_data(candidates[best_index] * scale)))
        if distances[best_index] > 4:
            edge = np.clip(center, boxes[best_index, :2], boxes[best_index, 2:])
            axes.plot(*to_data([center * scale, edge * scale]).T, color="0.7", linewidth=0.5, zorder=0)
