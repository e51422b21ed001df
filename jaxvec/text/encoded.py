"""Store tokenized text in a file, so that a slow tokenizer runs only once. docs/files.md has the format."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from jaxvec.core.errors import InputError, check_version
from jaxvec.core.files import StrPath
from jaxvec.text.runs import LINE_END, ArrowWords, Run
from jaxvec.text.sources import ENCODED_KEY

FORMAT_VERSION = 1
_SCHEMA = pa.schema([("word", pa.dictionary(pa.int32(), pa.large_string()))])


def write_runs(file: IO[bytes], runs: Iterable[Run], tokenizer: str, compression: str | None = None) -> None:
    schema = _SCHEMA.with_metadata(
        {ENCODED_KEY: json.dumps({"format_version": FORMAT_VERSION, "tokenizer": tokenizer})}
    )
    with pa.ipc.new_stream(file, schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        for words, ids in (run for run in runs if len(run.ids)):
            indices = pa.array(ids, pa.int32(), mask=ids == LINE_END)
            column = pa.DictionaryArray.from_arrays(
                indices, pa.array(list(words), pa.large_string()), safe=False
            )
            writer.write_batch(pa.record_batch([column], schema=schema))
        # An empty batch marks the end, so that a reader can detect truncation.
        writer.write_batch(pa.record_batch([pa.nulls(0, schema[0].type)], schema=schema))


def read_runs(file: IO[bytes]) -> Iterator[Run]:
    file.seek(0)
    for batch in pa.ipc.open_stream(file):
        if not len(batch):
            return
        batch.validate(full=True)
        if batch[0].dictionary.null_count:
            raise ValueError("its dictionary contains a null")
        yield Run(
            ArrowWords(batch[0].dictionary.cast(pa.large_string())),
            batch[0].indices.fill_null(LINE_END).to_numpy(),
        )
    raise EOFError("it is cut short")


def load_runs(path: StrPath) -> Iterator[Run]:
    with _open_encoded_file(path) as file:
        yield from read_runs(file)


def load_tokenizer_name(path: StrPath) -> str:
    with _open_encoded_file(path) as file:
        header = json.loads(pa.ipc.open_stream(file).schema.metadata[ENCODED_KEY])
        version, tokenizer = header["format_version"], header.get("tokenizer")
    check_version(path, version, FORMAT_VERSION)
    return tokenizer


@contextmanager
def _open_encoded_file(path: StrPath) -> Iterator[IO[bytes]]:
    with Path(path).open("rb") as file:
        try:
            yield file
        except (pa.ArrowException, EOFError, KeyError, OSError, ValueError) as error:
            raise InputError(f"the encoded corpus {path} is damaged: {error}. Encode it again.") from None
