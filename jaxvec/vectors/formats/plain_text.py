"""Rows of text: a word and its values on each line. Only spaces and tabs separate them."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxvec.core.errors import InputError, warn
from jaxvec.core.threads import map_with_prefetch
from jaxvec.vectors.formats.rows import Layout, Rows

MAX_LINE_BYTES = 1 << 22
_MEMORY_POOL = pa.system_memory_pool()  # Arrow's default pool keeps tens of megabytes for each thread.
_MAX_WORD_FIELDS = (
    20  # A word with spaces may have this many parts. More means that two rows were concatenated.
)
# Arrow would split a word at a form feed or a vertical tab, so control codes replace them while parsing.
_ESCAPE_TABLE = bytes.maketrans(b"\f\v", b"\0\1")
_UNESCAPE_TABLE = bytes.maketrans(b"\0\1", b"\f\v")

Lines = tuple[pa.Array, np.ndarray]  # Lines that are not blank, and their numbers.


def parse_rows(blocks: Iterable[bytes], layout: Layout, limit: int | None) -> Iterator[Rows]:
    return map_with_prefetch(partial(_parse_chunk, layout), _iterate_lines(blocks, layout, limit))


def _iterate_lines(blocks: Iterable[bytes], layout: Layout, limit: int | None) -> Iterator[Lines]:
    line_number = 1 if layout.declared_row_count is None else 2
    rows_read = 0
    for block in _align_blocks_to_lines(blocks):
        if len(block) > 2 * MAX_LINE_BYTES:
            raise InputError(
                f"{layout.format_location(line_number)}: a line is over {MAX_LINE_BYTES:,} bytes, so it is "
                "not a vector"
            )
        block = block.translate(_ESCAPE_TABLE) if b"\f" in block or b"\v" in block else block
        data = np.frombuffer(block, np.uint8)
        starts = np.flatnonzero(np.concatenate([[True], data == ord("\n")])).astype(np.int32)
        # The words are decoded later, so this skips Arrow's check that strings are UTF-8.
        raw_lines = pa.StringArray.from_buffers(len(starts) - 1, *map(pa.py_buffer, (starts, block)))
        lines = pc.ascii_trim(raw_lines, " \t\r\n", memory_pool=_MEMORY_POOL)
        nonblank_indices = np.flatnonzero(pc.binary_length(lines).to_numpy())[
            : None if limit is None else limit - rows_read
        ]
        if len(nonblank_indices):
            yield (
                lines if len(nonblank_indices) == len(lines) else lines.take(nonblank_indices),
                line_number + nonblank_indices,
            )
        line_number += len(lines)
        rows_read += len(nonblank_indices)
        if rows_read == limit:
            return


def _align_blocks_to_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup the blocks so that each ends in a newline, unless a line is too long. CRLF and CR become LF."""
    remainder = b""
    for block in blocks:
        data = remainder + block
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end and len(data) > 2 * MAX_LINE_BYTES:
            end = len(data)
        remainder = data[end:]
        yield data[:end].replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data[:end]
    yield remainder + b"\n"


def _parse_chunk(layout: Layout, chunk: Lines) -> Rows:
    lines, line_numbers = chunk
    split = pc.ascii_split_whitespace(lines, memory_pool=_MEMORY_POOL)
    fields = split.values
    offsets = split.offsets.to_numpy()
    # The last `dim` fields are the vector, and the others the word.
    word_field_counts = np.diff(offsets) - layout.dim
    has_one_short_row = 0 < np.sum(word_field_counts == 0) <= 1 < len(word_field_counts)
    if (
        layout.declared_row_count is not None
        and has_one_short_row
        and _has_blank_word(lines, word_field_counts)
    ):
        blank_line_number = line_numbers[word_field_counts.argmin()]
        warn(f"{layout.format_location(blank_line_number)}: skipped a row whose word is blank.")
        rows = _parse_chunk(
            layout, (lines.filter(word_field_counts > 0), line_numbers[word_field_counts > 0])
        )
        return rows._replace(skipped_row_count=1)
    if (is_malformed := (word_field_counts < 1) | (word_field_counts > _MAX_WORD_FIELDS)).any():
        row = is_malformed.argmax()
        raise InputError(
            f"{layout.format_location(line_numbers[row])}: expected a word and {layout.dim:,} values, not "
            f"{word_field_counts[row] + layout.dim - 1:,}. The file is damaged or cut short. Fix that line, "
            "or copy it again."
        )
    is_value = np.tile([False, True], len(word_field_counts)).repeat(
        np.c_[word_field_counts, np.full_like(word_field_counts, layout.dim)].ravel()
    )
    validity = pa.py_buffer(np.packbits(is_value, bitorder="little"))
    values = pa.Array.from_buffers(pa.string(), len(fields), [validity, *fields.buffers()[1:]])
    try:
        matrix = np.frombuffer(
            pc.cast(values, pa.float32(), memory_pool=_MEMORY_POOL).buffers()[1], np.float32, len(fields)
        )[is_value]
    except pa.ArrowInvalid, UnicodeDecodeError:
        raise _create_value_error(layout, values, offsets, line_numbers) from None
    words = fields.take(offsets[:-1]).view(pa.binary()).to_pylist()
    for row in np.flatnonzero(word_field_counts > 1):
        words[row] = lines.view(pa.binary())[row].as_py().rsplit(None, layout.dim)[0]
    if re.search(rb"[\0\1]", b"".join(words)):
        words = [word.translate(_UNESCAPE_TABLE) for word in words]
    return Rows(words, matrix.reshape(-1, layout.dim), line_numbers)


def _has_blank_word(lines: pa.Array, word_field_counts: np.ndarray) -> bool:
    """Whether the line that lacks a field starts with a number, while some other line starts with a word."""
    starts = pc.match_substring_regex(lines.view(pa.binary()), r"^[-+]?[\d.]+(e[-+]?\d+)?\s").to_numpy(False)
    return bool(starts[word_field_counts.argmin()]) and not starts.all()


def _create_value_error(
    layout: Layout, values: pa.Array, offsets: np.ndarray, line_numbers: np.ndarray
) -> InputError:
    """Return the error for the first value that does not parse, which is found by bisection."""
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            values[low:middle].cast(pa.float32())
            low = middle
        except pa.ArrowInvalid, UnicodeDecodeError:
            high = middle
    value = values.view(pa.binary())[low].as_py()[:40].decode(errors="replace")
    return InputError(
        f"{layout.format_location(line_numbers[np.searchsorted(offsets, low, side='right') - 1])}: "
        f"{value!r} is not a number. A line needs a word and {layout.dim:,} values, with decimal points."
    )


def serialize_rows(words: list[str] | None, matrix: np.ndarray, separator: str = " ") -> memoryview:
    """Return the bytes of the lines. Each value has the fewest digits that round-trip as float32."""
    values = pa.array(matrix.ravel()).cast(pa.string())
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    lines = pc.binary_join(pa.ListArray.from_arrays(offsets, values), separator)
    label = [] if words is None else [pa.array(words, pa.string()), separator]
    lines = pc.binary_join_element_wise(*label, lines, "\n", "")
    return memoryview(lines.buffers()[2])[: pc.sum(pc.binary_length(lines)).as_py()]
