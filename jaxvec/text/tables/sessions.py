"""Convert a log, whose rows may be in any order, to one line of items for each session."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from jaxvec.core.errors import InputError, warn
from jaxvec.core.limits import count_usable_cores
from jaxvec.core.progress import Report, ignore_report
from jaxvec.text.runs import ArrowWords, Run, iterate_token_lists
from jaxvec.text.spelling import ID_PATTERN, IDS
from jaxvec.text.tables.cells import INTEGRAL_FLOAT, MISSING_MARKERS
from jaxvec.text.tables.columns import check_separator, find_column, get_column
from jaxvec.text.tables.table import Column, Database, Table, quote_sql, translate_errors
from jaxvec.text.tables.table_formats import open_tables
from jaxvec.text.tables.times import DateOrder, TimeOrder, build_time_order, parse_duration, parse_time
from jaxvec.text.tokens import RUN_TOKENS

_MAX_SORT_THREADS = 4  # Each needs its own buffers within DuckDB's memory limit.
_MARKERS = f"({', '.join(map(quote_sql, ['', *MISSING_MARKERS]))})"


class _Quantile(NamedTuple):
    """The time before which this fraction of a log's events lie."""

    fraction: float


class _Bounds(tuple):
    """Several values of `since` or `until`, all of which apply."""


@dataclass(frozen=True)
class Sessions:
    """A corpus that is a log, with a row for each event. Each session's items make one line.

    Iterating gives each session's list of items, in order of the sessions' names. The items are strings,
    unless all are integers.

    Attributes:
        source: Files or directories of CSV, TSV, JSON lines or Parquet, or a pandas, Polars or Arrow table.
        item: The column of the items. Each column is given by name, or by number from 1.
        session: The column that identifies an event's session, user or basket, or a list of such columns.
        time: The column that orders a session's events. Without it, and in a tie, rows keep their order.
        gap: A longer interval between two events starts a new session. For dates, it is a number of seconds,
            a `timedelta`, or a string such as `30m`, `2h` or `1d`. For plain numbers, it is in their unit.
        since: Keep only the events from this time on. It is a date, an ISO string, or a plain number.
        until: Keep only the events before this time.
        separator: The separator of a file's cells. The default is the only one that fits every row.
        header: Whether a file's first row names its columns. The default infers that from the first rows.
        date_order: The order of the year, month and day: `ymd`, `dmy` or `mdy`. The default is the only one
            that fits every date.
    """

    source: Any
    item: Column
    session: Column | Sequence[Column]
    time: Column | None = None
    _: KW_ONLY
    gap: Any = None
    since: Any = None
    until: Any = None
    separator: str | None = None
    header: bool | None = None
    date_order: DateOrder | None = None

    def __post_init__(self) -> None:
        check_separator(self.separator)
        if self.date_order not in (None, *get_args(DateOrder)):
            raise InputError(f"date_order must be ymd, dmy or mdy, not {self.date_order!r}")
        if not _list_key_columns(self):
            raise InputError("session must name at least one column")
        for name in "gap", "since", "until":
            if self.time is None and getattr(self, name) is not None:
                raise InputError(f"{name} needs the column of the times, as time= or --time-column")

    def __iter__(self) -> Iterator[list[Any]]:
        return (items for _, items in self.iterate_named())

    def iterate_named(self, encoding: str = "utf-8") -> Iterator[tuple[str, list[Any]]]:
        """Iterate over the sessions with their names.

        Args:
            encoding: The encoding of the log's files.

        Yields:
            A session's name and its items. The name is its key, whose columns are joined by `|`. With a
            `gap`, `#` and the session's number within that key follow.
        """
        names: deque[str] = deque()
        runs, tokenizer = read_sessions(self, encoding, ignore_report, names.extend)
        for items in iterate_token_lists(runs):
            yield names.popleft(), list(map(int, items)) if tokenizer == IDS else items

    def split(self, time: Any = None, *, test_fraction: float | None = None) -> tuple[Sessions, Sessions]:
        """Split the log by time, for training and for testing. A session that spans the time is cut in two.

        Args:
            time: The time from which events are for testing, in any form that `since` takes.
            test_fraction: In place of `time`, the approximate fraction of the events that are for testing.

        Returns:
            The log before that time, and the log from then on.
        """
        if (time is None) == (test_fraction is None):
            raise InputError("split takes either a time or a test_fraction")
        if test_fraction is not None:
            if not 0 < test_fraction < 1 or (self.since, self.until) != (None, None):
                raise InputError(
                    f"test_fraction must be between 0 and 1, not {test_fraction}, and needs a log "
                    "without since and until"
                )
            time = _Quantile(1 - test_fraction)
        return (
            replace(self, until=_Bounds([*_list_bounds(self.until), time])),
            replace(self, since=_Bounds([*_list_bounds(self.since), time])),
        )


def read_sessions(
    log: Sessions, encoding: str, report: Report, record_names: Callable[[list[str]], None] | None = None
) -> tuple[Iterator[Run], str]:
    """Return the sessions in order of their keys, and the tokenizer for the items.

    `record_names` receives each session's name before its run is yielded.
    """

    def iterate_runs() -> Iterator[Run]:
        with database:
            yield from _iterate_runs(ordered, record_names)

    with ExitStack() as stack:
        database = stack.enter_context(Database())
        columns = [log.item, *_list_key_columns(log), *([] if log.time is None else [log.time])]
        ordered, tokenizer = _sort_events(
            database, open_tables(database, log, columns, encoding, report), log, report
        )
        stack.pop_all()
    return iterate_runs(), tokenizer


def _list_bounds(bound: Any) -> list[Any]:
    if isinstance(bound, _Bounds):
        return list(bound)
    return [] if bound is None else [bound]


def _list_key_columns(log: Sessions) -> list[Column]:
    return (
        [log.session]
        if isinstance(log.session, str) or not isinstance(log.session, Sequence)
        else list(log.session)
    )


def _sort_events(
    database: Database, tables: Iterable[Table], log: Sessions, report: Report
) -> tuple[Any, str]:
    """Return a relation of each event's item and session name, and the tokenizer for the items."""
    connection = database.connection
    connection.execute("CREATE TABLE events (item VARCHAR, session VARCHAR, time VARCHAR, position BIGINT)")
    row_count = 0
    descriptions = set()
    has_timestamps = False
    for table in tables:
        description = _insert_events(table, log, row_count)
        if description not in descriptions:
            report(f"Read {table.name} as a log: {description}.")
        descriptions.add(description)
        row_count += table.row_count
        has_timestamps |= log.time is not None and _is_timestamp(table, find_column(table, log.time))
    with translate_errors("the log"):
        event_count, are_ids = connection.execute(
            f"SELECT count(*), bool_and(regexp_full_match(item, {quote_sql(ID_PATTERN)})) FROM events"
        ).fetchall()[0]
        order = TimeOrder()
        if log.time is not None:
            order = build_time_order(connection, log.time, log.date_order, report, has_timestamps)
    if event_count < row_count:
        warn(
            f"skipped {row_count - event_count:,} of the log's {row_count:,} rows, which have no value in "
            f"the column {' or '.join(map(repr, [*_list_key_columns(log), log.item]))}."
        )
    connection.execute(f"SET threads = {min(count_usable_cores(), _MAX_SORT_THREADS)}")
    return connection.sql(_build_session_query(log, order)), IDS if are_ids else "whitespace"


def _build_session_query(log: Sessions, order: TimeOrder) -> str:
    conditions = ["true"]
    for name, operator in ("since", ">="), ("until", "<"):
        for bound in _list_bounds(getattr(log, name)):
            if isinstance(bound, _Quantile):
                value = f"(SELECT quantile_disc({order.value}, {bound.fraction}) FROM {order.source})"
            else:
                value = f"'{parse_time(bound, name, order.has_dates)}'::DOUBLE"
            conditions.append(f"{order.value} {operator} {value}")
    events = f"FROM {order.source} WHERE {' AND '.join(conditions)}"
    keys = f"{order.sort_keys}, position"
    if log.gap is None:
        return f"SELECT item, session {events} ORDER BY session, {keys}"
    gap = parse_duration(log.gap, "gap", order.has_dates)
    window = f"OVER (PARTITION BY session ORDER BY {keys})"
    marked = f"SELECT *, {order.value} - lag({order.value}) {window} > {gap} AS is_start {events}"
    name = f"session || '#' || (1 + count(*) FILTER (is_start) {window})"
    return f"SELECT item, {name} AS name FROM ({marked}) ORDER BY session, {keys}"


def _insert_events(table: Table, log: Sessions, first_position: int) -> str:
    """Append the rows that have an item and a session to `events`. Return a description of the columns."""
    columns = {"item": [log.item], "session": _list_key_columns(log)} | (
        {} if log.time is None else {"time": [log.time]}
    )
    indices = {role: [find_column(table, column) for column in names] for role, names in columns.items()}
    cells = {
        role: _join_cells([build_cell_expression(table, index, role) for index in indices[role]])
        for role in indices
    }
    with translate_errors(table.name):
        events = table.relation.project(
            f"{cells['item']} AS item, {cells['session']} AS session, {cells.get('time', 'NULL')} AS time, "
            "row_number() OVER () - 1 AS row_index"
        ).filter("item IS NOT NULL AND session IS NOT NULL")
        if log.time is not None:
            for (row_index,) in events.filter("time IS NULL").project("row_index").limit(1).fetchall():
                raise InputError(
                    f"{table.locate_row(row_index)}: the column {log.time!r} has no time, so the event's "
                    "position is unknown. Fill it in, or remove the row."
                )
        events.project(f"item, session, time, {first_position} + row_index").insert_into("events")
    column_descriptions = (
        f"{role}s in column {' and '.join(repr(get_column(table, index)) for index in indices[role])}"
        for role in indices
    )
    return ", ".join([table.format, *column_descriptions])


def _join_cells(cells: list[str]) -> str:
    """Return SQL for one key. Bars within the cells are escaped, so that different keys stay different."""
    if len(cells) == 1:
        return cells[0]
    return " || '|' || ".join(rf"regexp_replace({cell}, '[|\\]', '\\\0', 'g')" for cell in cells)


def _is_timestamp(table: Table, index: int) -> bool:
    return table.relation.types[index].id.startswith(("timestamp", "interval"))


def build_cell_expression(table: Table, index: int, role: str) -> str:
    """Return SQL for the text of a column's cell, which is NULL if the value is missing."""
    type_id = table.relation.types[index].id
    cell = f"c{index}::VARCHAR"
    if type_id in ("list", "array", "struct", "map"):
        raise InputError(
            f"{table.name}: the column {get_column(table, index)!r} holds a {type_id} in each row, but an "
            f"event has one {role}. Give a row for each event."
        )
    if role == "time":
        cell = f"epoch_ns(c{index})::VARCHAR" if _is_timestamp(table, index) else cell
        return f"if({cell} IN {_MARKERS}, NULL, {cell})"
    has_value = f"FILTER ({cell} NOT IN {_MARKERS})"
    pattern = quote_sql(INTEGRAL_FLOAT)
    are_numbers, are_integral_floats = table.aggregate(
        [
            f"bool_and(try_cast({cell} AS DOUBLE) IS NOT NULL) {has_value}",
            f"bool_and(regexp_matches({cell}, {pattern})) {has_value}",
        ]
    )
    # Among items that are names, `NA` or `None` may be a valid item.
    markers = _MARKERS if role == "session" or are_numbers else "('')"
    if are_integral_floats or type_id in ("float", "double"):
        return rf"if({cell} IN {markers}, NULL, regexp_replace({cell}, {pattern}, '\1'))"
    return f"if({cell} IN {markers}, NULL, nfc_normalize(trim({cell}, '\t\n')))"


def _iterate_runs(ordered: Any, record_names: Callable[[list[str]], None] | None) -> Iterator[Run]:
    """Convert a relation of items and sessions to runs. A session may continue in the next run."""
    last_session = None
    with translate_errors("the log"):
        for items, sessions in (batch.columns for batch in ordered.to_arrow_reader(RUN_TOKENS)):
            encoded = items.cast(pa.large_string()).dictionary_encode()
            names = sessions.dictionary_encode()
            continues = last_session == sessions[0].as_py()
            if record_names:
                record_names(names.dictionary.to_pylist()[1 if continues else 0 :])
            first_id = 0 if continues or last_session is None else -1
            line_ends = np.flatnonzero(np.diff(np.from_dlpack(names.indices), prepend=first_id))
            yield Run.from_line_ends(
                ArrowWords(encoded.dictionary), np.from_dlpack(encoded.indices), line_ends
            )
            last_session = sessions[-1].as_py()
    if last_session is not None:
        yield Run.from_line_ends([], np.zeros(0, np.int32), [0])
