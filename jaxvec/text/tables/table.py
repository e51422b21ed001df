"""A table as a DuckDB query, whose columns are read in bounded memory."""

import errno
import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from jaxvec.core.errors import InputError

type Column = str | int
"""A name from the header, or a number from 1."""

SAMPLE_ROW_COUNT = 1000
_BATCH_ROW_COUNT = 1 << 11
_MEMORY_LIMIT = "1GB"  # Above this limit, DuckDB sorts on disk.


class Database(ExitStack):
    """A DuckDB connection and a temporary directory. Plain text needs neither, so both are lazy."""

    def __init__(self) -> None:
        super().__init__()
        self._identifiers = count()

    def create_name(self) -> str:
        return f"table{next(self._identifiers)}"

    @cached_property
    def directory(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    @cached_property
    def connection(self) -> Any:
        import duckdb  # Slow to import.

        config: dict[str, Any] = {
            "threads": 1,  # With more, some queries return a large file's rows out of order.
            "memory_limit": _MEMORY_LIMIT,
            "temp_directory": str(self.directory / "spill"),
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,
            "python_enable_replacements": False,
        }
        connection = self.enter_context(duckdb.connect(config=config))
        return connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")


@dataclass(frozen=True, eq=False)
class Table:
    """An open table of any format.

    Attributes:
        name: The table's name in messages.
        header: The column names, or an empty list if there is no header. Those of a frame may be integers.
        relation: A DuckDB relation with the columns `c0`, `c1` and so on.
        row_count: The number of rows.
        format: A description of the format and of each choice that was made to parse it.
        first_line: The line number of the first row, or None unless each row is exactly one line.
        is_inferred: Whether no header, suffix or option indicates that the file is a table.
        has_optional_labels: Whether the format ignores a row without labels, as fastText's does.
    """

    name: str
    header: list[Column]
    relation: Any
    row_count: int
    format: str
    first_line: int | None = None
    is_inferred: bool = False
    has_optional_labels: bool = False

    @property
    def width(self) -> int:
        return len(self.relation.columns)

    @cached_property
    def sample(self) -> list[list[Any]]:
        """For each column, the cells of evenly spaced rows from the whole table. Long texts are truncated."""
        projections = {"varchar": "left({}, 300)", "list": "{}[:20]", "blob": "NULL"}
        columns = ", ".join(
            projections.get(column_type.id, "{}::VARCHAR" if "time" in column_type.id else "{}").format(name)
            for name, column_type in zip(self.relation.columns, self.relation.types, strict=True)
        )
        stride = self.row_count // SAMPLE_ROW_COUNT + 1
        numbered = self.relation.project("*, row_number() OVER () - 1 AS row_index")
        with translate_errors(self.name):
            rows = numbered.filter(f"row_index % {stride} = 0").project(columns).to_arrow_table()
        return [column.to_pylist() for column in rows.columns]

    def aggregate(self, expressions: list[str]) -> list[Any]:
        """Evaluate SQL aggregates over all the rows."""
        with translate_errors(self.name):
            return list(self.relation.aggregate(", ".join(expressions)).fetchall()[0])

    def read_batches(self, indices: list[int]) -> Iterator[tuple[int, list[list[Any]]]]:
        """Yield the index of each batch's first row, and the batch's cells in each column of `indices`."""
        first_row = 0
        with translate_errors(self.name):
            projected = self.relation.project(", ".join(f"c{index}" for index in indices))
            for batch in projected.to_arrow_reader(_BATCH_ROW_COUNT):
                if first_row >= self.row_count:
                    break
                batch = batch.slice(0, self.row_count - first_row)
                yield first_row, [column.to_pylist() for column in batch.columns]
                first_row += len(batch)

    def locate_row(self, row_index: int) -> str:
        """Name a row for a message, by its line number if that is known."""
        if self.first_line is None:
            return f"{self.name}, row {row_index + 1}"
        return f"{self.name}, line {self.first_line + row_index}"


def quote_sql(text: str) -> str:
    """Return `text` as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def quote_path(path: Path) -> str:
    """Return an SQL literal that names only `path`. DuckDB would expand wildcards and a leading `~`."""
    return quote_sql(glob.escape(str(path.absolute())))


@contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Convert DuckDB's errors while it reads the table `name` into the errors that jaxvec documents."""
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(f"reading {name} needs over {_MEMORY_LIMIT}. Remove its largest cells.") from error
    except duckdb.Error as error:
        cause = re.sub(r"^[\w ]+ Error: ", "", str(error).partition("\n")[0]).rstrip(". ")
        if "No space left" in cause:
            raise OSError(errno.ENOSPC, "No space left on device") from error
        raise InputError(
            f"cannot read {name}: {cause}. Check that it is not truncated or corrupt."
        ) from error
