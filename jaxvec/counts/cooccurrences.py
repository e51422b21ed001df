"""A word-by-word matrix of counts, stored in a file and read in batches.

docs/files.md specifies the format, which is the same for temporary and saved files.
"""

import json
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jaxvec.core.errors import InputError, check_version
from jaxvec.core.files import OutputFormat, StrPath, check_output, write_atomically
from jaxvec.counts.sorting import Cells, rebatch_cells

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FORMAT_VERSION = 2
MAGIC = b"ARROW1"
_SCHEMA = pa.schema([("row", pa.int32()), ("column", pa.int32()), ("count", pa.float64())])


@dataclass(frozen=True)
class Header:
    """The metadata of a counts file.

    Attributes:
        words: The word of each row and column.
        counts: The corpus frequency of each word. These are zeros for counts imported from a matrix.
        corpus_words: The number of words in the corpus.
        symmetric: Whether the matrix is symmetric. If so, only the cells with `column <= row` are stored,
            and each also represents the transposed cell `(column, row)`.
        settings: The counting settings. It is empty if the counts were imported.
        phrases: For each pass that found phrases, the pairs of words that it joined.
    """

    words: list[str] = field(repr=False)
    counts: list[int] = field(repr=False)
    corpus_words: int
    symmetric: bool
    settings: dict[str, Any]
    phrases: list = field(default_factory=list, repr=False)


class Cooccurrences:
    """A word-by-word co-occurrence matrix. `jaxvec.train` accepts it instead of a corpus.

    Get one from `cooccur`, `load_counts` or `counts_from_matrix`. The counts stay on disk.

    Args:
        file: A counts file, open for reading bytes. It is closed when this object is garbage collected.
        name: The file's name in error messages.

    Attributes:
        header: The words, their frequencies, and the settings that the counts were computed with.
    """

    def __init__(self, file: IO[bytes], name: str) -> None:
        weakref.finalize(self, file.close)
        self._file = file
        self._name = name
        try:
            self._reader = pa.ipc.open_file(file)
            metadata = json.loads(self._reader.schema.metadata[b"jaxvec"])
            version = metadata.pop("format_version")
            if version <= FORMAT_VERSION:
                self.header = Header(**metadata)
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
            raise self._create_corruption_error(error) from None
        check_version(name, version, FORMAT_VERSION)

    @classmethod
    def write(cls, header: Header, cells: Iterable[Cells]) -> Cooccurrences:
        """Write cells to a temporary file, and open it as counts.

        Args:
            header: The words and the counting settings.
            cells: Batches of positive counts, sorted by row and then column. If `header.symmetric` is
                true, pass only those with `column <= row`.

        Returns:
            The counts. Their file is removed when they are garbage collected.
        """
        metadata = json.dumps({"format_version": FORMAT_VERSION, **vars(header)}, ensure_ascii=False)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            with pa.ipc.new_file(file, _SCHEMA.with_metadata({"jaxvec": metadata})) as writer:
                for batch in rebatch_cells(cells):
                    writer.write_batch(pa.record_batch(list(batch), schema=_SCHEMA))
            file.flush()
            on_failure.pop_all()
        return cls(file, "the counts")

    @property
    def words(self) -> list[str]:
        """The word of each row and column."""
        return self.header.words

    def __repr__(self) -> str:
        return f"Cooccurrences({len(self.words):,} words, {self.cells:,} cells)"

    @cached_property
    def cells(self) -> int:
        """The number of non-zero cells in the full matrix."""
        return sum(len(cells.rows) for cells in self.unfolded())

    def stored(self) -> Iterator[Cells]:
        """Yield the file's cells in batches, by row and then column. A symmetric file has one triangle."""
        for batch_index in range(self._reader.num_record_batches):
            try:
                batch = self._reader.get_batch(batch_index)
                batch.validate()
                cells = Cells(*(column.to_numpy() for column in batch))
            except (pa.ArrowException, OSError) as error:
                raise self._create_corruption_error(error) from None
            ids_in_range = all(0 <= ids.min() <= ids.max() < len(self.words) for ids in cells[:2])
            if not (ids_in_range and 0 < cells.values.min() <= cells.values.max() < np.inf):
                raise self._create_corruption_error("an id or a count is out of range")
            yield cells

    def unfolded(self) -> Iterator[Cells]:
        """Yield every non-zero cell in unsorted batches, with both triangles of a symmetric matrix."""
        for cells in self.stored():
            yield cells
            if self.header.symmetric:
                yield Cells(cells.columns, cells.rows, cells.values).where(cells.rows != cells.columns)

    def to_matrix(self, dtype: type = np.float64) -> "csr_array":
        """Read the whole matrix into memory.

        Args:
            dtype: The floating-point type of the values.

        Returns:
            A sparse `[words, words]` matrix. `matrix[i, j]` counts `words[j]` in the windows of `words[i]`.
        """
        from scipy import sparse  # Slow to import.

        word_count = len(self.words)
        row_lengths = np.zeros(word_count + 1, np.int64)
        columns = []
        values: list[np.ndarray] = []
        for cells in self.stored():
            row_lengths[1:] += np.bincount(cells.rows, minlength=word_count)
            columns.append(cells.columns.copy())
            values.append(cells.values.astype(dtype))
        row_offsets = np.cumsum(row_lengths).astype(sparse.get_index_dtype(maxval=2 * row_lengths.sum()))
        matrix = sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns), row_offsets), (word_count, word_count)
        )
        del columns, values
        if self.header.symmetric:
            matrix = matrix - sparse.diags_array(matrix.diagonal() / 2)
            matrix = matrix + matrix.T
        return matrix

    def save(self, path: StrPath) -> None:
        """Write the counts as one Arrow file, which `load_counts` opens.

        Args:
            path: The file to write. An existing file must be a counts file, and is unchanged if
                writing fails.
        """
        check_output(path, COUNTS_FORMAT)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as output_file:
            self._file.seek(0)
            shutil.copyfileobj(self._file, output_file, 1 << 20)

    def _create_corruption_error(self, cause: object) -> InputError:
        return InputError(
            f"{self._name} is cut short or damaged, or is not a counts file ({cause}). "
            "Copy it again, or make it with `jaxvec cooccur`."
        )


def _is_counts_file(path: Path) -> bool:
    """Return whether `path` has the Arrow signature and jaxvec's key in its schema metadata."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return False
        with suppress(pa.ArrowException, OSError):
            return b"jaxvec" in (pa.ipc.open_file(file).schema.metadata or {})
        return True  # The file is truncated, so no tool can read it.


COUNTS_FORMAT = OutputFormat("a counts file", (".counts", ".arrow", ".feather"), _is_counts_file)


def check_counts(counts: object) -> None:
    if not isinstance(counts, Cooccurrences):
        raise InputError(f"expected counts, such as jaxvec.load_counts(path), not a {type(counts).__name__}")
