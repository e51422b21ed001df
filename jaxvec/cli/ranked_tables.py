"""Write the ranked results of many queries as a table, with a row for each query and rank."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxvec.core.errors import InputError
from jaxvec.core.files import OutputFormat, StrPath, check_output, get_format_suffix
from jaxvec.vectors.formats.tabular import read_column_names, write_table

_SUFFIXES = ".parquet", ".csv", ".tsv"


def check_ranked_output(
    output: Path, description: str, columns: list[str], inputs: Iterable[StrPath]
) -> None:
    if (suffix := get_format_suffix(output)) not in _SUFFIXES:
        raise InputError(f"cannot infer the format of {output}. Use the suffix .parquet, .csv or .tsv.")
    output_format = OutputFormat(
        description, _SUFFIXES, lambda path: read_column_names(path) == columns, suffix != ".parquet"
    )
    check_output(output, output_format, inputs)


def write_ranked_table(
    output: Path,
    columns: list[str],
    queries: list[str],
    words: list[str],
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write each query's name, the rank from 1, the word and the score. A row of -1 is omitted."""
    query_indices, ranks = np.nonzero(rows >= 0)
    query_names, word_names = (pa.array(names, pa.large_string()) for names in (queries, words))
    arrays = [query_names.take(query_indices), ranks + 1, word_names.take(rows[rows >= 0]), scores[rows >= 0]]
    write_table(output, pa.table(arrays, columns), get_format_suffix(output).removeprefix("."))
