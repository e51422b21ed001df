"""Read vectors from a file of any format."""

import codecs
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from jaxvec.core.errors import InputError, check_count
from jaxvec.core.files import StrPath
from jaxvec.text.sources import check_encoding, open_seekable, open_single_file, read_first_bytes
from jaxvec.text.spelling import IDS, are_ids, normalize
from jaxvec.vectors.formats import binary, fasttext, hub, matrices, native
from jaxvec.vectors.formats.rows import CHUNK_BYTES, ENCODING_HINT, collect_rows
from jaxvec.vectors.formats.sniffing import detect_layout
from jaxvec.vectors.word_vectors import WordVectors


def load(
    path: StrPath,
    *,
    words: matrices.Words | None = None,
    limit: int | None = None,
    only: Iterable[str] | None = None,
    encoding: str = "utf-8",
    table: native.Table | None = None,
    mmap: bool = False,
) -> WordVectors:
    """Read word vectors from a file, whose format is detected from its contents.

    Args:
        path: A jaxvec model, or a word2vec, GloVe or fastText file, which may be compressed or in a zip.
            It may also be a transformer or a model2vec model, as a directory or a name on the Hugging Face
            hub such as `hf:gpt2`. Then its table of token vectors is read.
        words: The words for a file that holds only a matrix, as `.npy` or as rows of numbers. Give a list,
            a mapping from each word to its row, or the path of a word list or a `vocab.json`.
        limit: If given, read only this many rows from the start.
        only: If given, keep only these words.
        encoding: The text encoding of the words.
        table: Which vectors of a jaxvec model to read, `inputs`, `outputs` or their `sum`. The default is
            the sum of the model's `vector_tables`.
        mmap: Whether to memory-map a jaxvec model's table, or fastText's n-grams, and read rows on
            demand. That starts faster, but the file must not be overwritten in place while the
            vectors are in use.

    Returns:
        The vectors, in the file's order.
    """
    check_encoding(encoding)
    if limit is not None:
        check_count("limit (--limit)", limit)
    selected_words = (
        None
        if only is None
        else {normalize(str(word)) for word in ([only] if isinstance(only, str) else only)}
    )
    if (
        words is None
        and read_first_bytes(path, 6) == b"\x93NUMPY"
        and matrices.get_words_path(path).is_file()
    ):
        words = matrices.get_words_path(path)
    if words is not None or hub.is_hub_model(path):
        _reject_table_option(table, path)
        all_vectors = (
            hub.load_vectors(path) if words is None else matrices.load_vectors(path, words, encoding)
        )
        vectors = _select_rows(all_vectors, limit, selected_words)
    elif native.is_model(path):
        vectors = native.load_vectors(path, limit, selected_words, table, mmap)
    else:
        vectors = _load_stream(path, limit, selected_words, encoding, table, mmap)
    if selected_words is not None and not vectors.words:
        raise InputError(
            f"{path} has none of the words that only (--only) lists: {sorted(selected_words)[:3]}"
        )
    return vectors


def _load_stream(
    path: StrPath,
    limit: int | None,
    selected_words: set[str] | None,
    encoding: str,
    table: native.Table | None,
    memory_mapped: bool,
) -> WordVectors:
    with open_single_file(path) as (name, stream):
        head = stream.read(CHUNK_BYTES)
        if native.is_safetensors(head):
            return _load_compressed_model(head, stream, name, limit, selected_words, table)
        _reject_table_option(table, name)
        if head.startswith(fasttext.MAGIC):
            with open_seekable(path, head, stream) as file:
                return fasttext.load_vectors(file, name, limit, selected_words, encoding, memory_mapped)
        if re.match(rb'PAR1.?\x15|(\xef\xbb\xbf)?"?word"?[,\t]"?d0\b', head):
            from jaxvec.vectors.formats import tabular  # Arrow is slow to import.

            with open_seekable(path, head, stream) as file:
                words, matrix = tabular.read_vectors(file, head, name)
            return _select_rows(
                WordVectors(words, matrix, IDS if are_ids(words) else "whitespace"), limit, selected_words
            )
        blocks: Iterator[bytes] = chain([head], iter(partial(stream.read, CHUNK_BYTES), b""))
        if "0 \n".encode(encoding).removeprefix(codecs.BOM_UTF8) != b"0 \n":
            blocks, encoding = _transcode_to_utf8(blocks, name, encoding), "utf-8"
        layout, body = detect_layout(next(blocks, b""), name, encoding)
        if layout.binary:
            rows = binary.parse_rows(chain([body], blocks), layout, limit)
        else:
            from jaxvec.vectors.formats import plain_text  # Arrow is slow to import.

            rows = plain_text.parse_rows(chain([body], blocks), layout, limit)
        words, matrix = collect_rows(rows, layout, limit, selected_words)
        return WordVectors(words, matrix, IDS if words and are_ids(words) else "whitespace")


def _select_rows(vectors: WordVectors, limit: int | None, selected_words: set[str] | None) -> WordVectors:
    words = vectors.words[:limit]
    rows = [
        row for row, word in enumerate(words) if selected_words is None or normalize(word) in selected_words
    ]
    options: dict[str, Any] = {"weighted": vectors.weighted, "pooling": vectors.pooling}
    return WordVectors([words[row] for row in rows], vectors.matrix[rows], vectors.tokenizer, **options)


def _reject_table_option(table: native.Table | None, name: StrPath) -> None:
    if table:
        raise InputError(f"{name} has only one table. --table needs a jaxvec model.")


def _transcode_to_utf8(blocks: Iterable[bytes], name: str, encoding: str) -> Iterator[bytes]:
    """Re-encode text as UTF-8. The parsers need that if digits and spaces are not ASCII, as in UTF-16."""
    try:
        yield from (text_chunk.encode() for text_chunk in codecs.iterdecode(blocks, encoding))
    except UnicodeError:
        raise InputError(f"{name} is not {encoding} text. {ENCODING_HINT}") from None


def _load_compressed_model(
    head: bytes,
    stream: IO[bytes],
    name: str,
    limit: int | None,
    only: set[str] | None,
    table: native.Table | None,
) -> WordVectors:
    """Read a compressed jaxvec model through a temporary copy, since safetensors opens only plain files."""
    if not native.has_model_signature(head):
        raise InputError(f"{name} is a safetensors file, but not a jaxvec model, so it has no words")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        with path.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(stream, file)
        try:
            return native.load_vectors(path, limit, only, table, memory_mapped=False)
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from None
