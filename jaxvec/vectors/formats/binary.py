"""word2vec's binary rows: a word, a space, float32 values, and an optional newline."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.text.sources import MAX_WORD_LENGTH
from jaxvec.vectors.formats.rows import Layout, Rows

_WORD_SUFFIX = re.compile(rb"[^\0- ]{,60} ")


def parse_rows(blocks: Iterable[bytes], layout: Layout, limit: int | None) -> Iterator[Rows]:
    row_bytes = 4 * layout.dim
    rows_read = 0
    remainder = b""
    row_pattern = re.compile(rb"(\n?+)([^ ]*+) (.{%d})|(.+)" % row_bytes, re.DOTALL)
    for block in blocks:
        matches = row_pattern.findall(remainder + block)
        remainder = matches.pop()[3] if matches and matches[-1][3] else b""
        if matches := matches[: None if limit is None else limit - rows_read]:
            newlines, words, values, _ = zip(*matches, strict=True)
            matrix = np.frombuffer(b"".join(values), "<f4").reshape(-1, layout.dim)
            if (row := _find_misaligned_row(words, values, all(newlines[1:]))) is not None:
                raise _create_row_error(layout, rows_read + row + 1)
            yield Rows(list(words), matrix, rows_read + 1 + np.arange(len(words)))
            rows_read += len(words)
        if rows_read == limit:
            return
        if len(remainder) > row_bytes + 4 * MAX_WORD_LENGTH:
            raise _create_row_error(layout, rows_read + 1)
    if remainder.strip():
        raise _create_row_error(layout, rows_read + 1)


def _find_misaligned_row(
    words: tuple[bytes, ...], values: tuple[bytes, ...], has_newlines: bool
) -> int | None:
    """Return the first row that was misparsed because a word contains a space, or None.

    The part of the word after the space is read as the start of the values, and the end of the values as the
    start of the next word. If the file has newlines between its rows, the detection is exact. Otherwise
    a row counts as misparsed if its values start with text, and have plausible magnitudes once that text is
    skipped.
    """
    if not all(words) or re.search(rb"[\0\n]", b"".join(words)):
        return next(row for row, word in enumerate(words) if not word or re.search(rb"[\0\n]", word))
    if has_newlines:
        return None
    for row, (data, next_word) in enumerate(zip(values, words[1:], strict=False)):
        remainder = _WORD_SUFFIX.match(data)
        may_be_misaligned = (
            remainder
            and _is_text(remainder[0])
            and not (_has_plausible_magnitudes(data) and _is_text(next_word))
        )
        if remainder and may_be_misaligned and _has_plausible_magnitudes(data[remainder.end() :]):
            return row
    return None


def _has_plausible_magnitudes(data: bytes) -> bool:
    """Whether the bytes are float32 values of plausible magnitude. Misaligned bytes give extremes."""
    magnitudes = np.abs(np.frombuffer(data, "<f4", len(data) // 4))
    return bool(np.all((magnitudes < 1e4) & ((magnitudes > 1e-9) | (magnitudes == 0))))


def _is_text(data: bytes) -> bool:
    return data.decode(errors="surrogateescape").isprintable()


def _create_row_error(layout: Layout, row: int) -> InputError:
    return InputError(
        f"{layout.format_location(row)}: expected a word and {layout.dim:,} binary values. The file is "
        "cut short or damaged, its header is wrong, or a word has a space in it. Copy it again, or export it "
        "as text."
    )


def serialize_rows(words: list[str], matrix: np.ndarray) -> bytes:
    """Return the bytes of the rows. Each ends in a newline, as in word2vec.c, which every reader accepts."""
    data = matrix.astype("<f4").tobytes()
    row_bytes = 4 * matrix.shape[1]
    return b"".join(
        [
            b"%s %s\n" % (word.encode(), data[n * row_bytes : (n + 1) * row_bytes])
            for n, word in enumerate(words)
        ]
    )
