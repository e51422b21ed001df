"""Read the documents of files, tables and Python objects, as text chunks or as lists of tokens."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress, islice
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from jaxvec.core.datasets import DATASETS
from jaxvec.core.errors import InputError, warn
from jaxvec.core.files import STDIN, StrPath
from jaxvec.core.progress import Report, ignore_report
from jaxvec.text import sources
from jaxvec.text.labels import Tags, list_cells
from jaxvec.text.tables import table_formats
from jaxvec.text.tables.columns import FIND_LABELS, Texts, choose_columns, get_column, merge_options
from jaxvec.text.tables.delimited import PLAIN_TEXT_HINT, Dialect, split_lines
from jaxvec.text.tables.table import Column, Database, Table
from jaxvec.text.tokens import format_as_line

type Document = str | list[Any]
"""One text, or its tokens."""
_STRUCTURED = re.compile(r"(?i)\.(jsonl?|ndjson|ya?ml|toml|conllu?|xml|html?|sql|ipynb)(\.(gz|bz2|xz|zst))?$")


class TextPart(NamedTuple):
    """Consecutive lines of one source."""

    source_name: str
    content: str | list[list[Any]]  # Text with a newline after each line, or each line's tokens.


@dataclass(frozen=True)
class Reader:
    """The options of one pass over a corpus, and the metadata that the pass collects.

    Attributes:
        encoding: The encoding of the files.
        report: Receives a line for each automatic choice.
        tags: Collects the tag of each line, or None if the caller does not use tags.
        default_columns: The `text` and `tags` columns to prefer, such as those that a model was trained on.
        tag_option: The option that error messages suggest for selecting the label column.
        columns: Collects the `text` and `tags` columns of the first table.
    """

    encoding: str = "utf-8"
    report: Report = ignore_report
    tags: Tags | None = None
    default_columns: Mapping[str, Column] = field(default_factory=dict)
    tag_option: str = "--tag-column (tags= in Python)"
    columns: dict[str, Column] = field(default_factory=dict)
    _descriptions: set[str] = field(default_factory=set)

    def report_format(self, name: str, description: str) -> None:
        """Report how the file `name` is read, unless an earlier file was read in the same way."""
        if description not in self._descriptions:
            self._descriptions.add(description)
            self.report(f"Read {name} as {description}.")


def iterate_texts(source: Any, reader: Reader | None = None) -> Iterator[Document]:
    """Return an iterator with a string or a list of tokens for each row of any collection of texts.

    A missing cell of a frame or a column is "". A string is never interpreted as a path.
    """
    texts = merge_options(source)
    reader = reader or Reader()
    source = texts.source
    if table_formats.is_frame(source):
        return _iterate_frame(texts, reader)
    if isinstance(source, str | bytes | os.PathLike):
        raise InputError("expected a list of texts. Put a single text in a list, as in [text].")
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(
            f"the corpus is {brief(source)}. Give paths, a table, or an iterable of texts or of token lists."
        )
    if is_column(source):
        return (_to_document(cell, f"row {index}") for index, cell in enumerate(list_cells(source)))
    if isinstance(source, np.ndarray) and source.shape[1:] == (1,) and source.dtype.kind in "OUT":
        source = source[:, 0]
    return (row if type(row) in (str, list) or not is_tagged_document(row) else row.words for row in source)


def is_column(source: Any) -> bool:
    """Whether `source` is one pandas, Polars or Arrow column, given that it is not a frame."""
    return hasattr(source, "isna") or hasattr(source, "null_count")


def is_tagged_document(row: Any) -> bool:
    """Whether `row` has the fields of gensim's `TaggedDocument`."""
    return hasattr(row, "words") and hasattr(row, "tags")


def are_paths(items: list[Any], allows_single_words: bool) -> bool:
    """Whether a corpus's first `items` are paths: one of them is a file, or most do not resemble text."""
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    strings = [item for item in items if isinstance(item, str) and item]
    if not strings or not isinstance(items[0], str):
        return False
    prose_count = sum(
        (allows_single_words or len(text.split()) > 1)
        and not re.search(r"^(\S*[/\\]\S*\w( |$)|~)|\w\.[a-z]\w{,6}$", text)
        for text in strings
    )
    is_named = strings[0] in (STDIN, *DATASETS)
    return is_named or 2 * prose_count < len(strings) or any(map(os.path.isfile, strings))


def read_files(files: Iterable[StrPath], texts: Texts, reader: Reader) -> Iterator[TextPart]:
    """Read each file as plain text, as baskets or as a table."""
    with Database() as database:
        for file in files:
            with closing(
                sources.open_text(file, reader.encoding, texts.text in (0, "0"), reader.report)
            ) as members:
                for opened in members:
                    yield from _read_file(database, opened, texts, reader)


def group_documents(name: str, documents: Iterable[Document], are_tokens: bool) -> Iterator[TextPart]:
    """Group documents into parts that are large enough to split quickly."""
    group: list[Any] = []
    size = 0
    for document in documents:
        group.append(document)
        size += 8 * len(document) + 1 if are_tokens else len(document) + 1
        if size >= sources.READ_BYTES // 2:
            yield TextPart(name, _join_documents(name, group, are_tokens))
            group = []
            size = 0
    if group:
        yield TextPart(name, _join_documents(name, group, are_tokens))


def _join_documents(name: str, documents: list[Document], are_tokens: bool) -> str | list[list[Any]]:
    if are_tokens:
        return [document.split() if isinstance(document, str) else document for document in documents]
    lines = (
        format_as_line(document if isinstance(document, str) else " ".join(map(str, document)))
        for document in documents
    )
    return "".join(lines).encode(errors="ignore").decode()  # This drops lone surrogates.


def _read_file(
    database: Database, opened: sources.OpenedFile, texts: Texts, reader: Reader
) -> Iterator[TextPart]:
    name = opened.name
    has_tag_column = isinstance(texts.tags, str | int)
    is_text_file = not opened.parquet_path
    if has_tag_column and table_formats.is_blank(opened):
        return
    if (texts.text in (0, "0") and is_text_file) or table_formats.is_blank(opened):
        if has_tag_column:
            raise table_formats.create_not_table_error(name)
        yield from (TextPart(name, chunk) for chunk in opened.read_chunks(True))
        return
    may_be_baskets = is_text_file and texts.text is None and not has_tag_column
    if may_be_baskets and (
        separator := table_formats.find_basket_separator(opened, texts.separator, texts.baskets)
    ):
        reader.report_format(name, f"baskets: an item in each cell, separated by {separator!r}")
        yield from group_documents(
            name, islice(_read_baskets(opened, separator), 1 if texts.header else 0, None), are_tokens=True
        )
        return
    if texts.baskets:
        raise InputError(f"{name}: --baskets needs a CSV or TSV file, and takes no column of texts or tags.")
    columns = [column for column in (texts.text, texts.tags) if isinstance(column, str | int)]
    has_labels = has_tag_column and texts.tags == FIND_LABELS
    with table_formats.open_table(database, opened, columns, texts, has_labels) as table:
        if table:
            are_tokens, documents = _read_table(table, texts, reader)
            yield from group_documents(name, documents, are_tokens)
        elif columns:
            raise table_formats.create_not_table_error(name)
        elif _STRUCTURED.search(name):
            raise InputError(f"{name} is not prose, and is not a supported table format. {PLAIN_TEXT_HINT}")
        else:
            yield from (TextPart(name, chunk) for chunk in opened.read_chunks(True))


def _read_baskets(opened: sources.OpenedFile, separator: str) -> Iterator[Document]:
    try:
        rows = split_lines(sources.iterate_lines(opened.read_chunks(False)), Dialect(separator), strict=True)
        yield from (list(filter(None, row)) for row in rows)
    except csv.Error as error:
        raise InputError(f"cannot read the baskets of {opened.name}: {error}. Close each quote.") from None


def _iterate_frame(texts: Texts, reader: Reader) -> Iterator[Document]:
    with Database() as database:
        yield from _read_table(table_formats.open_frame(database, texts.source), texts, reader)[1]


def _read_table(table: Table, texts: Texts, reader: Reader) -> tuple[bool, Iterator[Document]]:
    """Choose and report the columns. Return whether the documents are token lists, and the documents."""
    if not table.row_count:
        return False, iter([])
    indices = choose_columns(table, texts, reader.default_columns or reader.columns, reader.tag_option)
    columns = {role: get_column(table, index) for role, index in indices.items()}
    if not reader.columns:
        reader.columns.update(columns)
    choices = ", ".join(
        f"{'the text' if role == 'text' else 'the labels'} in column {column!r}"
        for role, column in columns.items()
    )
    if table.is_inferred:
        warn(f"read {table.name} as a table, with its text in column {columns['text']}. {PLAIN_TEXT_HINT}")
    reader.report_format(table.name, f"a table: {table.format}, {choices}")
    are_tokens = table.relation.types[indices["text"]].id in ("list", "array")
    return are_tokens, _iterate_rows(table, list(indices.values()), reader, are_tokens)


def _iterate_rows(table: Table, indices: list[int], reader: Reader, are_tokens: bool) -> Iterator[Document]:
    """Yield each row's document. With a second index, add that column's cells to `reader.tags`."""
    empty_count = unlabelled_count = 0
    for first_row, (cells, *tag_columns) in table.read_batches(indices):
        rows = list(enumerate(cells, first_row))
        if tag_columns and reader.tags:
            text_count = sum(map(bool, cells))
            rows = _record_tags(table, rows, tag_columns[0], reader.tags)
            unlabelled_count += text_count - sum(bool(cell) for _, cell in rows)
        for row_index, cell in rows:
            is_short_text = type(cell) is str and len(cell) <= sources.MAX_WORD_LENGTH
            document = cell if is_short_text else _to_document(cell, table.locate_row(row_index))
            if not document:
                empty_count += 1
            yield document or ([] if are_tokens else "")
    if unlabelled_count:
        warn(f"{table.name}: skipped {unlabelled_count:,} lines that have no label, as fastText does.")
    if empty_count:
        column = get_column(table, indices[0])
        reader.report(
            f"{table.name}: {empty_count:,} of {table.row_count:,} rows have no text in column {column!r}."
        )


def _record_tags(
    table: Table, rows: list[tuple[int, Any]], tag_cells: list[Any], tags: Tags
) -> list[tuple[int, Any]]:
    """Add `tag_cells` to `tags`. Return the `rows` of indices and texts without those that need no tag."""
    row_mask = [
        tag not in (None, "", []) or (bool(text) and not table.has_optional_labels)
        for (_, text), tag in zip(rows, tag_cells, strict=True)
    ]
    selected_rows = list(compress(rows, row_mask))
    tags.extend(list(compress(tag_cells, row_mask)), lambda index: table.locate_row(selected_rows[index][0]))
    return selected_rows


def _to_document(cell: Any, location: str) -> Document:
    if isinstance(cell, dict | bytes):
        raise InputError(f"{location}: {brief(cell)} is not text. Check the column.")
    if isinstance(cell, list | tuple | np.ndarray):
        return list_cells(cell)
    text = "" if cell is None or cell != cell else str(cell)
    sources.check_word_lengths(text, lambda _: location)
    return text
