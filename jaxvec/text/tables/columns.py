"""Choose a table's columns: by the user's choice, by the header's names, or as the only one that fits."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from reprlib import repr as brief
from typing import Any, NoReturn, Protocol

from jaxvec.core.errors import InputError
from jaxvec.text.tables.cells import is_numeric, is_prose
from jaxvec.text.tables.delimited import PLAIN_TEXT_HINT
from jaxvec.text.tables.table import Column, Table

TEXT_NAMES = "text", "sentence", "document", "review", "content", "body"
LABEL_NAMES = "label", "labels", "class", "sentiment", "category", "target"
FIND_LABELS = "the column of labels"
"""A value for `Texts.tags` that requests inference of the label column."""

_TEXT_OPTION = (
    f"--text-column (text= in Python). A log needs --item-column, pairs or edges --word-column, "
    f"and baskets --baskets. {PLAIN_TEXT_HINT}"
)
_MIN_ID_DISTINCT_FRACTION = 0.9  # A column with as many distinct values for each row holds ids or texts.


@dataclass(frozen=True)
class Texts:
    """A corpus that is one column of a table. It is accepted wherever a corpus is.

    Attributes:
        source: Files or directories of CSV, TSV, JSON lines or Parquet, or a pandas, Polars or Arrow table.
            It may also be any other corpus, to give that corpus `tags`.
        text: The column of the texts, by name or by number from 1. The default is the only column that
            fits. 0 takes a file's whole lines as plain text, whatever they look like.
        tags: The column of the tags or labels, by name or by number from 1, or else a sequence with a tag
            for each line.
        separator: The separator of a file's cells. The default is the only one that fits every row.
        header: Whether a file's first row names its columns. The default infers that from the first rows.
        baskets: Whether each row of a file is a basket, with an item in each cell.
    """

    source: Any
    text: Column | None = None
    tags: Any = None
    _: KW_ONLY
    separator: str | None = None
    header: bool | None = None
    baskets: bool = False

    def __post_init__(self) -> None:
        check_separator(self.separator)


@dataclass(frozen=True)
class Pairs:
    """Data for skip-gram in which each row says that a word predicts a context.

    The words and the contexts are two vocabularies. A graph's edge list is such a table.

    Attributes:
        source: Files or a table, as for `Sessions`. It may also be a dict of arrays, a tuple of the arrays of
            words, contexts and any weights, a list or an array of such rows, or a SciPy sparse matrix of
            weights.
        word: The column of the words, by name or by number from 1. For a sparse matrix, it is the name of
            each row, and the default is the row's index.
        context: The column of the contexts. For a sparse matrix, it is the name of each column.
        weight: The column of the weights, which must not be negative. A row with weight 2 counts as two rows.
        separator: The separator of a file's cells. The default is the only one that fits every row.
        header: Whether a file's first row names its columns. The default infers that from the first rows.
    """

    source: Any
    word: Any = None
    context: Any = None
    weight: Column | None = None
    _: KW_ONLY
    separator: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        check_separator(self.separator)


class Schema(Protocol):
    """The attributes needed to identify a table's columns."""

    @property
    def name(self) -> str: ...
    @property
    def header(self) -> Sequence[Column]: ...
    @property
    def width(self) -> int: ...
    @property
    def sample(self) -> list[list[Any]]: ...


def merge_options(corpus: Any, text: Column | None = None, tags: Any = None) -> Texts:
    """Return `corpus` as `Texts`. `text` and `tags` override its values unless they are None."""
    texts = corpus if isinstance(corpus, Texts) else Texts(corpus)
    return replace(
        texts, text=texts.text if text is None else text, tags=texts.tags if tags is None else tags
    )


def find_column(table: Schema, column: Column) -> int:
    """Return the index of the column that the user named or numbered."""
    if (index := _find_name(table, column)) is not None:
        return index
    # In a frame whose labels are integers, a number is a label and never a position.
    has_integer_labels = any(isinstance(name, int) for name in table.header)
    if str(column).isdecimal() and 1 <= int(column) <= table.width and not has_integer_labels:
        return int(column) - 1
    raise InputError(f"{table.name} has no column {column!r}. Its columns are {_list_columns(table)}.")


def get_column(table: Schema, index: int) -> Column:
    """Return the name of the column at `index`, or its number from 1 if it has no name."""
    return table.header[index] if table.header and table.header[index] != "" else index + 1


def choose_columns(table: Table, texts: Texts, defaults: Mapping[str, Column], option: str) -> dict[str, int]:
    """Return the index of the `text` column, and that of the `tags` column if `texts` asks for one.

    `defaults` has the columns that were chosen for an earlier table, which take precedence over inference.
    Error messages suggest `option` for selecting the label column.
    """
    if isinstance(defaults.get("text"), int) and not _is_text_candidate(table, defaults["text"]):
        defaults = {}  # Column numbers are meaningless in a table of another layout.
    text_index = _find_default(table, defaults.get("text"))
    if texts.text is not None:
        text_index = find_column(table, texts.text)
    has_tag_column = isinstance(texts.tags, str | int)
    tag_index = (
        _find_tag_column(table, texts.tags, defaults.get("tags"), text_index, option)
        if has_tag_column
        else None
    )
    if text_index is None:
        text_index = _infer_text_column(table, tag_index)
    if texts.text is None and not table.has_optional_labels:
        _check_no_alternative(table, text_index)
    if not has_tag_column:
        return {"text": text_index}
    return {
        "text": text_index,
        "tags": _infer_label_column(table, text_index, option) if tag_index is None else tag_index,
    }


def _find_tag_column(
    table: Table, column: Column, default: Column | None, text_index: int | None, option: str
) -> int | None:
    """Return the index of the column that the user, the `default` or the header names for the labels."""
    if column != FIND_LABELS:
        return find_column(table, column)
    if (index := _find_default(table, default)) is not None:
        return index
    names = _get_lowercase_names(table)
    named_indices = [index for index, name in enumerate(names) if name in LABEL_NAMES and index != text_index]
    is_only_choice = table.width == 2 and (named_indices or not table.header)
    if isinstance(default, str) and default.lower() not in LABEL_NAMES and not is_only_choice:
        raise InputError(
            f"{table.name} lacks the column {default!r}, from which the labels were read before. "
            f"Its columns are {_list_columns(table)}. Name one with {option}."
        )
    return named_indices[0] if len(named_indices) == 1 else None


def raise_ambiguous_column_error(table: Schema, content: str, option: str) -> NoReturn:
    raise InputError(
        f"{table.name}: cannot tell which column has {content}, of {_list_columns(table)}. "
        f"Name it with {option}"
    )


def check_separator(separator: str | None) -> None:
    if separator is not None and not (
        0 < len(separator.encode()) <= 4 and set(separator).isdisjoint('"\r\n')
    ):
        raise InputError(f"separator must have 1 to 4 bytes, with no quote or line break, not {separator!r}")


def _find_name(table: Schema, column: Column | None) -> int | None:
    if column in table.header:
        return table.header.index(column)
    names = _get_lowercase_names(table)
    return (
        names.index(column.lower())
        if isinstance(column, str) and column and column.lower() in names
        else None
    )


def _find_default(table: Table, column: Column | None) -> int | None:
    """A name applies to a table that has it, and a number to a table without names."""
    if table.header:
        return _find_name(table, column)
    return column - 1 if isinstance(column, int) and 0 < column <= table.width else None


def _is_text_candidate(table: Table, column: Column) -> bool:
    index = _find_default(table, column)
    return index is not None and (is_prose(table.sample[index]) or not any(map(is_prose, table.sample)))


def _infer_text_column(table: Table, tag_index: int | None) -> int:
    names = _get_lowercase_names(table)
    other_indices = [index for index in range(table.width) if index != tag_index]
    if table.has_optional_labels:
        return names.index("text")
    non_numeric = [index for index in other_indices if not is_numeric(table.sample[index])]
    named_indices = [index for index in non_numeric if names[index] in TEXT_NAMES]
    prose_indices = [index for index in other_indices if is_prose(table.sample[index])]
    # The real text may be nested in an object, so other prose counts only if its column has a text's name.
    if any(isinstance(cell, dict) for cells in table.sample for cell in cells):
        prose_indices = [index for index in prose_indices if index in named_indices]
    for candidates in (
        [index for index in named_indices if names[index] == "text"],
        [index for index in named_indices if index in prose_indices or not prose_indices],
        prose_indices,
        non_numeric if len(other_indices) == 1 else [],
    ):
        if len(candidates) == 1:
            return candidates[0]
    raise_ambiguous_column_error(table, "the text", _TEXT_OPTION)


def _check_no_alternative(table: Table, index: int) -> None:
    """Reject a table in which the rows that lack column `index`, and few others, have text in another."""
    names = _get_lowercase_names(table)
    for other in range(table.width) if None in table.sample[index] else []:
        if other == index or not (names[other] in TEXT_NAMES or is_prose(table.sample[other])):
            continue
        shared_count, missing_count = table.aggregate(
            [f"count(c{other}) FILTER (c{index} IS {test})" for test in ("NOT NULL", "NULL")]
        )
        if missing_count > 10 * shared_count:
            raise InputError(
                f"{table.name}: {missing_count:,} of {table.row_count:,} rows lack the column "
                f"{get_column(table, index)!r}, and have {get_column(table, other)!r} instead. Give both one "
                "name, or choose one with --text-column (text= in Python)."
            )


def _infer_label_column(table: Table, text_index: int, option: str) -> int:
    """Return the only column that is neither constant nor distinct in nearly every row."""
    other_indices = [index for index in range(table.width) if index != text_index]
    if len(other_indices) == 1:
        return other_indices[0]
    distinct_counts = (
        table.aggregate([f"count(DISTINCT hash(c{index}))" for index in other_indices])
        if other_indices
        else []
    )
    candidates = {
        index: distinct_count
        for index, distinct_count in zip(other_indices, distinct_counts, strict=True)
        if 1 < distinct_count < _MIN_ID_DISTINCT_FRACTION * table.row_count
    }
    match list(candidates.items()):
        case [(index, distinct_count)] if 2 * distinct_count <= table.row_count + 1:
            return index
    raise_ambiguous_column_error(table, "the labels", f"{option}.")


def _list_columns(table: Schema) -> str:
    """List the columns for a message: by name, or else by number and first cell."""
    if table.header:
        return ", ".join(map(repr, table.header))
    return ", ".join(f"{n} ({brief(cells[0]) if cells else ''})" for n, cells in enumerate(table.sample, 1))


def _get_lowercase_names(table: Schema) -> list[str]:
    return [str(name).lower() for name in table.header] or [""] * table.width
