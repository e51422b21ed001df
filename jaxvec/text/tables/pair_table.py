"""Read `Pairs` into arrays of ids and weights, with a vocabulary for the words and one for the contexts."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxvec.core.errors import InputError, warn
from jaxvec.core.progress import Report
from jaxvec.text.tables.columns import Pairs, find_column, get_column, raise_ambiguous_column_error
from jaxvec.text.tables.sessions import build_cell_expression
from jaxvec.text.tables.table import Database, Table, translate_errors
from jaxvec.text.tables.table_formats import is_frame, open_tables
from jaxvec.text.tokens import RUN_TOKENS

_ROLES = "word", "context", "weight"


class Side(NamedTuple):
    """The words or the contexts of some pairs."""

    names: list[str]
    ids: np.ndarray  # Each pair's index in `names`.


class PairTable(NamedTuple):
    words: Side
    contexts: Side
    weights: np.ndarray  # Each pair's weight, which is positive.


def read_pairs(pairs: Pairs, encoding: str, report: Report) -> PairTable:
    """Read the pairs in their order. Rows of weight zero are dropped."""
    pairs = _convert_to_frame(pairs)
    columns = [column for role in _ROLES if (column := getattr(pairs, role)) is not None]
    row_count = 0
    batches: list[tuple] = []
    with Database() as database:
        for table in open_tables(database, pairs, columns or [1, 2], encoding, report):
            row_count += table.row_count
            batches += _read_batches(table, pairs, report)
    weights = np.concatenate([np.zeros(0), *(batch[2] for batch in batches)])
    if len(weights) < row_count:
        warn(f"skipped {row_count - len(weights):,} of {row_count:,} rows, which have no word or no context.")
    if not weights.any():
        raise InputError(f"none of the {row_count:,} rows has a word, a context and a positive weight")
    sides = []
    for index in range(2):
        encoded = pa.chunked_array([batch[index] for batch in batches]).combine_chunks()
        sides.append(Side(encoded.dictionary.to_pylist(), encoded.indices.to_numpy()[weights > 0]))
    return PairTable(sides[0], sides[1], weights[weights > 0])


def _read_batches(table: Table, pairs: Pairs, report: Report) -> Iterator[tuple[Any, Any, np.ndarray]]:
    """Yield the dictionary-encoded words and contexts of the complete rows, and their weights."""
    if pairs.word is None and pairs.context is None and table.width == 2:
        pairs = replace(pairs, word=get_column(table, 0), context=get_column(table, 1))
    if pairs.word is None or pairs.context is None:
        options = "--word-column and --context-column (word= and context= in Python)."
        raise_ambiguous_column_error(table, "the words and which the contexts", options)
    indices = {
        role: find_column(table, column) for role in _ROLES if (column := getattr(pairs, role)) is not None
    }
    columns = ", ".join(f"{role}s in column {get_column(table, index)!r}" for role, index in indices.items())
    report(f"Read {table.name} as pairs: {table.format}, {columns}.")
    word, context = (build_cell_expression(table, indices[role], role) for role in _ROLES[:2])
    weight = f"try_cast(c{indices['weight']} AS DOUBLE)" if "weight" in indices else "1::DOUBLE"
    with translate_errors(table.name):
        rows = table.relation.project(
            f"{word} AS word, {context} AS context, {weight} AS weight, row_number() OVER () - 1 AS row_index"
        ).filter("word IS NOT NULL AND context IS NOT NULL")
        for batch in rows.to_arrow_reader(RUN_TOKENS):
            weights = batch["weight"].to_numpy(zero_copy_only=False)
            for index in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
                raise InputError(
                    f"{table.locate_row(batch['row_index'][index].as_py())}: the weight in column "
                    f"{pairs.weight!r} must be a finite number of at least 0, with a decimal point"
                )
            yield batch["word"].dictionary_encode(), batch["context"].dictionary_encode(), weights


def _convert_to_frame(pairs: Pairs) -> Pairs:
    """Return `pairs` with a frame in place of a matrix, arrays or rows."""
    source = pairs.source
    is_paths = isinstance(source, list | tuple) and all(
        isinstance(item, str | os.PathLike) for item in source
    )
    if is_paths or isinstance(source, str | os.PathLike) or is_frame(source):
        return pairs
    try:
        if isinstance(source, Mapping):
            return replace(pairs, source=pa.table(dict(source)))
        if isinstance(source, list) and isinstance(source[0], Mapping):
            return replace(pairs, source=pa.Table.from_pylist(source))
        if hasattr(source, "tocoo"):
            return Pairs(pa.table(_list_matrix_columns(pairs), _ROLES), *_ROLES)
        if isinstance(source, np.ndarray):
            arrays = list(source.T)
        else:
            arrays = list(source if isinstance(source, tuple) else zip(*source, strict=True))
        if len(arrays) not in (2, 3):
            raise ValueError(f"there are {len(arrays)} columns")
        roles = _ROLES[: len(arrays)]
        table = pa.table(
            [np.asarray(array) if hasattr(array, "__array__") else array for array in arrays], roles
        )
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"cannot read the pairs: {error}. Give a table, a sparse matrix, a list of (word, context) or "
            "(word, context, weight) rows, or a tuple of such columns."
        ) from None
    return Pairs(table, *roles) if pairs.word is None else replace(pairs, source=table)


def _list_matrix_columns(pairs: Pairs) -> list[Any]:
    """Return the word, the context and the weight of each entry of a sparse matrix."""
    matrix = pairs.source.tocoo()
    columns = []
    for role, indices, size in zip(_ROLES, (matrix.row, matrix.col), matrix.shape, strict=False):
        names = getattr(pairs, role)
        if names is not None and (isinstance(names, str) or len(names) != size):
            raise ValueError(f"{role} must have {size:,} names for a matrix of shape {matrix.shape}")
        columns.append(indices if names is None else pa.array(names).take(indices))
    return [*columns, matrix.data.astype(np.float64)]
