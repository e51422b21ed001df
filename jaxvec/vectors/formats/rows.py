"""Collect the rows of a word2vec, GloVe or fastText file, in any layout."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxvec.core.errors import InputError, warn
from jaxvec.text.spelling import normalize, unquote_cell

CHUNK_BYTES = 1 << 18  # This many bytes are parsed at once.
ENCODING_HINT = (
    "Name its encoding with --encoding (or --vectors-encoding, if the command has that flag); "
    "cp949, cp1252 and utf-16 are the most common."
)


class Rows(NamedTuple):
    words: list[bytes]
    matrix: np.ndarray
    positions: np.ndarray  # The line numbers in a text file, or the row numbers in a binary one.
    skipped_row_count: int = 0  # The number of rows that the parser skipped, with a warning.


class Layout(NamedTuple):
    """The layout of a vector file.

    Attributes:
        name: The file's name, for messages.
        declared_row_count: The number of rows that its header declares, or None if it has no header.
        dim: The number of values in a row.
        binary: Whether the values are binary, rather than text.
        encoding: The text encoding of the words.
        quoted: Whether the words are in quotation marks, as R writes them.
    """

    name: str
    declared_row_count: int | None
    dim: int
    binary: bool
    encoding: str
    quoted: bool = False

    def format_location(self, number: int) -> str:
        return f"{self.name}, {'row' if self.binary else 'line'} {number}"


def collect_rows(
    chunks: Iterable[Rows], layout: Layout, limit: int | None, only: set[str] | None
) -> tuple[list[str], np.ndarray]:
    """Join the chunks into a list of words and a matrix, keeping the first row of each word in `only`.

    The parser has already applied `limit`. Here it only explains why there are fewer rows than declared.
    """
    data = bytearray()  # It grows in place, where joining arrays would need twice the memory.
    selected_words: dict[str, None] = {}
    decoder = _WordDecoder(layout)
    duplicate_words = []
    rows_read = 0
    last_position = 1
    for raw_words, matrix, positions, skipped in chunks:
        if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
            raise InputError(
                f"{layout.format_location(positions[is_finite.argmin()])}: a value is NaN, infinite or too "
                "large for float32. Remove that row, or export the vectors again."
            )
        selected_rows = []
        for row, word in enumerate(decoder.decode_words(raw_words)):
            if word in selected_words:
                duplicate_words.append(word)
            elif only is None or normalize(word) in only:
                selected_words[word] = None
                selected_rows.append(row)
        data += (matrix if len(selected_rows) == len(raw_words) else matrix[selected_rows]).tobytes()
        rows_read += len(raw_words) + skipped
        last_position = positions[-1] if len(raw_words) else last_position
    _check_row_count(layout, rows_read, last_position, limit)
    decoder.report_problems()
    if duplicate_words:
        warn(
            f"{layout.name}: skipped {len(duplicate_words):,} row(s) that repeat a word, such as "
            f"{duplicate_words[0]!r}."
        )
    if words_with_spaces := [word for word in selected_words if " " in word or "\t" in word]:
        warn(
            f"{layout.name}: {len(words_with_spaces):,} row(s) have a word with a space in it, such as "
            f"{words_with_spaces[0]!r}."
        )
    return list(selected_words), np.frombuffer(data, "<f4").reshape(len(selected_words), layout.dim)


def _check_row_count(layout: Layout, rows_read: int, last_position: int, limit: int | None) -> None:
    if layout.declared_row_count is None:
        return
    if rows_read < layout.declared_row_count and rows_read != limit:
        raise InputError(
            f"{layout.format_location(last_position)}: the file ends after {rows_read:,} of the "
            f"{layout.declared_row_count:,} rows that its header gives, so it is cut short. Copy it again, "
            f"or read the available rows with --limit {rows_read}."
        )
    if rows_read > layout.declared_row_count:
        warn(
            f"{layout.name}: read {rows_read:,} rows, though the header gives {layout.declared_row_count:,}."
        )


class _WordDecoder:
    """Decodes words, escaping invalid bytes. Raises an encoding error if most non-ASCII words fail."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # The number of non-ASCII words that failed to decode, minus those that decoded.
        self.net_failure_count = 0
        self.escaped_words: list[str] = []

    def decode_words(self, words: list[bytes]) -> list[str]:
        decoded = [word.decode() if word.isascii() else self._decode_word(word) for word in words]
        return list(map(unquote_cell, decoded)) if self.layout.quoted else decoded

    def _decode_word(self, word: bytes) -> str:
        try:
            text = word.decode(self.layout.encoding)
            self.net_failure_count -= 1
        except UnicodeDecodeError as error:
            text = word.decode(self.layout.encoding, "backslashreplace")
            # word2vec.c may truncate a long word within a character, even with the correct encoding.
            # But an ASCII word that ends in one invalid byte could equally be cp1252 with a final accent.
            is_truncated = error.reason == "unexpected end of data"
            allows_truncation = not word[: error.start].isascii() or (
                self.layout.binary and not self.escaped_words
            )
            if not (is_truncated and allows_truncation):
                self.net_failure_count += 1
            self.escaped_words.append(text)
            if self.net_failure_count > 1000:
                self._check_failure_count()
        return text

    def _check_failure_count(self) -> None:
        if self.net_failure_count > 0:
            raise InputError(
                f"{self.layout.name}: most non-ASCII words, such as {self.escaped_words[0][:60]!r}, are not "
                f"{self.layout.encoding}. {ENCODING_HINT}"
            )

    def report_problems(self) -> None:
        self._check_failure_count()
        if self.layout.quoted:
            warn(f"{self.layout.name}: removed the quotation marks around every word.")
        if self.escaped_words:
            warn(
                f"{self.layout.name}: escaped {len(self.escaped_words):,} word(s) that are not valid "
                f"{self.layout.encoding}, such as {self.escaped_words[0]!r}."
            )
