"""Infer the unique format that parses all of a log's timestamps, and parse the options for times."""

import re
from datetime import UTC, datetime
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple, get_args

from jaxvec.core.errors import InputError
from jaxvec.core.progress import Report
from jaxvec.text.tables.cells import is_number, parse_number

DateOrder = Literal["ymd", "dmy", "mdy"]

# A date has three fields, and perhaps the name of a weekday before it and a time of day after it.
_DATE = r"^(?:[A-Za-z]{3,9},? )??(\d+|[A-Za-z]{3,9})[-./ ]+(\d+|[A-Za-z]{3,9})[-./, ]+(\d+)\.?[T, ]*(.*)$"
_FIELD_FORMATS = {"y": ("%y", "%Y"), "m": ("%m", "%b", "%B"), "d": ("%d",)}
_CLOCK_FORMATS = [
    clock + zone
    for zone in ("", " %z", "%z")
    for clock in ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H:%M:%S.%f")
]
# These are the formats of Twitter, C's `ctime`, web servers' logs and ISO 8601's basic form.
_OTHER_FORMATS = ["%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y", "%d/%b/%Y:%H:%M:%S %z", "%Y%m%dT%H%M%S"]
_TIME = r"regexp_replace(regexp_replace(time, ' ?(UTC|GMT|Z)$', '+00'), '(:\d\d)[.,](\d{1,6})\d*', '\1.\2')"
_NUMBER = "if(isfinite(try_cast(time AS DOUBLE)), try_cast(time AS DOUBLE), NULL)"
# DuckDB's cast would parse `12/30/99` as the year 12.
_ISO = r"if(regexp_matches(time, '^\d{4}-'), epoch_us(try_cast(time AS TIMESTAMPTZ)), NULL)"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_NANOSECONDS = r"rtrim(regexp_extract(time, ':\d\d\.\d{6}(\d+)', 1), '0')"


class TimeOrder(NamedTuple):
    """SQL expressions for the times of the table `events`."""

    source: str = "events"  # A source with the table's rows.
    sort_keys: str = "NULL::INTEGER"
    value: str = "NULL"  # The time as a number, which is in seconds if `has_dates`.
    has_dates: bool = False


def build_time_order(
    connection: Any, column: Any, date_order: DateOrder | None, report: Report, are_nanoseconds: bool
) -> TimeOrder:
    """Find the format of the times. With `are_nanoseconds`, numbers come from a column of timestamps."""
    if _find_failure(connection, "events", _NUMBER) is None:
        # A double cannot represent all nanosecond timestamps exactly.
        value = "(time::BIGINT // 1000 / 1e6)" if are_nanoseconds else "time::DOUBLE"
        return TimeOrder("events", "time::DOUBLE, try_cast(time AS BIGINT)", value, are_nanoseconds)
    connection.execute("CREATE TABLE times AS SELECT DISTINCT time FROM events")  # Parsing is slow.
    key = _choose_key(connection, column, date_order, report)
    connection.execute(f"CREATE TABLE keys AS SELECT time, {key} AS key, {_NANOSECONDS} AS rest FROM times")
    return TimeOrder("events JOIN keys USING (time)", "key, rest", "(key / 1e6)", True)


def parse_time(value: Any, name: str, has_dates: bool) -> float:
    """Convert the option `name` to the unit of `TimeOrder.value`. A date without an offset is in UTC."""
    if not has_dates:
        return _parse_plain_number(value, name)
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(
            f"{name} must be a date such as 2027-01-31 or 2027-01-31 18:30, not {value!r}"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_duration(value: Any, name: str, has_dates: bool) -> float:
    """Convert a number, a `timedelta` or a string such as `30m` to the unit of `TimeOrder.value`."""
    if has_dates and hasattr(value, "total_seconds"):
        value = value.total_seconds()
    if has_dates and (match := re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h|d)", str(value))):
        value = float(match[1]) * _UNIT_SECONDS[match[2][0]]
    duration = parse_number(value) if has_dates else _parse_plain_number(value, name)
    if not duration >= 0:
        raise InputError(f"{name} must be a duration such as 1800, 30m, 2h or 1d, not {value!r}")
    return duration


def _parse_plain_number(value: Any, name: str) -> float:
    if not is_number(value):
        raise InputError(
            f"the log's times are plain numbers, so {name} must be a number in their unit, not {value!r}"
        )
    return parse_number(value)


def _find_failure(connection: Any, table_name: str, key: str) -> str | None:
    """Return a time for which the SQL expression `key` is NULL, if there is one."""
    rows = connection.execute(f"SELECT time FROM {table_name} WHERE {key} IS NULL LIMIT 1").fetchall()
    return rows[0][0] if rows else None


def _choose_key(connection: Any, column: Any, date_order: DateOrder | None, report: Report) -> str:
    """Return the only SQL expression that converts every time to microseconds."""
    find_failure = partial(_find_failure, connection, "times")
    for key in _ISO, _build_clock_key(_TIME), f"epoch_us(try_strptime(time, {_OTHER_FORMATS}))":
        if find_failure(key) is None:
            return key
    keys = {order: _build_date_key(order) for order in get_args(DateOrder) if date_order in (None, order)}
    failures = {order: find_failure(key) for order, key in keys.items()}
    orders = [order for order, failure in failures.items() if failure is None]
    if len(orders) == 1:
        report(f"The dates in the column {column!r} have the order {orders[0]} (--date-order).")
        return keys[orders[0]]
    if orders:
        raise InputError(
            f"the order of the times in the column {column!r} is ambiguous: every date, such as "
            f"{find_failure('NULL')!r}, fits {' and '.join(orders)}. Choose one with --date-order "
            "(date_order= in Python)."
        )
    examples = dict.fromkeys([find_failure(_NUMBER), *failures.values()])
    raise InputError(
        f"no one format fits all the times in the column {column!r}, such as "
        f"{' and '.join(map(repr, examples))}. Write them all as numbers, or as in 2027-01-31 18:30:00."
    )


def _build_clock_key(text: str) -> str:
    """Return SQL for the microseconds since midnight. DuckDB puts a bare time of day in 1900."""
    return f"(epoch_us(try_strptime({text}, {_CLOCK_FORMATS})) - epoch_us(TIMESTAMP '1900-01-01'))"


def _build_date_key(order: str) -> str:
    formats = ["-".join(fields) for fields in product(*(_FIELD_FORMATS[field] for field in order))]
    date = rf"regexp_replace({_TIME}, '{_DATE}', '\1-\2-\3')"
    clock = f"coalesce(nullif(regexp_extract({_TIME}, '{_DATE}', 4), ''), '0:00')"
    return f"(epoch_us(try_strptime({date}, {formats})) + {_build_clock_key(clock)})"
