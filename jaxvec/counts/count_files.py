"""Distinguish counts files from text files, and open them."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath
from jaxvec.counts.cooccurrences import MAGIC, Cooccurrences
from jaxvec.counts.stanford import CELLS_FILENAME, VOCABULARY_FILENAME, read_stanford
from jaxvec.settings.groups import DEFAULT_MEMORY_GB
from jaxvec.text.sources import read_first_bytes


def load_counts(
    path: StrPath,
    vocabulary: StrPath | None = None,
    encoding: str = "utf-8",
    memory: float = DEFAULT_MEMORY_GB,
) -> Cooccurrences:
    """Open co-occurrence counts that jaxvec or Stanford's GloVe saved.

    Args:
        path: jaxvec's counts file, Stanford's `.bin` file, or a directory with `cooccurrence.bin`.
        vocabulary: Stanford's vocabulary file. The default is `vocab.txt` in the directory of the counts.
        encoding: The encoding of the vocabulary file.
        memory: The memory, in GB, to use for sorting Stanford's counts.

    Returns:
        The counts, which `train` accepts instead of a corpus.
    """
    file = Path(path, CELLS_FILENAME) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"no such file: {file}")
    if _is_arrow_file(file) or not (vocabulary or file.suffix == ".bin"):
        return Cooccurrences(file.open("rb"), str(file))
    return read_stanford(file, Path(vocabulary or file.with_name(VOCABULARY_FILENAME)), encoding, memory)


def is_counts(path: StrPath) -> bool:
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return Path(path, CELLS_FILENAME).is_file()
    # Stanford's file has no signature, but it starts with two ids whose high bytes are zero. A word2vec
    # .bin file starts with text instead.
    return _is_arrow_file(path) or (
        Path(path).suffix == ".bin" and read_first_bytes(path, 8)[3:8:4] == b"\0\0"
    )


def find_counts(paths: Sequence[StrPath], encoding: str, memory: float) -> Cooccurrences | None:
    """Load the counts in `paths`, or return None if no path is a counts file."""
    counts_paths = [path for path in paths if is_counts(path)]
    if not counts_paths:
        return None
    other_paths = [path for path in paths if path not in counts_paths]
    if len(counts_paths) > 1 or len(other_paths) > (0 if _is_arrow_file(counts_paths[0]) else 1):
        raise InputError(
            f"{counts_paths[0]} holds counts, which cannot be joined to other inputs. Give it alone."
        )
    return load_counts(counts_paths[0], other_paths[0] if other_paths else None, encoding, memory)


def _is_arrow_file(path: StrPath) -> bool:
    return read_first_bytes(path, 8) == MAGIC + b"\0\0"
