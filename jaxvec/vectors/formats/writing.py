"""Write vectors in any format."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import get_args

import numpy as np
from xopen import xopen

from jaxvec.core.errors import InputError, check_count
from jaxvec.core.files import StrPath, create_directory, write_atomically
from jaxvec.core.threads import map_with_prefetch
from jaxvec.text.spelling import escape_unprintable
from jaxvec.vectors.comparison import transform_vectors
from jaxvec.vectors.formats import binary, fasttext, matrices, native
from jaxvec.vectors.formats.destinations import PROJECTOR_FILES, Format, check_destination
from jaxvec.vectors.similarity import normalize_rows
from jaxvec.vectors.word_vectors import WordVectors, check_vectors

_PROJECTION_WORDS = 50_000  # A dimension reduction is fitted to this many of the most frequent words.
_VALUES_PER_BLOCK = 1 << 17
_SEPARATOR = re.compile(r"[ \t\n\r\v\f\0]")


def save(
    vectors: WordVectors,
    path: StrPath,
    to: Format | None = None,
    replace_spaces: str | None = None,
    *,
    dtype: native.Dtype = "float32",
    dim: int | None = None,
) -> None:
    """Write word vectors to a file, in jaxvec's format or another tool's.

    Each file is written atomically. An existing file is replaced only if it contains only vectors.

    Args:
        vectors: The vectors to write.
        path: The file, or a directory for `projector` and `model2vec`. The suffix `.gz`, `.bz2`, `.xz`
            or `.zst` compresses the word2vec, GloVe, CSV and TSV formats.
        to: The format, one of `jaxvec`, `word2vec` (text), `word2vec-binary`, `glove`, `fasttext` (a `.bin`
            model), `npy`, `csv`, `tsv`, `parquet`, `projector` (for TensorBoard) and `model2vec`. The default
            follows the suffix of `path`: `word2vec` for `.txt` and `.vec`, `word2vec-binary` for `.bin`, and
            `jaxvec` for a suffix that names no format.
        replace_spaces: What to write in place of whitespace within a word. The word2vec, GloVe and fastText
            formats cannot hold such a word, so by default it is an error for them.
        dtype: `float32`, or for a smaller file `float16` or `int8`, which only `jaxvec` and `model2vec` take.
        dim: If given, project the vectors onto this many dimensions, chosen to best preserve their cosines.
    """
    check_vectors(vectors)
    to = check_destination(path, to)
    if dtype not in get_args(native.Dtype) or (dtype != "float32" and to not in ("jaxvec", "model2vec")):
        raise InputError(
            f"the {to} format cannot hold {dtype!r}. Only jaxvec and model2vec take float16 or int8."
        )
    if (
        to in ("fasttext", "model2vec", "npy", "csv", "tsv", "parquet")
        or dim is not None
        or dtype != "float32"
    ):
        _check_finite(vectors.words, vectors.matrix)
    vectors = vectors if dim is None else _reduce_dimensions(vectors, dim)
    words = vectors.words
    matrix = vectors.matrix
    if replace_spaces is not None:
        words = [_SEPARATOR.sub(lambda _: replace_spaces, word) or replace_spaces for word in words]
    if len(set(words)) < len(words):
        word = Counter(words).most_common(1)[0][0]
        raise InputError(f"two rows would have the word {word!r}. Rename one, or change --replace-spaces.")
    if to == "jaxvec":
        return native.write_vectors(path, words, vectors, dtype)
    if to == "npy":
        return matrices.write_vectors(path, words, matrix)
    if to in ("csv", "tsv", "parquet"):
        from jaxvec.vectors.formats import tabular  # Arrow is slow to import.

        return tabular.write_vectors(path, words, matrix, to)
    if to == "model2vec":
        from jaxvec.vectors.formats import model2vec  # Arrow is slow to import.

        return model2vec.write_vectors(path, words, vectors, dtype)
    from jaxvec.vectors.formats import plain_text  # Arrow is slow to import.

    if to == "projector":
        vectors_path, labels_path = (create_directory(path) / name for name in PROJECTOR_FILES)
        _write_chunks(
            vectors_path,
            _serialize_blocks(lambda _, rows: plain_text.serialize_rows(None, rows, "\t"), words, matrix),
        )
        # The projector skips a blank line, which would shift every later label.
        escaped_words = (
            _SEPARATOR.sub(lambda match: escape_unprintable(match[0]), w) if w.strip() else repr(w)
            for w in words
        )
        return _write_chunks(labels_path, ["".join(f"{label}\n" for label in escaped_words).encode()])
    _check_words(words, to)
    if to == "fasttext":
        return _write_chunks(path, fasttext.serialize_model(words, vectors))
    header = [] if to == "glove" else [b"%d %d\n" % matrix.shape]
    serialize_fn = binary.serialize_rows if to == "word2vec-binary" else plain_text.serialize_rows
    _write_chunks(path, chain(header, _serialize_blocks(serialize_fn, words, matrix)))


def _reduce_dimensions(vectors: WordVectors, dim: int) -> WordVectors:
    """Project onto the top `dim` principal axes of the unit vectors, which best preserves their cosines."""
    check_count("dim (--dim)", dim)
    if dim > vectors.dim:
        raise InputError(f"the vectors have {vectors.dim} dimensions, so dim (--dim) cannot be {dim}")
    unit_rows = normalize_rows(vectors.matrix[:_PROJECTION_WORDS]).astype(np.float64)
    axes = np.linalg.eigh(unit_rows.T @ unit_rows)[1][:, ::-1][:, :dim]
    return transform_vectors(vectors, axes)


def _check_finite(words: list[str], rows: np.ndarray) -> None:
    if not (is_finite := np.isfinite(rows).all(axis=1)).all():
        raise InputError(f"not saving: the vector of {words[is_finite.argmin()]!r} holds NaN or infinity")


def _check_words(words: list[str], to: str) -> None:
    if _SEPARATOR.search("".join(words)) or not all(words):
        word = next(word for word in words if not word or _SEPARATOR.search(word))
        raise InputError(
            f"the {to} format cannot hold the word {word!r}. Add --replace-spaces _ (replace_spaces in "
            "Python)."
        )


def _serialize_blocks(serialize_fn: Callable, words: list[str], matrix: np.ndarray) -> Iterator[bytes]:
    rows_per_block = max(_VALUES_PER_BLOCK // matrix.shape[1], 1)

    def serialize_block(start: int) -> bytes:
        rows = matrix[start : start + rows_per_block]
        _check_finite(words[start : start + rows_per_block], rows)
        return serialize_fn(words[start : start + rows_per_block], rows)

    return map_with_prefetch(serialize_block, range(0, len(words), rows_per_block))


def _write_chunks(path: StrPath, chunks: Iterable[bytes]) -> None:
    with write_atomically(path) as temporary_path, xopen(temporary_path, "wb", threads=0) as file:
        for chunk in chunks:
            file.write(chunk)
