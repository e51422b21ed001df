"""Results on stdout, as a table or as JSON."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from cyclopts import Parameter
from rich.cells import cell_len

from jaxvec.text.spelling import escape_unprintable

AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON instead of a table.", show_default=False)]


def print_json(value: Any) -> None:
    print(json.dumps(_replace_non_finite(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Align columns by display width. Cells are never truncated, wrapped or parsed as markup."""
    lines = [[_escape_unprintable(str(cell)) for cell in row] for row in [header, *rows] if row]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


def _escape_unprintable(text: str) -> str:
    """Escape the characters that the console cannot display, so that widths are measured as printed."""
    encoding = sys.stdout.encoding or "utf-8"
    return escape_unprintable(text).encode(encoding, "backslashreplace").decode(encoding)


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity in `value` with None, since JSON cannot represent them."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
