"""Tables of words as Parquet, CSV or TSV: word vectors, and the output of `jaxvec neighbors`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from xopen import xopen

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath, get_format_suffix, write_atomically

VECTOR_COLUMNS = ["word", "vector"]
# A spreadsheet evaluates such a cell, even in quotes, unless it starts with an apostrophe. A word that has
# apostrophes before its formula gets one more, so that reading can remove exactly one.
_FORMULA = r"(?s)'*[-+=@\t\r]."
_NUMBER = r"^[-+]?\d+(\.\d+)?$"


def write_table(path: StrPath, table: pa.Table, to: str) -> None:
    """Write `table` as `parquet`, `csv` or `tsv`. In the last two, every word is quoted."""
    with write_atomically(path) as temporary_path:
        if to == "parquet":
            pyarrow.parquet.write_table(table, temporary_path)
            return
        columns = [
            _escape_formulas(column) if column.type == pa.large_string() else column
            for column in table.columns
        ]
        options = pyarrow.csv.WriteOptions(delimiter="\t" if to == "tsv" else ",")
        with xopen(temporary_path, "wb", threads=0) as file:
            pyarrow.csv.write_csv(pa.table(columns, table.column_names), file, options)


def read_column_names(path: Path) -> list[str]:
    """Return the header of a table that `write_table` wrote, or an empty list for most other files."""
    with suppress(pa.ArrowException, OSError, EOFError, UnicodeError):
        if get_format_suffix(path) == ".parquet":
            return pyarrow.parquet.read_schema(path).names
        with xopen(path, "rb", threads=0) as file:
            return [name[1:-1] for name in re.split("[,\t]", file.readline(1 << 20).decode().rstrip())]
    return []


def write_vectors(path: StrPath, words: list[str], matrix: np.ndarray, to: str) -> None:
    """Write a row for each word. Parquet has one column of lists, and CSV a column for each dimension."""
    if to == "parquet":
        values = {"vector": pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])}
    else:
        values = {f"d{index}": column for index, column in enumerate(matrix.T)}
    write_table(path, pa.table({"word": pa.array(words, pa.large_string())} | values), to)


def read_vectors(file: IO[bytes], head: bytes, name: str) -> tuple[list[str], np.ndarray]:
    """Read the output of `write_vectors` from the seekable `file`, which starts with `head`."""
    file.seek(0)
    try:
        if head.startswith(b"PAR1"):
            parquet = pyarrow.parquet.ParquetFile(file)
            if parquet.schema_arrow.names != VECTOR_COLUMNS:
                raise InputError(
                    f"{name} is a Parquet table without the columns word and vector. Read it with pandas, "
                    "and give jaxvec.WordVectors(words, matrix)."
                )
            words, vectors = (column.combine_chunks() for column in parquet.read().columns)
            dim = pc.max(pc.list_value_length(vectors)).as_py() or 0
            matrix = vectors.flatten().to_numpy(zero_copy_only=False).reshape(len(words), dim)
        else:
            words, *columns = pyarrow.csv.read_csv(
                file,
                parse_options=pyarrow.csv.ParseOptions(
                    delimiter="," if b"," in head[: head.index(b"d0")] else "\t", newlines_in_values=True
                ),
                convert_options=pyarrow.csv.ConvertOptions(column_types={"word": pa.string()}),
            ).columns
            words = pc.replace_substring_regex(words, f"^'({_FORMULA})", r"\1")
            matrix = np.column_stack([column.cast(pa.float32()).to_numpy() for column in columns])
        if not np.isfinite(matrix).all():
            raise ValueError("a value is missing, NaN or infinite")
    except InputError:
        raise
    except (pa.ArrowException, OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read the vectors of {name}: {error}. Copy or export it again.") from None
    return words.to_pylist(), matrix


def _escape_formulas(words: pa.ChunkedArray) -> pa.ChunkedArray:
    escaped = pc.replace_substring_regex(words, f"^({_FORMULA})", r"'\1")
    return pc.if_else(pc.match_substring_regex(words, _NUMBER), words, escaped)
