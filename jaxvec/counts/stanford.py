"""Read and write Stanford GloVe's `vocab.txt` and `cooccurrence.bin`."""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np

from jaxvec.core.errors import InputError, warn
from jaxvec.core.files import StrPath, check_export_directory, create_directory, write_atomically
from jaxvec.core.threads import map_with_prefetch
from jaxvec.counts.cooccurrences import Cooccurrences, check_counts
from jaxvec.counts.importing import import_cells
from jaxvec.counts.sorting import CELLS_PER_BATCH, Cells, compute_chunk_size, merge_runs, sort_cells
from jaxvec.settings.groups import DEFAULT_MEMORY_GB
from jaxvec.text.sources import read_text

VOCABULARY_FILENAME = "vocab.txt"
CELLS_FILENAME = "cooccurrence.bin"
_SYMMETRY_TEST_SIZE = 500  # The number of most frequent words that the symmetry test uses.
_RECORD_DTYPE = np.dtype([("row", "<i4"), ("column", "<i4"), ("value", "<f8")])  # Ids are 1-based.


def read_stanford(cells_path: Path, vocabulary_path: Path, encoding: str, memory: float) -> Cooccurrences:
    """Import Stanford's counts. The records may be in any order, so a shuffled file is accepted."""
    if not vocabulary_path.exists():
        raise InputError(
            f"{cells_path} needs its vocabulary, and there is no {vocabulary_path}. Give both files."
        )
    words, counts = _read_vocabulary(vocabulary_path, encoding)
    if trailing_bytes := cells_path.stat().st_size % _RECORD_DTYPE.itemsize:
        raise InputError(
            f"{cells_path} is cut short, or is not from Stanford's cooccur: its last record has "
            f"{trailing_bytes} of {_RECORD_DTYPE.itemsize} bytes. Copy or count it again."
        )

    max_id = 0

    def read_batches() -> Iterator[Cells]:
        nonlocal max_id
        with cells_path.open("rb") as file:
            while len(
                records := np.fromfile(
                    file, _RECORD_DTYPE, compute_chunk_size(memory, 512, 4 * CELLS_PER_BATCH)
                )
            ):
                batch = Cells(records["row"] - 1, records["column"] - 1, records["value"])
                if not all(0 <= ids.min() <= ids.max() < len(words) for ids in batch[:2]):
                    raise InputError(
                        f"{cells_path} has ids beyond the {len(words):,} words of {vocabulary_path}. "
                        "Give a file from Stanford's cooccur, with the vocabulary that it was counted with."
                    )
                max_id = max(max_id, batch.rows.max(), batch.columns.max())
                yield batch

    imported = import_cells(read_batches, words, counts, str(cells_path), memory)
    if max_id < 0.95 * len(words) - 10:
        raise InputError(
            f"{cells_path} has counts for only the first {max_id + 1:,} of the {len(words):,} words of "
            f"{vocabulary_path}. It is cut short, or was counted with another vocabulary."
        )
    if not imported.header.symmetric and _has_symmetric_overlap(imported):
        raise InputError(
            f"{cells_path} is cut short: its counts are symmetric, but some lack their transposed cell. "
            "Copy or count it again."
        )
    return imported


def write_stanford(counts: Cooccurrences, folder: StrPath, memory: float = DEFAULT_MEMORY_GB) -> None:
    """Write `vocab.txt` and `cooccurrence.bin`, as Stanford's `vocab_count` and `cooccur` would.

    Args:
        counts: The counts. Each word must be under 1,000 bytes long, with no whitespace.
        folder: The directory for the two files. It is created if it is missing, but its parent must exist.
        memory: The memory, in GB, to use for sorting the cells.
    """
    check_counts(counts)
    check_export_directory(folder, [VOCABULARY_FILENAME, CELLS_FILENAME])
    words = counts.words
    frequencies = counts.header.counts
    for word in words:
        if not re.fullmatch(rb"[^\s\0]{1,999}", word.encode()):
            raise InputError(
                f"Stanford's programs cannot take the word {word[:60]!r}. They need words "
                "of under 1,000 bytes with no whitespace. Replace it in the corpus."
            )
    if "<unk>" in words:
        warn("Stanford's glove reserves <unk>, and will fail to save. Rename that word in the corpus.")
    order = sorted(range(len(words)), key=lambda id_: (-frequencies[id_], words[id_].encode()))
    stanford_ids = np.argsort(order) + 1
    renumbered = (
        Cells(stanford_ids[rows], stanford_ids[columns], values)
        for rows, columns, values in counts.unfolded()
    )
    directory = create_directory(folder)
    with (
        write_atomically(directory / VOCABULARY_FILENAME) as vocabulary_path,
        write_atomically(directory / CELLS_FILENAME) as cells_path,
    ):
        vocabulary_path.write_bytes("".join(f"{words[id_]} {frequencies[id_]}\n" for id_ in order).encode())
        with cells_path.open("wb") as file:
            for cells in merge_runs(map_with_prefetch(sort_cells, renumbered), memory):
                file.write(np.rec.fromarrays(list(cells), dtype=_RECORD_DTYPE).data)


def _has_symmetric_overlap(counts: Cooccurrences) -> bool:
    """Return whether cells `(i, j)` and `(j, i)` of the most frequent words are equal where both exist."""
    submatrix = np.zeros((_SYMMETRY_TEST_SIZE, _SYMMETRY_TEST_SIZE), np.float32)
    for cells in takewhile(lambda cells: cells.rows[0] < _SYMMETRY_TEST_SIZE, counts.stored()):
        rows, columns, values = cells.where(
            (cells.rows < _SYMMETRY_TEST_SIZE) & (cells.columns < _SYMMETRY_TEST_SIZE)
        )
        submatrix[rows, columns] = values
    both_present = np.triu((submatrix > 0) & (submatrix.T > 0), 1)
    # Five distinct values are enough to rule out coincidental equality.
    return len(np.unique(submatrix[both_present])) >= 5 and np.allclose(
        submatrix[both_present], submatrix.T[both_present], 1e-6, 0
    )


def _read_vocabulary(path: Path, encoding: str) -> tuple[list[str], list[int]]:
    words, counts = [], []
    for line_number, line in enumerate("".join(read_text(path, encoding)).split("\n"), 1):
        if entry := re.fullmatch(r"[ \t]*([^ \t]+)[ \t]+([0-9]{1,18})[ \t]*", line):
            words.append(entry[1])
            counts.append(int(entry[2]))
        elif line.strip():
            raise InputError(f"{path}, line {line_number}: expected a word and its count, not {line[:60]!r}")
    return words, counts
