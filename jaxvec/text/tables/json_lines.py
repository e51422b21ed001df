"""JSON lines as a table, with a column for each key.

DuckDB's own detection of types is not used: it ignores the case of keys, and rewrites strings that resemble
dates or UUIDs.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType
from typing import Any

from jaxvec.core.errors import InputError
from jaxvec.text.tables.delimited import MAX_ROW_BYTES
from jaxvec.text.tables.table import Database, Table, quote_path, quote_sql, translate_errors

type ValueTypes = dict[str, set[Any]]
"""For each key, the types of its values. A list contributes `list`, and `list[T]` for each item's type."""

# JSON that was truncated at a byte limit may contain half of a surrogate pair, which DuckDB rejects.
_LONE_SURROGATE = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")
_SQL_TYPES = {frozenset([int]): "BIGINT", frozenset([bool]): "BOOLEAN"} | {
    frozenset(types): "DOUBLE" for types in ([float], [int, float])
}


def is_json_lines(name: str, lines: list[str]) -> bool:
    """Whether a file with this `name` and these first non-blank `lines` is JSON lines."""
    objects = [line for line in lines[:20] if re.match(r'\s*\{\s*"', line)]
    if objects and re.search(r"(?i)\.(jsonl|ndjson)\b", name):
        return True
    return objects[:1] == lines[:1] != [] and (len(lines) == 1 or lines[0].rstrip().endswith("}"))


def inspect_lines(name: str, lines: Iterable[str], value_types: ValueTypes) -> Iterator[str]:
    """Yield `lines` as DuckDB can parse them, and add the types of their values to `value_types`."""
    for line_number, line in enumerate(lines, 1):
        try:
            items = () if line.isspace() else json.loads(line).items()
        except ValueError, AttributeError:
            raise InputError(
                f"{name}, line {line_number}: expected one whole JSON object. Fix or remove it."
            ) from None
        for key, value in items:
            types = value_types.setdefault(key, set())
            types.add(_get_type(value))
            if type(value) is list:
                types.update(list[value_type] for value_type in set(map(_get_type, value)))  # type: ignore[valid-type]
        yield _LONE_SURROGATE.sub(r"\1", line) if "\\ud" in line or "\\uD" in line else line


def open_json_lines(
    database: Database, name: str, path: Path, line_count: int, value_types: ValueTypes
) -> Table:
    cells = (f"{_build_cell_expression(*item)} AS c{index}" for index, item in enumerate(value_types.items()))
    with translate_errors(name):
        objects = database.connection.sql(
            f"FROM read_ndjson_objects({quote_path(path)}, hive_partitioning=false, "
            f"maximum_object_size={MAX_ROW_BYTES})"
        )
        row_count = objects.aggregate("count(*)").fetchall()[0][0]
    if row_count == 1 and any({dict, list} & types for types in value_types.values()):
        raise InputError(f"{name} is one JSON document. Save it as JSON lines, with an object for each text.")
    first_line = 1 if row_count == line_count else None
    return Table(
        name, list(value_types), objects.project(", ".join(cells)), row_count, "JSON lines", first_line
    )


def _get_type(value: Any) -> type:
    """An integer that exceeds 64 bits is read as text."""
    return str if type(value) is int and value.bit_length() > 63 else type(value)


def _build_cell_expression(key: str, types: set[Any]) -> str:
    pointer = quote_sql("/" + key.replace("~", "~0").replace("/", "~1"))
    text, value = f"(json ->> {pointer})", f"(json -> {pointer})"
    if {dict, list[dict], list[list]} & types:
        return f"if({text} IS NULL, NULL, {{'json': left({text}, 99)}})"
    item_types = frozenset(
        value_type.__args__[0] for value_type in types if hasattr(value_type, "__args__")
    ) - {NoneType}
    scalar_types = frozenset(value_type for value_type in types if isinstance(value_type, type)) - {
        list,
        NoneType,
    }
    scalar = f"{text}::{_SQL_TYPES.get(scalar_types, 'VARCHAR')}"
    items = f"{value}::{_SQL_TYPES.get(item_types, 'VARCHAR')}[]"
    if list not in types:
        return scalar
    if not scalar_types:
        return items
    union = "UNION(scalar VARCHAR, items VARCHAR[])"
    return f"if(json_type({value}) = 'ARRAY', {value}::VARCHAR[]::{union}, {text}::{union})"
