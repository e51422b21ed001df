"""Choose the dialect of a CSV or TSV file.

The file's first lines propose dialects, and DuckDB's strict parser tests each on every row. DuckDB's own
detection is not used: it skips all the rows above a ragged one, and takes apostrophes for quotes.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jaxvec.core.errors import InputError
from jaxvec.text.spelling import unquote_cell
from jaxvec.text.tables.cells import has_header, is_prose
from jaxvec.text.tables.table import Database, Table, quote_path, quote_sql, translate_errors

SEPARATORS = "\t", ",", ";", "|", "::"
MAX_ROW_BYTES = 1 << 25
PLAIN_TEXT_HINT = "If it is plain text, give --text-column 0, which takes whole lines."
_MAX_TITLE_ROWS = 5
_HEAD_ROW_COUNT = 200


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'
    escape: str = '"'  # The character before a quote within a quoted cell.


class Layout(NamedTuple):
    """A file's first rows, as one dialect splits them."""

    dialect: Dialect
    title_row_count: int  # The rows above the table, including blank ones.
    rows: list[list[str]]  # The non-blank rows below them.
    has_header: bool

    @property
    def width(self) -> int:
        return len(self.rows[0])

    @property
    def regularity(self) -> float:
        """The fraction of `rows` that have `width` cells."""
        return sum(len(row) == self.width for row in self.rows) / len(self.rows)


def list_dialects(separator: str) -> list[Dialect]:
    """Return the dialects to try, in order. Between tabs or spaces, a quote is usually text."""
    quoting = [Dialect(separator), Dialect(separator, escape="\\")]
    return [Dialect(separator, "", ""), *quoting] if separator in ("\t", " ", "::") else quoting


def split_lines(lines: Iterable[str], dialect: Dialect, strict: bool = False) -> Iterator[list[str]]:
    """Split `lines` into rows of stripped cells. Only if `strict` does a stray quote raise `csv.Error`."""
    if not dialect.quote:
        return ([unquote_cell(cell.strip()) for cell in line.split(dialect.separator)] for line in lines)
    reader = csv.reader(
        (line.replace(dialect.separator, dialect.separator[0]) for line in lines),
        delimiter=dialect.separator[0],
        escapechar=None if dialect.escape == dialect.quote else dialect.escape,
        skipinitialspace=True,
        strict=strict,
    )
    return ([cell.strip() for cell in row] for row in reader)


def infer_layout(lines: list[str], separator: str, known_names: set[str]) -> Layout:
    """Return the most regular layout of a file's first `lines` among the dialects of `separator`."""
    layouts = (_find_table(lines, dialect, known_names) for dialect in list_dialects(separator))
    return max(layouts, key=lambda layout: layout.regularity)


def infer_single_column(lines: list[str], separator: str) -> Layout:
    """Return the layout of a file whose first non-blank line is a header with one name."""
    index = next(index for index, line in enumerate(lines) if line.strip())
    return Layout(Dialect(separator), index, [[lines[index].strip('" \n')]], True)


def _find_table(lines: list[str], dialect: Dialect, known_names: set[str]) -> Layout:
    """Skip the titles: rows with at most one value, or any short rows above a header."""
    records = list(islice(split_lines(lines, dialect), _HEAD_ROW_COUNT))
    indices = [index for index, row in enumerate(records) if any(row)]
    rows = [records[index] for index in indices]
    if not rows:
        return Layout(dialect, 0, [[""]], False)
    width_counts = Counter(len(row) for row in rows if len(row) > 1)
    width = max(width_counts, key=width_counts.__getitem__, default=1)
    # R writes no name for its column of row names.
    if width > 2 and len(rows[0]) == width - 1 and len(rows) > 1 and len(rows[1]) == width:
        padded_rows = [["", *rows[0]], *rows[1:]]
        if all(re.fullmatch(r"[^\W\d][\w.]*", cell) for cell in rows[0]) and has_header(
            padded_rows, known_names
        ):
            return Layout(dialect, indices[0], padded_rows, True)
    # In a column of prose, a row with only a text is data.
    starts_with_text = is_prose(row[0] for row in rows[_MAX_TITLE_ROWS + 1 :]) and len(rows[0][0].split()) > 3
    value_counts = [sum(map(bool, row)) for row in rows[: _MAX_TITLE_ROWS + 1]]
    if dialect.separator == " ":  # An edge list may start with comments.
        value_counts = [
            0 if row[0] in "#%" else count for row, count in zip(rows, value_counts, strict=False)
        ]
    for start, value_count in enumerate(value_counts):
        has_index_column = width == 2 and not rows[start][0]  # pandas leaves that one unnamed.
        if len(rows[start]) == width and (value_count > 1 or starts_with_text or has_index_column):
            is_header = has_header(rows[start:], known_names)
            if is_header or max(value_counts[:start], default=0) <= 1:
                return Layout(dialect, indices[start], rows[start:], is_header)
            break
    return Layout(dialect, indices[0], rows, has_header(rows, known_names))


def is_punctuation(separator: str, text: str) -> bool:
    """Whether most `separator`s outside quotes precede a space, as in prose."""
    text = re.sub(r'"[^"]*"', "x", text)
    return separator != "\t" and 2 * text.count(f"{separator} ") >= text.count(separator)


def is_probable_table(layout: Layout, head: str, known_names: set[str]) -> bool:
    """Whether a file without a table suffix is a table, rather than text that contains separators."""
    rows, separator = layout.rows, layout.dialect.separator
    if layout.regularity < (0.8 if len(rows) > 4 else 0.5) or len(rows) < 2:
        return False
    if layout.has_header and {cell.lower() for cell in rows[0]} & known_names:
        return True
    if len(rows) < 3 and not layout.has_header:
        return False
    columns = list(zip(*(row for row in rows if len(row) == layout.width), strict=True))
    has_prose = any(map(is_prose, columns))
    if separator == "\t":  # Text with tabs between its words has no spaces in a cell.
        unix_time_count = sum(all(re.fullmatch(r"\d{9,10}|\d{13}", c) for c in cells) for cells in columns)
        return has_prose or unix_time_count == 1 or layout.has_header
    starts_with_ids = all(cell.isdecimal() for cell in columns[0])
    if separator == "::":
        return starts_with_ids
    return (has_prose and starts_with_ids) or not is_punctuation(separator, head)


def is_probable_basket_file(lines: list[str], separator: str, known_names: set[str]) -> bool:
    """Whether the rows have different lengths, and no column has values specific to it."""
    rows = [list(filter(None, row)) for row in split_lines(lines, Dialect(separator)) if any(row)]
    if len(rows) < 2 or {cell.lower() for cell in rows[0]} & known_names:
        return False
    column_counts = Counter(cell for _, cell in {pair for row in rows for pair in enumerate(row)})
    are_shared = [[column_counts[cell] > 1 for cell in row] for row in rows]
    return (
        Counter(map(len, rows)).most_common(1)[0][1] < 0.8 * len(rows)
        and 2 * sum(map(sum, are_shared)) >= sum(map(len, rows))
        and all(3 * sum(column) >= len(column) for column in zip(*are_shared, strict=False))
    )


def open_delimited(
    database: Database, name: str, path: Path, line_count: int, layouts: list[Layout], head: str
) -> Table:
    """Open the UTF-8 file `path` with the only one of `layouts` that fits all its rows."""
    tables: dict[str, Table] = {}
    errors: list[InputError] = []
    for layout in sorted(layouts, key=lambda layout: -layout.regularity):
        try:
            tables[layout.dialect.separator] = _parse_all_rows(database, name, path, line_count, layout)
        except InputError as error:
            errors.append(error)
    if not tables:
        raise errors[0]

    def rank_layout(layout: Layout) -> tuple[Any, ...]:
        separator = layout.dialect.separator
        is_decimal_mark = separator == "," and not re.search(r"(?<!\d),|,(?!\d)", head)
        return layout.title_row_count, separator != "\t", is_decimal_mark or is_punctuation(separator, head)

    ranks = {layout.dialect.separator: rank_layout(layout) for layout in layouts}
    best_rank = min(map(ranks.__getitem__, tables))
    separators = [separator for separator in tables if ranks[separator] == best_rank]
    if len(separators) > 1:
        raise InputError(
            f"{name}: every row can be split at {' or at '.join(map(repr, separators))}. "
            "Choose one with --separator (jaxvec.Texts(separator=...) in Python)."
        )
    return tables[separators[0]]


def _parse_all_rows(database: Database, name: str, path: Path, line_count: int, layout: Layout) -> Table:
    """Return the table under the first dialect that parses every row, or report the last row reached."""
    skipped_row_count = layout.title_row_count + (1 if layout.has_header else 0)
    failures = []
    # Any lines fit one unquoted column, so such a table could never show that it is quoted.
    for dialect in sorted(
        list_dialects(layout.dialect.separator), key=lambda d: layout.width == 1 and not d.quote
    ):
        names = [f"c{index}" for index in range(layout.width)]
        try:
            with translate_errors(name):
                cells = read_csv(database, path, dialect, names, skipped_row_count)
                # Spreadsheets save empty rows below a table.
                row_count, nonblank_row_count = (
                    cells.project(f"row_number() OVER () AS n, coalesce({', '.join(names)}) AS any_cell")
                    .aggregate("count(*), coalesce(max(n) FILTER (any_cell IS NOT NULL), 0)")
                    .fetchall()[0]
                )
        except InputError as error:
            if not (failure := _describe_failure(path, str(error.__cause__))):
                raise
            failures.append(failure)
            continue
        choices = [
            f"cells separated by {dialect.separator!r}",
            "a header" if layout.has_header else "no header",
        ]
        if layout.title_row_count:
            choices.append(f"{layout.title_row_count} title or blank rows skipped")
        return Table(
            name,
            list(layout.rows[0]) if layout.has_header else [],
            cells.project(", ".join(f"{_build_cell_expression(name, dialect)} AS {name}" for name in names)),
            nonblank_row_count if layout.width > 1 else row_count,
            ", ".join(choices),
            skipped_row_count + 1 if skipped_row_count + row_count == line_count else None,
        )
    line_number, cause = max(failures, key=lambda failure: failure[0])
    raise InputError(f"{name}, line {line_number}: {cause} {PLAIN_TEXT_HINT}")


def _build_cell_expression(name: str, dialect: Dialect) -> str:
    """Return SQL for a cell without its surrounding spaces, which is NULL if the cell is empty."""
    if not dialect.quote:  # A spreadsheet still quotes a whole cell that contains a quote.
        is_quoted = f"""starts_with({name}, '"') AND regexp_full_match({name}, '"([^"]|"")*"')"""
        name = f"""if({is_quoted}, replace({name}[2:-2], '""', '"'), {name})"""
    return f"nullif(trim({name}), '')"


def read_csv(database: Database, path: Path, dialect: Dialect, names: list[str], skip: int = 0) -> Any:
    """Return a relation of text cells. Only DuckDB's parallel reader reports a quote that is never closed."""
    return database.connection.sql(
        f"""FROM read_csv({quote_path(path)}, columns={dict.fromkeys(names, "VARCHAR")}, skip={skip},
        delim={quote_sql(dialect.separator)}, quote={quote_sql(dialect.quote)},
        escape={quote_sql(dialect.escape)}, auto_detect=false, header=false, hive_partitioning=false,
        strict_mode=true, parallel=true, max_line_size={MAX_ROW_BYTES}, buffer_size={MAX_ROW_BYTES})"""
    )


def _describe_failure(path: Path, message: str) -> tuple[int, str] | None:
    """Return the line number and the cause from a parser's error `message`, or None for another error."""
    if not (match := re.search(r"on Line: (\d+)\n(?:Original Line: (.{,100}))?", message)):
        return None
    line_number = int(match[1])
    row_start = match[2] or ""
    with path.open(encoding="utf-8") as file, suppress(StopIteration):
        # DuckDB counts a row with quoted line breaks as one line.
        lines = islice(enumerate(file, 1), line_number - 1, None)
        line_number = next(number for number, line in lines if line.startswith(row_start))
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        return line_number, (
            f"expected {widths[1]} columns, not {widths[2]}. Quote a text that contains the separator. "
            "If each cell is an item, give --baskets."
        )
    return line_number, (
        f"a quotation mark is not closed, or the row has over {MAX_ROW_BYTES >> 20} MB. Close it, and "
        "double any that is part of the text."
    )
