"""Predicates on a column's cells, from which the header and the meaning of each column are inferred."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

MISSING_MARKERS = "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", r"\N"
"""What R, pandas, SQL and spreadsheets write for a missing value."""
INTEGRAL_FLOAT = r"^(-?\d+)\.0$"
"""How pandas writes each integer of a column that has a missing value."""

_SEVERAL_WORDS = re.compile(r"[^\W\d]\S*\s+\S*[^\W\d]|^[\d ]+ \d+ \d+$|[\u3040-\u30ff\u3400-\u9fff]{6}")
_DATE = re.compile(r"(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\w*,? (\w+ \d|\d+ \w+ \d)[\w :,+-]{,30}$")


def parse_number(cell: Any) -> float:
    """Return `cell` as a finite number, or else NaN. A comma is a decimal mark."""
    try:
        value = float(unicodedata.normalize("NFKC", str(cell)).replace(",", "."))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) and "_" not in str(cell) else math.nan


def is_number(cell: Any) -> bool:
    return not math.isnan(parse_number(cell))


def is_numeric(cells: Iterable[Any]) -> bool:
    """Whether most of the cells that have a value are numbers."""
    are_numbers = [is_number(cell) for cell in cells if cell not in ("", None, *MISSING_MARKERS)]
    return 2 * sum(are_numbers) > len(are_numbers)


def is_prose(cells: Iterable[Any]) -> bool:
    """Whether over a third of the non-empty cells hold several words, as text or as a list."""
    have_several_words = [
        len(cell) > 1 and not isinstance(cell[0], dict | list | float)
        if isinstance(cell, list)
        else isinstance(cell, str) and bool(_SEVERAL_WORDS.search(cell[:200])) and not _DATE.match(cell)
        for cell in cells
        if cell not in ("", None)
    ]
    return 3 * sum(have_several_words) > len(have_several_words)


def is_default_header(cells: list[str]) -> bool:
    """Whether the cells are 0, 1 and so on, as pandas names columns. An empty cell may come first."""
    names = cells if cells[0] else cells[1:]
    return len(names) > 1 and names == list(map(str, range(len(names))))


def has_header(rows: list[list[str]], known_names: set[str]) -> bool:
    """Whether the first row names the columns.

    It does if it has one of the lowercase `known_names` that does not recur in its column. Otherwise each
    numeric column must start with a name. If there is none, each column of prose or of repeated values must.
    A value that recurs below it, or an id like those below it, marks the row as data.
    """
    columns = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))
    if any(first.lower() in known_names and first not in rest for first, *rest in columns):
        return True
    if is_default_header(rows[0]) and not all(is_number(cell) for row in rows[1:2] for cell in row):
        return True
    if any(first and (rest.count(first) > 1 or _is_similar_id(first, rest)) for first, *rest in columns):
        return False
    numeric_votes: list[bool] = []
    other_votes: list[bool] = []
    for first, *rest in columns:
        is_index_column = not first and not numeric_votes + other_votes
        if not any(rest) or is_index_column:
            continue
        if is_numeric(rest):
            numeric_votes.append(not is_number(first) and first not in (*rest, "", *MISSING_MARKERS))
        elif is_prose(rest):
            words = first.lower().split()
            is_name = len(words) <= 3 and not known_names.isdisjoint(words)
            other_votes.append(is_name or bool(re.fullmatch(r"[\w-]{1,30}", first)))
        elif 2 * len(set(rest)) <= len(rest) + 1:
            other_votes.append(bool(first) and first not in rest)
    return all(numeric_votes or other_votes or [False])


def _is_similar_id(cell: str, others: list[str]) -> bool:
    """Whether `cell` has digits, and differs from most `others` only in those, as `u1` does from `u2`."""
    pattern = re.sub(r"\d+", "0", cell)
    return "0" in pattern and 2 * [re.sub(r"\d+", "0", other) for other in others].count(pattern) > len(
        others
    )
