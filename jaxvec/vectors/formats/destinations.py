"""Choose the format in which vectors are saved, and check that saving overwrites no other data."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from jaxvec.core.errors import InputError, JaxvecWarning
from jaxvec.core.files import OutputFormat, StrPath, check_export_directory, check_output, get_format_suffix
from jaxvec.vectors.formats import fasttext, native
from jaxvec.vectors.formats.matrices import get_words_path
from jaxvec.vectors.formats.reading import load

Format = Literal[
    "jaxvec",
    "word2vec",
    "word2vec-binary",
    "glove",
    "fasttext",
    "npy",
    "csv",
    "tsv",
    "parquet",
    "projector",
    "model2vec",
]
PROJECTOR_FILES = "vectors.tsv", "metadata.tsv"
MODEL2VEC_FILES = "model.safetensors", "tokenizer.json", "config.json", "modules.json"

# Of the formats that share a suffix, the first is the default.
_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "jaxvec": (".safetensors",),
    "word2vec": (".txt", ".vec"),
    "word2vec-binary": (".bin",),
    "glove": (".txt", ".vec"),
    "fasttext": (".bin",),
    "npy": (".npy",),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "parquet": (".parquet",),
}
_UNCOMPRESSED_FORMATS = "jaxvec", "npy", "parquet"


def check_destination(path: StrPath, to: Format | None, inputs: Sequence[StrPath] = ()) -> Format:
    """Return the format, which by default follows the suffix of `path`, after checking the output."""
    suffix = get_format_suffix(path)
    to = to or next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), "jaxvec")
    if to not in get_args(Format):
        raise InputError(f"the format must be one of {', '.join(get_args(Format))}, not {to!r}")
    if to == "projector":
        check_export_directory(path, PROJECTOR_FILES, _is_projector_export, inputs)
    elif to == "model2vec":
        check_export_directory(path, MODEL2VEC_FILES, _is_static_model, inputs)
    else:
        description = "a file of converted vectors"
        output_format = OutputFormat(
            description, _SUFFIXES[to], _is_converted, to not in _UNCOMPRESSED_FORMATS
        )
        if native.is_trained(path) and not inputs:
            raise InputError(
                f"{path} is a trained model, which contains more than vectors. Choose another path."
            )
        check_output(path, output_format, inputs)
    if to == "npy":
        words_format = OutputFormat(f"the word list of {path}", (".json",), lambda _: Path(path).exists())
        check_output(get_words_path(path), words_format, inputs)
    return to


def _is_converted(path: Path) -> bool:
    """Whether the file holds only vectors. A trained model, jaxvec's or fastText's, holds more."""
    if get_format_suffix(path) in (".csv", ".tsv", ".parquet"):
        from jaxvec.vectors.formats.tabular import read_column_names  # Arrow is slow to import.

        return read_column_names(path)[:2] in (["word", "d0"], ["word", "vector"]) and _is_loadable(path)
    with path.open("rb") as file:
        if re.fullmatch(rb"[^\t\0]+(\t[-+.,\de]+)+\s*", file.readline(1 << 12)):  # No export has tabs.
            return False
        file.seek(0)
        if file.read(len(fasttext.MAGIC)) == fasttext.MAGIC:
            file.seek(-4, os.SEEK_END)
            return not any(file.read())  # An export's output rows are zeros.
    return _is_loadable(path)


def _is_loadable(path: Path) -> bool:
    try:
        # Other files can load as vectors too. A word list with counts then has one dimension, and a set of
        # rated pairs gives a warning.
        with warnings.catch_warnings(action="error", category=JaxvecWarning):
            return not native.is_trained(path) and load(path, limit=20, mmap=True).dim > 1
    except InputError, JaxvecWarning:
        return False


def _is_projector_export(directory: Path) -> bool:
    with (directory / PROJECTOR_FILES[0]).open("rb") as file:
        return bool(re.fullmatch(rb"[-+.\de\t]+\n?", file.readline(1 << 12)))


def _is_static_model(directory: Path) -> bool:
    with (directory / MODEL2VEC_FILES[0]).open("rb") as file:
        return b'"embeddings":{' in file.read(1 << 10)
