"""Convert any sequence or column into the tags or labels of a corpus's lines."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from itertools import chain, count
from numbers import Real
from typing import Any

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.text.spelling import is_integer, normalize
from jaxvec.text.tables.cells import INTEGRAL_FLOAT, MISSING_MARKERS, is_number, parse_number
from jaxvec.text.tables.table_formats import is_frame

type Label = str | int | float | bool

_QUOTED_OR_NUMBER = r"""'([^']*)'|"([^"]*)"|(-?[\d.]+)"""
_LIST_LITERAL = re.compile(
    rf"\[\s*((?:{_QUOTED_OR_NUMBER})[,\s]*)*+\]|[({{](('[^']*'|\"[^\"]*\")[,\s]*)++[)}}]"
)
_RATING = re.compile(r"\d+,(0|5|00|25|50|75)")


class Tags:
    """Collects each line's tag while a corpus is read. A line's tag is a tuple of one or more labels.

    Args:
        separator: The string between the labels within a cell. With "", a cell is one label. With None it is
            too, but cells that appear to contain several labels are rejected.
    """

    def __init__(self, separator: str | None = "") -> None:
        self._separator = separator
        self._cell_ids: defaultdict[Any, int] = defaultdict(count().__next__)
        self._line_cell_ids = array("i")
        self._marker_locations: dict[str, str] = {}

    def extend(self, cells: list[Any], locate: Callable[[int], str]) -> None:
        """Record the next lines' tags. `locate` names the cell at an index of `cells` for a message."""
        keys = [cell if type(cell) in (str, int) else _to_key(cell) for cell in cells]
        for key in dict.fromkeys(keys).keys() - self._cell_ids.keys():
            labels = key if isinstance(key, tuple) else (key,)
            if not labels or None in labels or "" in labels:
                index = next(
                    key_index for key_index, candidate in enumerate(keys) if candidate in (key, None, "", ())
                )
                raise InputError(f"{locate(index)}: the label is empty. Fill it in, or remove the row.")
            if key in MISSING_MARKERS:
                self._marker_locations[key] = locate(keys.index(key))
        self._line_cell_ids.extend(map(self._cell_ids.__getitem__, keys))

    def resolve(self) -> tuple[list[tuple[Label, ...]], np.ndarray]:
        """Return the distinct tags in order of first occurrence, and each line's index among them."""
        cells = list(self._cell_ids)
        values = [cell for cell in cells if cell not in MISSING_MARKERS]
        if self._marker_locations and len(values) > 1 and all(map(is_number, values)):
            marker, location = next(iter(self._marker_locations.items()))
            raise InputError(
                f"{location}: the label is {marker}, among numbers. Fill it in, or remove the row."
            )
        _check_not_indicator_rows(cells)
        tags = _split_cells(cells, self._separator)
        converted = _unify_types({label for tag in tags for label in tag})
        tag_ids: defaultdict[tuple[Label, ...], int] = defaultdict(count().__next__)
        cell_tag_ids = [tag_ids[tuple(sorted({converted[label] for label in tag}, key=str))] for tag in tags]
        return list(tag_ids), np.array(cell_tag_ids, np.int32)[np.array(self._line_cell_ids, np.int32)]


def list_labels(labels: Any) -> list[Any]:
    """Return a Python list of the cells of any sequence, array or column that has a tag for each text."""
    if is_frame(labels) and getattr(labels, "shape", (0, 0))[1] == 1:
        labels = np.asarray(labels)
    if isinstance(labels, Mapping | Set | bytes) or is_frame(labels) or not isinstance(labels, Iterable):
        raise InputError(
            f"tags must be a column or a sequence with a tag for each text, not a {type(labels).__name__}. "
            "For a dict, give [tags[key] for key in keys], in the order of the texts."
        )
    return list_cells(labels)


def list_cells(column: Any) -> list[Any]:
    """Return the cells of a pandas, Polars, Arrow or NumPy column. pandas's missing values become None."""
    if hasattr(column, "isna"):
        return [
            None if missing else cell for cell, missing in zip(column.tolist(), column.isna(), strict=True)
        ]
    for method in "to_pylist", "to_list", "tolist":
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def sort_labels(labels: Iterable[Label]) -> list[Label]:
    """Sort labels of one type, by value if all are numbers or strings of numbers."""
    ordered = sorted(labels)
    return sorted(ordered, key=parse_number) if all(map(is_number, ordered)) else ordered


def format_label(label: Label) -> str:
    """Return `label` as a word. 7.0 is `7`, since missing values turn integers into floats."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def _to_key(cell: Any) -> Any:
    """Return a hashable built-in value: a label, a tuple of labels, or None for a missing value."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple | Set):
        return tuple(map(_to_key, cell))
    if is_integer(cell):
        return int(cell)
    if cell is None or isinstance(cell, bool):
        return cell
    if isinstance(cell, Real):
        return float(cell) if cell == cell else None
    return None if type(cell).__name__ in ("NAType", "NaTType") else str(cell)


def _unify_types(labels: set[Label]) -> dict[Label, Label]:
    """Map each label to one of a common type. Strings lose `.0` only if all of them end in it."""
    types = set(map(type, labels))
    if str not in types:
        common_type = next((label_type for label_type in (float, int) if label_type in types), bool)
        return {label: common_type(label) for label in labels}
    if all(re.match(INTEGRAL_FLOAT, str(label)) for label in labels):
        return {label: str(label).removesuffix(".0") for label in labels}
    return {label: normalize(format_label(label)) for label in labels}


def _check_not_indicator_rows(cells: list[Any]) -> None:
    lengths = {len(cell) if isinstance(cell, tuple) else 1 for cell in cells}
    if len(lengths) == 1 and lengths != {1} and {label for cell in cells for label in cell} <= {0, 1}:
        raise InputError(
            f"each text has {len(cells[0])} labels that are all 0 or 1, as in a one-hot matrix. Give each "
            "text's labels themselves, as in [numpy.flatnonzero(row) for row in matrix]."
        )


def _split_cells(cells: list[Any], separator: str | None) -> list[tuple[Any, ...]]:
    """Split each string that is a list, as pandas, Spark or fastText writes one, or contains `separator`."""
    strings = [cell.strip() for cell in cells if isinstance(cell, str)]
    # `(0, 5]` shows that a `[0, 5]` beside it is an interval too.
    has_literals = all(_LIST_LITERAL.fullmatch(cell) for cell in strings if cell.startswith(("[", "(")))
    are_bare_lists = all(re.fullmatch(r"\[[^][]*\]", cell) for cell in strings) and "," in "".join(strings)

    def parse_list(cell: str) -> list[str] | None:
        if has_literals and _LIST_LITERAL.fullmatch(cell):
            return ["".join(groups) for groups in re.findall(_QUOTED_OR_NUMBER, cell)]
        if are_bare_lists:
            return cell[1:-1].split(",")
        return cell.split("__label__") if cell.startswith("__label__") else None

    def split_cell(cell: Any) -> tuple[Any, ...]:
        if not isinstance(cell, str) or separator == "":
            return cell if isinstance(cell, tuple) else (cell,)
        if (parts := parse_list(cell.strip())) is None:
            parts = [cell] if separator is None else cell.split(separator)
        if not (labels := tuple(filter(None, map(str.strip, parts)))):
            raise InputError(f"the cell {cell!r} has no label. Fill it in, or remove its rows.")
        return labels

    if separator is None:
        _check_single_labels([cell for cell in strings if parse_list(cell) is None])
    return list(map(split_cell, cells))


def _check_single_labels(cells: list[str]) -> None:
    """Reject a cell whose parts, under some separator, are labels themselves or parts of other cells."""
    for separator in "|,; /":
        parts = {cell: {*map(str.strip, cell.split(separator))} - {""} for cell in cells}
        compound_cells = [cell for cell in parts if len(parts[cell]) > 1]
        if len(compound_cells) > 1 and all(map(_RATING.fullmatch, compound_cells)):
            continue
        # Names such as `very good` and `very bad` share words, so at a space only whole labels count.
        known_labels = set(cells)
        if separator in ",;":
            known_labels |= {
                part for part, part_count in Counter(chain(*parts.values())).items() if part_count > 1
            }
        for cell in compound_cells:
            is_unspaced_list = (
                separator in ",;" and f"{separator} " not in cell and not parts[cell].isdisjoint(cells)
            )
            if separator == "|" or parts[cell] <= known_labels or is_unspaced_list:
                raise InputError(
                    f"cells such as {cell!r} appear to hold several labels. To split them, give "
                    f"--label-separator {separator!r} (label_separator= in Python). To take each cell as "
                    "one label, give --label-separator ''."
                )
