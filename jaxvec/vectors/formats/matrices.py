"""Read and write a matrix whose words are in a separate file."""

import io
import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath, write_atomically
from jaxvec.text.sources import open_single_file, read_text
from jaxvec.vectors.word_vectors import WordVectors

Words = StrPath | Iterable[str] | Mapping[str, int]


def load_vectors(path: StrPath, words: Words, encoding: str) -> WordVectors:
    """Read a matrix from a `.npy` file or from rows of numbers, such as a TSV, and add its words."""
    with open_single_file(path) as (name, stream):
        data = io.BytesIO(stream.read())
    try:
        if data.getvalue().startswith(b"\x93NUMPY"):
            matrix = np.load(data, allow_pickle=False).astype(np.float32, copy=False)
        else:
            matrix = np.loadtxt(io.TextIOWrapper(data, "utf-8-sig"), np.float32, ndmin=2)
    except (ValueError, EOFError) as error:
        raise InputError(
            f"with --words-file, {name} must be a .npy file or rows of numbers alone: {error}"
        ) from None
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise InputError(f"{name} must be a matrix of finite numbers, and has the shape {matrix.shape}")
    if not isinstance(words, str | PathLike):
        return WordVectors(words, matrix)
    word_list = _read_words(words, encoding, len(matrix))
    if len(word_list) != len(matrix):
        raise InputError(f"{words} has {len(word_list):,} words, but {name} has {len(matrix):,} rows")
    return WordVectors(word_list, matrix)


def get_words_path(path: StrPath) -> Path:
    """Return the path of the JSON list of words that is saved beside the `.npy` file `path`."""
    return Path(path).with_suffix(".words.json")


def write_vectors(path: StrPath, words: list[str], matrix: np.ndarray) -> None:
    with (
        write_atomically(get_words_path(path)) as temporary_words_path,
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        temporary_words_path.write_text(json.dumps(words, ensure_ascii=False), "utf-8")
        np.save(file, matrix)


def _read_words(path: StrPath, encoding: str, row_count: int) -> list[str] | dict[str, int]:
    """Read a JSON list of words, a JSON mapping from words to rows, or a file with a word on each line.

    If the lines have several columns, the word is in the first, or in the second if the first numbers them.
    """
    text = "".join(read_text(path, encoding))
    if text.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(text)
        except ValueError:  # It is not JSON, but a plain list that starts with a word such as [PAD].
            pass
    lines = text.removesuffix("\n").split("\n")
    while len(lines) > row_count and not lines[-1].strip():
        lines.pop()
    # A projector's metadata has a header line if it has several columns.
    has_header = len(lines) == row_count + 1 and "\t" in lines[0]
    split_lines = [line.split("\t") for line in (lines[1:] if has_header else lines)]
    is_numbered = all(len(cells) > 1 and cells[0] == str(row) for row, cells in enumerate(split_lines))
    return [cells[1 if is_numbered else 0] for cells in split_lines]
