"""Read and write a fastText `.bin` model."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxvec.core.errors import InputError, warn
from jaxvec.core.files import StrPath
from jaxvec.text.ngrams import Ngrams
from jaxvec.text.spelling import FASTTEXT
from jaxvec.vectors.formats.rows import Layout, Rows, collect_rows
from jaxvec.vectors.subwords import Subwords
from jaxvec.vectors.word_vectors import WordVectors

MAGIC = struct.pack("<i", 793712314)
_HEADER = struct.Struct("<4xi12i8x3i8xq")
_ENTRY = struct.Struct("<qx")
_MATRIX = struct.Struct("<?qq")
_VERSION = 12
_SUPERVISED = 3
_MODEL_TYPE_INDEX = 8  # The index of the header field that stores the model type.
_LINE_END = b"</s>"  # fastText gives this word no n-grams.
_ROWS_PER_BLOCK = 1 << 13
# The keys are fastText's codes. Code 2 is negative sampling, which predicts as one-vs-all does.
_LOSSES = {1: "tree", 2: "one-vs-all", 3: "softmax", 4: "one-vs-all"}


def load_vectors(
    file: IO[bytes], name: str, limit: int | None, only: set[str] | None, encoding: str, memory_mapped: bool
) -> WordVectors:
    """Read the word vectors. Each is the mean of the word's input row and the rows of its n-grams.

    With `memory_mapped`, the n-grams' rows stay in the file.
    """
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    with _translate_parse_errors(name):
        words, _, ngrams, table, offset = _parse_model(data, name)
    words = words[: _HEADER.unpack_from(data)[-3]]
    if (
        not memory_mapped
    ):  # Read the file itself, since copying from the map would hold the table in memory twice.
        file.seek(offset)
        table = np.fromfile(file, table.dtype, table.size).reshape(table.shape)
    subwords = ngrams and Subwords(ngrams, np.arange(ngrams.buckets, dtype=np.int32), table[len(words) :])

    def read_block(start: int) -> Rows:
        block = words[start : min(start + _ROWS_PER_BLOCK, limit or len(words))]
        matrix = table[start : start + len(block)]
        if subwords:
            vector_sums, ngram_counts, _ = subwords.sum_ngram_vectors(
                [word.decode(errors="surrogateescape") for word in block]
            )
            is_line_end = np.array([word == _LINE_END for word in block])
            matrix = np.where(
                is_line_end[:, None], matrix, (matrix + vector_sums) / (ngram_counts[:, None] + 1)
            )
        return Rows(block, matrix, start + 1 + np.arange(len(block)))

    layout = Layout(name, len(words), table.shape[1], True, encoding)
    words_and_matrix = collect_rows(
        map(read_block, range(0, len(words[:limit]), _ROWS_PER_BLOCK)), layout, limit, only
    )
    if subwords and not "가".encode(encoding, "replace").endswith("가".encode()):
        warn(f"{name} hashed its n-grams as {encoding}, not UTF-8, so unseen words get no vectors.")
        subwords = None
    return WordVectors(*words_and_matrix, subwords=subwords)


def is_classifier(path: StrPath) -> bool:
    """Whether the path is a file that holds one of fastText's supervised models."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        head = file.read(_HEADER.size)
    return (
        head.startswith(MAGIC)
        and len(head) == _HEADER.size
        and _HEADER.unpack(head)[_MODEL_TYPE_INDEX] == _SUPERVISED
    )


def load_classifier(path: StrPath) -> dict[str, Any] | None:
    """Read a fastText classifier as the fields of a `Model`, or return None if the file is not fastText's."""
    with Path(path).open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return None
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    with _translate_parse_errors(str(path)):
        _, dim, _, _, _, _, word_ngrams, loss, model_type, buckets, *_, word_count, label_count, _ = (
            _HEADER.unpack_from(data)
        )
        if model_type != _SUPERVISED:
            raise InputError(f"{path} holds fastText's word vectors and no classifier. Use jaxvec.load.")
        entries, counts, ngrams, table, offset = _parse_model(data, str(path))
        outputs = np.frombuffer(data, "<f4", label_count * dim, offset + table.nbytes + _MATRIX.size)
    names = [entry.decode(errors="backslashreplace") for entry in entries]
    table = np.array(table)
    line_end_rows = [table[row] for row in range(word_count) if entries[row] == _LINE_END]
    tables = {
        "inputs": table[:word_count],
        "outputs": np.array(outputs).reshape(label_count, dim),
        "line_end": np.array(line_end_rows),
    }
    tables |= {"ngram_buckets": np.arange(buckets, dtype=np.int32), "ngrams": table[word_count:]}
    settings = {"dim": dim, "word_ngrams": word_ngrams, "buckets": buckets, "loss": _LOSSES[loss]}
    return {
        "words": names[:word_count],
        "counts": np.array(counts[:word_count], np.int64),
        "tables": tables | {"label_counts": np.array(counts[word_count:], np.int64)},
        "method": "classifier",
        "tokenizer": FASTTEXT,
        "settings": settings | (ngrams.settings() if ngrams else {}),
        "vector_tables": ["inputs"],
        "corpus_words": sum(counts[:word_count]),
        "losses": [],
        "loss_unit": "",
        "tags": [name.removeprefix("__label__") for name in names[word_count:]],
    }


def serialize_model(words: list[str], vectors: WordVectors) -> Iterator[bytes]:
    """Yield the bytes of a skip-gram model whose output rows are zeros.

    fastText averages a word's input row with those of its n-grams, so the input row is chosen to make that
    average equal the word's vector.
    """
    subwords = vectors.subwords
    dim = vectors.dim
    min_length, max_length, buckets, jamo = subwords.ngrams if subwords else (0, 0, 0, False)
    if jamo:
        raise InputError("fastText does not support n-grams over the letters of Hangul (--jamo)")
    # The other settings are fastText's defaults, and only affect training.
    yield MAGIC + struct.pack(
        "<13id", _VERSION, dim, 5, 5, 1, 5, 1, 2, 2, buckets, min_length, max_length, 100, 1e-4
    )
    yield struct.pack("<3i2q", len(words), len(words), 0, len(words), -1)
    yield b"".join(word.encode() + b"\0" + _ENTRY.pack(len(words) - row) for row, word in enumerate(words))
    yield _MATRIX.pack(False, len(words) + buckets, dim)
    for start in range(0, len(words), _ROWS_PER_BLOCK):
        block = words[start : start + _ROWS_PER_BLOCK]
        rows = vectors.matrix[start : start + _ROWS_PER_BLOCK]
        if subwords:
            vector_sums, ngram_counts, _ = subwords.sum_ngram_vectors(block)
            is_line_end = np.array([word.encode() == _LINE_END for word in block])
            rows = np.where(is_line_end[:, None], rows, rows * (ngram_counts[:, None] + 1) - vector_sums)
        yield rows.astype("<f4").tobytes()
    for start in range(0, buckets, _ROWS_PER_BLOCK):
        assert subwords
        bucket_rows = subwords.rows(np.arange(start, min(start + _ROWS_PER_BLOCK, buckets)))
        yield (subwords.table[bucket_rows] * (bucket_rows >= 0)[:, None]).astype("<f4").tobytes()
    yield _MATRIX.pack(False, len(words), dim)
    for start in range(0, len(words), _ROWS_PER_BLOCK):
        yield bytes(4 * dim * len(words[start : start + _ROWS_PER_BLOCK]))


@contextmanager
def _translate_parse_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (struct.error, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"the fastText model {name} is cut short or damaged. Copy it again.") from None


def _parse_model(data: mmap.mmap, name: str) -> tuple[list[bytes], list[int], Ngrams | None, np.ndarray, int]:
    """Read the words and labels, their counts, the n-gram settings, the input table and its byte offset."""
    header = _HEADER.unpack_from(data)
    (
        version,
        dim,
        *_,
        model_type,
        buckets,
        min_length,
        max_length,
        _,
        entry_count,
        word_count,
        _,
        pruned_count,
    ) = header
    if version > _VERSION:
        raise InputError(
            f"{name} is a fastText model of version {version}, and jaxvec reads up to {_VERSION}"
        )
    words = []
    position = _HEADER.size
    counts: list[int] = []
    for _ in range(entry_count):  # The words come first, and then any labels.
        if (end := data.find(b"\0", position)) < 0:
            raise ValueError
        words.append(data[position:end])
        counts += _ENTRY.unpack_from(data, end + 1)
        position = end + 1 + _ENTRY.size
    is_quantized, row_count, column_count = _MATRIX.unpack_from(data, position + 8 * max(pruned_count, 0))
    if is_quantized or pruned_count >= 0:
        raise InputError(f"{name} is a quantised fastText model (.ftz). Give the .bin or .vec file instead.")
    if (
        (row_count, column_count) != (word_count + buckets, dim)
        or min(word_count, dim) < 1
        or max_length > 1000
    ):
        raise ValueError
    offset = position + _MATRIX.size
    table = np.frombuffer(data, "<f4", row_count * dim, offset).reshape(row_count, dim)
    has_ngrams = (
        buckets and max_length >= max(min_length, 1) and not (version == 11 and model_type == _SUPERVISED)
    )
    return (
        words,
        counts,
        Ngrams(max(min_length, 1), max_length, buckets) if has_ngrams else None,
        table,
        offset,
    )
