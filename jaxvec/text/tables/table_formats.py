"""Recognize a table's format, and open it."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from jaxvec.core.errors import InputError
from jaxvec.core.progress import Report
from jaxvec.text.directories import list_files
from jaxvec.text.sources import OpenedFile, iterate_lines, open_text
from jaxvec.text.spelling import is_integer
from jaxvec.text.tables import delimited
from jaxvec.text.tables.columns import LABEL_NAMES, TEXT_NAMES, Pairs, Texts
from jaxvec.text.tables.delimited import Dialect, Layout
from jaxvec.text.tables.json_lines import ValueTypes, inspect_lines, is_json_lines, open_json_lines
from jaxvec.text.tables.table import Column, Database, Table, quote_path, quote_sql, translate_errors

if TYPE_CHECKING:
    from jaxvec.text.tables.sessions import Sessions

_SEPARATORS_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_FASTTEXT_LABEL = r"(?:^|[ \t\v\f])__label__([^ \t\v\f\n]+)"
# A label in a later cell of a TSV or CSV row, or in the first cell of a CSV row.
_LABEL_IN_CELL = re.compile(r'(?!__label__).*[\t"]__label__|__label__[^\s,;]*[,;](?!\s|__label__|$)')
_INTEGER_LABEL = r"^([-+]?\d+) "
_BLANK_LINE = re.compile(r"\n [ \t]*(?=\n)")


def is_frame(source: Any) -> bool:
    """Whether `source` is a table in memory. A Polars `LazyFrame` warns if its `columns` are read."""
    if isinstance(source, pa.RecordBatchReader) or hasattr(source, "sink_parquet"):
        return True
    return hasattr(source, "columns") and hasattr(source, "shape")


def open_frame(database: Database, frame: Any) -> Table:
    """Open a pandas, Polars or Arrow table. A stream is stored first, since it can be read only once."""
    path = database.directory / database.create_name()
    if hasattr(frame, "sink_parquet"):
        frame.sink_parquet(path)
        return _open_parquet(database, "the table", path)
    if isinstance(frame, pa.RecordBatchReader):
        database.connection.from_arrow(frame).write_parquet(str(path))
        return _open_parquet(database, "the table", path)
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"cannot read the table: {error}. Give only the columns that are needed.") from None
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    for index, field in enumerate(table.schema):
        if "halffloat" in str(field.type):  # DuckDB has no float16.
            is_scalar = pa.types.is_float16(field.type)
            cells = table[index].cast(pa.float32()) if is_scalar else pa.nulls(len(table))
            table = table.set_column(index, field.name, cells)
    header: list[Column] = table.column_names
    if hasattr(frame, "iloc"):  # Arrow converts pandas's integer column labels to strings.
        integer_labels = {str(label): int(label) for label in frame.columns if is_integer(label)}
        header = [integer_labels.get(str(name), name) for name in header]
    with translate_errors("the table"):
        names = [f"c{index}" for index in range(len(header))]
        relation = database.connection.from_arrow(table.rename_columns(names))
    return Table("the table", header, relation, len(table), "a data frame")


def open_tables(
    database: Database, data: Sessions | Pairs, columns: Collection[Any], encoding: str, report: Report
) -> Iterator[Table]:
    """Open the frame of `data`, or each of its files and archive members, as a table with `columns`."""
    if is_frame(data.source):
        yield open_frame(database, data.source)
        return
    paths = [data.source] if isinstance(data.source, str | os.PathLike) else data.source
    # Edge lists are often separated by spaces, which in any other file would indicate prose.
    attempts = [data, replace(data, separator=" ")] if isinstance(data, Pairs) else [data]
    for file in list_files(paths, report):
        with closing(open_text(file, encoding, report=report)) as members:
            for opened in filterfalse(is_blank, members):
                with ExitStack() as stack:
                    tables = (
                        stack.enter_context(open_table(database, opened, columns, options))
                        for options in attempts
                    )
                    if (table := next(filter(None, tables), None)) is None:
                        raise create_not_table_error(opened.name)
                    yield table


def is_blank(opened: OpenedFile) -> bool:
    """Whether a file has no rows, as an empty shard of an export."""
    return not opened.parquet_path and opened.is_complete and not opened.head.strip()


def create_not_table_error(name: str) -> InputError:
    return InputError(
        f"{name} is not a table. Give CSV, TSV, JSON lines or Parquet, or give its --separator."
    )


@contextmanager
def open_table(
    database: Database,
    opened: OpenedFile,
    columns: Collection[Any],
    options: Texts | Sessions | Pairs,
    has_labels: bool = False,
) -> Iterator[Table | None]:
    """Open a file as a table, or yield None if it is plain text.

    Less evidence is needed if there are `columns` to find or `options`, or if the file `has_labels`.
    """
    if opened.parquet_path:
        yield _open_parquet(database, opened.name, opened.parquet_path)
        return
    name = opened.name
    head = opened.head
    separator = options.separator
    lines = [line for line in head.split("\n") if line.strip()]
    if is_json_lines(name, lines):
        value_types: ValueTypes = {}
        lines_to_parse = inspect_lines(name, iterate_lines(opened.read_chunks(False)), value_types)
        with _write_temporary_file(database, lines_to_parse) as (path, line_count):
            yield open_json_lines(database, name, path, line_count, value_types)
    elif not separator and (label_pattern := _find_label_pattern(name, lines, has_labels)):
        with _write_temporary_file(database, opened.read_chunks(False)) as (path, line_count):
            yield _open_labelled_lines(database, name, path, line_count, label_pattern)
    elif layouts := _propose_layouts(opened, columns, separator, has_labels or options.header is not None):
        if options.header is not None:
            layouts = [layout._replace(has_header=options.header) for layout in layouts]
        text_chunks = (_BLANK_LINE.sub("\n", chunk) for chunk in opened.read_chunks(False))
        with _write_temporary_file(database, text_chunks) as (path, line_count):
            table = delimited.open_delimited(database, name, path, line_count, layouts, head)
            is_requested = columns or separator or has_labels or get_suffix_separator(name)
            yield replace(table, is_inferred=not (is_requested or table.header) and options.header is None)
    else:
        yield None


def get_suffix_separator(name: str) -> str | None:
    suffixes = PurePath(name.lower()).suffixes[-2:]
    return next(filter(None, map(_SEPARATORS_BY_SUFFIX.get, suffixes)), None)


def find_basket_separator(opened: OpenedFile, separator: str | None, is_requested: bool) -> str | None:
    """Return the separator of a file with a basket of items in each row, or None for any other file."""
    suffix_separator = get_suffix_separator(opened.name)
    lines = opened.head.splitlines(keepends=True)
    separator = separator or max(
        [suffix_separator or ",", *delimited.SEPARATORS], key=opened.head[:10_000].count
    )
    if is_requested:
        return separator
    # Tabs between plain words need no special reading, and a comma before a space belongs to prose.
    is_candidate = suffix_separator or (
        separator != "\t" and not delimited.is_punctuation(separator, opened.head)
    )
    if re.match(r'\s*\{\s*"', opened.head) or "__label__" in opened.head:
        return None
    is_baskets = is_candidate and delimited.is_probable_basket_file(
        lines, separator, {*TEXT_NAMES, *LABEL_NAMES}
    )
    return separator if is_baskets else None


def _propose_layouts(
    opened: OpenedFile, columns: Collection[Any], separator: str | None, is_requested: bool
) -> list[Layout]:
    """Return the layouts that fit most of the file's first rows."""
    head = opened.head
    suffix_separator = get_suffix_separator(opened.name)
    lines = [f"{line}\n" for line in head.split("\n")]
    known_names = {*TEXT_NAMES, *LABEL_NAMES, *(str(c).lower() for c in columns if not str(c).isdecimal())}
    if separator:
        return [delimited.infer_layout(lines, separator, known_names)]
    is_expected = bool(columns or is_requested or suffix_separator)
    if is_expected and head.lstrip(" \n").partition("\n")[0].strip('" ').lower() in known_names:
        return [delimited.infer_single_column(lines, suffix_separator or ",")]
    separators = [
        candidate for candidate in delimited.SEPARATORS if any(candidate in line for line in lines[:20])
    ]
    layouts = [
        layout
        for layout in (delimited.infer_layout(lines, candidate, known_names) for candidate in separators)
        if layout.width > 1 and layout.regularity >= 0.5
        if is_expected or delimited.is_probable_table(layout, head, known_names)
    ]
    if suffix_separator and not layouts:
        return [delimited.infer_layout(lines, suffix_separator, known_names)]
    return layouts


def _find_label_pattern(name: str, lines: list[str], has_labels: bool) -> str | None:
    """Return the pattern of the labels within each line, for fastText's format or for SST's `1 a text`."""
    labelled = [line for line in lines if "__label__" in line and re.search(_FASTTEXT_LABEL, line)]
    if labelled and (has_labels or 2 * len(labelled) >= len(lines)):
        cell_count = sum(bool(_LABEL_IN_CELL.match(line)) for line in labelled)
        return None if 2 * cell_count > len(labelled) else _FASTTEXT_LABEL
    if has_labels and lines and not get_suffix_separator(name):
        is_labelled = all(re.match(_INTEGER_LABEL, line) and "\t" not in line for line in lines)
        return _INTEGER_LABEL if is_labelled else None
    return None


@contextmanager
def _write_temporary_file(database: Database, text_chunks: Iterable[str]) -> Iterator[tuple[Path, int]]:
    """Write the decoded text to a temporary UTF-8 file. Yield its path and its number of lines."""
    path = database.directory / database.create_name()
    line_count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for chunk in text_chunks:
            file.write(chunk)
            line_count += chunk.count("\n")
    try:
        yield path, line_count
    finally:
        with suppress(OSError):  # Windows cannot remove an open file. It is removed with its directory.
            path.unlink()


def _open_labelled_lines(database: Database, name: str, path: Path, line_count: int, pattern: str) -> Table:
    with translate_errors(name):
        lines = delimited.read_csv(database, path, Dialect("", "", ""), ["line"])
        relation = lines.project(
            f"regexp_extract_all(line, {quote_sql(pattern)}, 1) AS c0, "
            f"trim(regexp_replace(line, {quote_sql(pattern)}, '', 'g'), ' \t') AS c1"
        )
    is_fasttext = pattern == _FASTTEXT_LABEL
    description = "fastText's format" if is_fasttext else "a label and a text on each line"
    return Table(
        name, ["label", "text"], relation, line_count, description, 1, has_optional_labels=is_fasttext
    )


def _open_parquet(database: Database, name: str, path: Path) -> Table:
    import pyarrow.parquet  # Slow to import.

    with translate_errors(f"the Parquet file {name}"):
        relation = database.connection.sql(f"FROM read_parquet({quote_path(path)}, hive_partitioning=false)")
        row_count = relation.aggregate("count(*)").fetchall()[0][0]
    names = pyarrow.parquet.read_schema(path).names  # DuckDB renames those that differ only in case.
    indices = [
        index for index, column_name in enumerate(names) if not column_name.startswith("__index_level_")
    ]
    renamed = relation.project(", ".join(f"#{old + 1} AS c{new}" for new, old in enumerate(indices)))
    return Table(name, [names[index] for index in indices], renamed, row_count, "Parquet")
