"""Read word-pair and analogy files, as their authors publish them and as spreadsheets save them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath
from jaxvec.text.sources import read_text
from jaxvec.text.tables.cells import is_default_header, is_numeric, parse_number
from jaxvec.text.tables.columns import find_column, raise_ambiguous_column_error
from jaxvec.text.tables.delimited import list_dialects, split_lines
from jaxvec.text.tables.table import Column

# A cell where a rating is missing or malformed, such as `N/A` or a spreadsheet's `#DIV/0!`.
_BAD_RATING = re.compile(r"(?i)n/?a|nan|null|none|-?inf(inity)?|#.*|\W*|.*\d[.,]\d.*")
_WORD_NAME = re.compile(
    r"(?i)(word|wort|w|term|item|token|concept|entity|단어)[ _-]?([a-z]{2,3}[ _-])?[1-4a-d]"
)
_ANSWER_NAME = re.compile(r"(?i)target|answer|expected|solution")
_SECTION_NAME = re.compile(r"(?i)type|category|section|relation|subject")
_RATING = r"(sim(ilarity|lex\d*)?|scores?|ratings?|relatedness|judge?ments?|human|gold)"
_RATING_NAMES = [  # These are tried in order, until one matches the name of a column.
    re.compile(rf"(?i)({_RATING}[ _(]*)*(mean|average|avg|gold)([ _]?{_RATING})*\)?"),
    re.compile(rf"(?i)(?!(sd|std|var|p)[ _])(.*[ _])?{_RATING}|value"),
]
_PART_OF_SPEECH = re.compile(r"(?i)[nvajr]|nn|vb|jj|rb|adj|adv|nouns?|verbs?|adjectives?|adverbs?")
_COLUMNS_OPTION = "--columns WORD WORD RATING (columns= in Python)."


class Row(NamedTuple):
    line_number: int
    cells: list[str]


class _Columns(NamedTuple):
    name: str
    header: list[str]
    width: int
    sample: list[list[str]]


class Pair(NamedTuple):
    words: tuple[str, ...]
    rating: float


class Analogy(NamedTuple):
    words: tuple[str, ...]
    section: str


def read_test_set(
    path: StrPath, encoding: str = "utf-8", columns: Sequence[Column] | None = None
) -> list[Pair] | list[Analogy]:
    """Read rated pairs if a column holds numbers, and otherwise analogies.

    `columns` names the columns of the two words and the rating.
    """
    if columns is not None and (isinstance(columns, str) or len(columns) != 3):
        raise InputError(f"the columns must be those of two words and a rating, not {columns!r}")
    rows = _split_rows("".join(read_text(path, encoding)).split("\n"))
    unmarked_rows = [row.cells for row in rows if not _starts_with_marker(row)]
    if not unmarked_rows:
        raise InputError(f"{path} has no items. Each line needs two words and a rating, or four words.")
    for header_index, row in enumerate(rows[:6] if columns is None else []):
        if word_indices := _find_analogy_columns(row.cells):
            return _read_analogy_table(path, rows[header_index:], word_indices)
    body = [cells for cells in unmarked_rows[1:] if len(cells) > 2] or unmarked_rows
    width = Counter(map(len, body)).most_common(1)[0][0]
    numeric_mask = [is_numeric(cells) for cells in _transpose_rows(body, width)]
    has_sections = any(row.cells[0].startswith(":") and len(row.cells) < 4 for row in rows)
    if columns is None and (not any(numeric_mask) or (numeric_mask == [True] * 4 and has_sections)):
        return _parse_analogies(path, rows)
    return _parse_pairs(path, rows, numeric_mask, columns)


def _split_rows(lines: list[str]) -> list[Row]:
    """Split each line at the delimiter that most lines use, or at spaces if it lacks that delimiter.

    Blank lines are dropped, and so are empty cells at the end of a line.
    """

    def split_line(line: str, delimiter: str) -> list[str]:
        cells = line.split()
        if delimiter != " " and delimiter in line:
            with suppress(csv.Error):
                cells = next(split_lines([line], list_dialects(delimiter)[0], strict=True))
        return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]

    sample_lines = [
        line for line in lines[:1000] if line.strip() and line.lstrip('" ')[:1] not in ("#", ":")
    ][:50]

    def is_delimiter(delimiter: str) -> bool:
        splits = [line.split() if delimiter == " " else line.split(delimiter) for line in sample_lines]
        return 2 * sum(len(cells) > 2 for cells in splits) >= len(splits)

    delimiter = next(filter(is_delimiter, "\t;, |:"), " ")
    rows = [
        row for index, line in enumerate(lines, 1) if (row := Row(index, split_line(line, delimiter))).cells
    ]
    # A title such as `WordSim set 1` lacks the others' delimiter, and ends in an integer.
    is_title = (
        len(rows) > 2 and delimiter not in lines[rows[0].line_number - 1] and rows[0].cells[-1].isdecimal()
    )
    return rows[1:] if is_title and all(delimiter in line for line in sample_lines[1:]) else rows


def _transpose_rows(rows: list[list[str]], width: int) -> list[list[str]]:
    return [[cells[index] for cells in rows if len(cells) >= width] for index in range(width)]


def _starts_with_marker(row: Row) -> bool:
    """Return whether `row` starts with `#` or `:`, which marks a comment or a title, or begins a word."""
    return row.cells[0].startswith(("#", ":"))


def _find_analogy_columns(header: list[str]) -> list[int] | None:
    """Return the indices of the four words, if `header` names them."""
    indices = [index for index, name in enumerate(header) if _WORD_NAME.fullmatch(name)]
    indices.sort(key=lambda index: header[index][-1].lower())
    if len(indices) == 3:
        indices += [index for index, name in enumerate(header) if _ANSWER_NAME.fullmatch(name)]
    has_rating = any(pattern.fullmatch(name) for pattern in _RATING_NAMES for name in header)
    return indices if len(indices) == 4 and not has_rating else None


def _read_analogy_table(path: StrPath, rows: list[Row], word_indices: list[int]) -> list[Analogy]:
    header, *body = rows
    section_index = next((i for i, name in enumerate(header.cells) if _SECTION_NAME.fullmatch(name)), None)
    if word_indices == list(range(len(header.cells))):  # It may have lines that start sections.
        return _parse_analogies(path, body)
    items = []
    for row in body:
        cells = row.cells + [""] * len(header.cells)
        words = tuple(cells[index] for index in word_indices)
        _check_row(path, row, all(words), "four words")
        items.append(Analogy(words, "" if section_index is None else cells[section_index].lstrip(": ")))
    return items or _parse_analogies(path, [])


def _parse_analogies(path: StrPath, rows: list[Row]) -> list[Analogy]:
    marker = ":" if any(row.cells[0].startswith(":") and len(row.cells) != 4 for row in rows) else "#"
    items: list[Analogy] = []
    section = ""
    for row in rows:
        cells = row.cells
        # A hashtag is a word, and not a comment, if another of the line's four words starts the same way.
        if _starts_with_marker(row) and not (
            len(cells) == 4 and any(cell[:1] == cells[0][0] for cell in cells[1:]) and cells[0].strip("#:")
        ):
            marker = ":" if cells[0] == ":" else marker
            section = " ".join(cells).strip("#:,; ") if cells[0].startswith(marker) else section
        elif (
            items
            or row.line_number > 3
            or not (len(cells) == 1 or sum(map(bool, map(_WORD_NAME.fullmatch, cells))) > 2)
        ):
            _check_row(path, row, len(cells) == 4 and all(cells), "four words, or two words and a rating")
            items.append(Analogy(tuple(cells), section))
    if not items:
        raise InputError(f"{path} has no items. Each line needs two words and a rating, or four words.")
    return items


def _parse_pairs(
    path: StrPath,
    rows: list[Row],
    numeric_mask: list[bool],
    columns: Sequence[Column] | None,
) -> list[Pair]:
    def is_data(cells: list[str]) -> bool:
        """Return whether the numeric columns hold numbers. A row with fewer raters may be shorter."""
        numbers = [
            cell for cell, is_numeric_column in zip(cells, numeric_mask, strict=False) if is_numeric_column
        ]
        return (
            len(cells) > 2 and bool(numbers) and not any(math.isnan(parse_number(cell)) for cell in numbers)
        )

    start = next(
        (
            index
            for index, row in enumerate(rows)
            if not _is_heading(row, rows[index + 1 :], numeric_mask, is_data)
        ),
        len(rows),
    )
    sample = _transpose_rows(
        [row.cells for row in rows[start:] if is_data(row.cells) or not _starts_with_marker(row)],
        len(numeric_mask),
    )
    # Only comments may occur between a header and the first pair.
    header_indices = [
        index
        for index, row in enumerate(rows[:start])
        if not _starts_with_marker(row) and len(row.cells) == len(numeric_mask)
    ]
    start = next(
        (index + 1 for index in header_indices if any(map(_WORD_NAME.fullmatch, rows[index].cells))), start
    )
    leading_rows = [[cell.lstrip("# ") for cell in row.cells] for row in rows[:start]]
    header = next((cells for cells in leading_rows[::-1] if len(cells) == len(sample)), [])
    table = _Columns(str(path), header, len(sample), sample)
    if columns:
        *word_columns, rating_column = (find_column(table, column) for column in columns)
    else:
        word_columns = _find_word_columns(table, numeric_mask)
        rating_column = _find_rating_column(
            table,
            [index for index in range(len(sample)) if numeric_mask[index] and index not in word_columns],
            word_columns[0],
        )
    pairs = []
    for row in rows[start:]:
        first, second, rating_cell = (
            (row.cells[index:] or [""])[0] for index in (*word_columns, rating_column)
        )
        is_pair = bool(first and second) and not math.isnan(parse_number(rating_cell))
        is_comment = _starts_with_marker(row) and (
            not is_pair or (row.cells[0] == "#" and len(row.cells) != len(sample))
        )
        if not is_comment and (first or second or rating_cell):
            _check_row(path, row, is_pair, "two words and a rating")
            pairs.append(Pair((first, second), parse_number(rating_cell)))
    if not pairs:
        raise InputError(f"{path} has no items. Each line needs two words and a rating, or four words.")
    return pairs


def _is_heading(
    row: Row, following_rows: list[Row], numeric_mask: list[bool], is_data: Callable[[list[str]], bool]
) -> bool:
    """Return whether a leading row is a comment, a title or a header. A pair with a bad rating is not."""
    cells = row.cells
    if sum(bool(_WORD_NAME.fullmatch(cell.lstrip("# "))) for cell in cells) == 2 and len(cells) > 2:
        return not is_data(cells) or not any(
            _WORD_NAME.fullmatch(other.cells[0]) for other in following_rows[:3]
        )
    if is_default_header(cells):
        return True
    if is_data(cells) or (
        not _starts_with_marker(row) and re.fullmatch(r"\d+[.,]\d+", cells[-1]) and len(cells) > 2
    ):
        return False
    numbers = [
        (cells[index:] or [""])[0]
        for index, is_numeric_column in enumerate(numeric_mask)
        if is_numeric_column
    ]
    could_be_ratings = all(
        _BAD_RATING.fullmatch(cell) or not math.isnan(parse_number(cell)) for cell in numbers
    )
    return (
        _starts_with_marker(row)
        or not could_be_ratings
        or (len(cells) < len(numeric_mask) and len(cells) != 2)
    )


def _find_word_columns(table: _Columns, numeric_mask: list[bool]) -> list[int]:
    """Find the two columns of words.

    They are those that the header names, or else the only two without numbers, parts of speech or sentences.
    """
    named_columns = [index for index, name in enumerate(table.header) if _WORD_NAME.fullmatch(name)]
    text_columns = [index for index in range(len(numeric_mask)) if not numeric_mask[index]]
    non_tag_columns = [
        index for index in text_columns if not all(map(_PART_OF_SPEECH.fullmatch, table.sample[index]))
    ]
    short_text_columns = [
        index
        for index in non_tag_columns
        if 4 * sum(cell.count(" ") > 1 for cell in table.sample[index]) < len(table.sample[index])
    ]
    id_columns = [0, 1] if len(numeric_mask) == 3 and numeric_mask[2] else []
    for candidates in named_columns, text_columns, non_tag_columns, short_text_columns, id_columns:
        if len(candidates) == 2:
            return candidates
    raise_ambiguous_column_error(table, "each word", _COLUMNS_OPTION)


def _find_rating_column(table: _Columns, numeric_columns: list[int], first_word_column: int) -> int:
    """Find the column of ratings among the numeric columns, `numeric_columns`.

    It is the one that the header names, or else the only one that is not row numbers or one rater's scores.
    """
    for pattern in _RATING_NAMES:
        named_columns = [
            index for index in numeric_columns if table.header and pattern.fullmatch(table.header[index])
        ]
        if len(named_columns) == 1:
            return named_columns[0]
        if named_columns:
            raise_ambiguous_column_error(table, "the rating", _COLUMNS_OPTION)
    values = {index: np.array(list(map(parse_number, table.sample[index]))) for index in numeric_columns}
    index_columns = [
        index
        for index in numeric_columns
        if index < first_word_column and len(values[index]) > 1 and np.all(np.diff(values[index]) == 1)
    ]
    candidates = [index for index in numeric_columns if index not in index_columns]
    if len(candidates) > 3:
        # Individual ratings are mostly integers, so their mean is the column with the most non-integers.
        *rater_columns, mean_column = sorted(
            candidates, key=lambda index: np.count_nonzero(values[index] % 1)
        )
        ratings = np.ma.masked_invalid([values[index] for index in rater_columns])
        is_close_to_mean = (
            np.abs(values[mean_column] - ratings.mean(axis=0)).mean() <= ratings.std(axis=0).mean() / 2
        )
        candidates = (
            [mean_column]
            if is_close_to_mean and np.any(values[mean_column] % 1) and np.mean(ratings % 1 > 0) < 0.1
            else candidates
        )
    if len(candidates) == 1:
        return candidates[0]
    raise_ambiguous_column_error(table, "the rating", _COLUMNS_OPTION)


def _check_row(path: StrPath, row: Row, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise InputError(
            f"{path}, line {row.line_number}: expected {expected}, not {row.cells[:6]}. Fix or remove it."
        )
