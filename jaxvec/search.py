"""Search texts by their vectors. docs/files.md specifies the saved index."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from jaxvec.core.errors import InputError, check_count, check_version
from jaxvec.core.files import OutputFormat, StrPath, check_output, write_atomically
from jaxvec.core.progress import Progress, Report
from jaxvec.model import Model
from jaxvec.text.bag_of_words import compute_token_ids
from jaxvec.text.documents import Reader
from jaxvec.text.labels import Tags
from jaxvec.text.stream import read_lines
from jaxvec.text.tables.columns import Texts, merge_options
from jaxvec.text.tables.table import Column
from jaxvec.vectors import transport
from jaxvec.vectors.similarity import find_top_k, normalize_rows
from jaxvec.vectors.word_vectors import WordVectors

FORMAT_VERSION = 1
_METADATA_KEY = b"jaxvec-index"


class Hit(NamedTuple):
    """A text that a search found.

    Attributes:
        id: The text's tag, or else its zero-based index.
        text: The text itself.
        cosine: The cosine between the text's vector and the query's.
        distance: The word mover's distance from the query if the hits were reranked, and otherwise None.
    """

    id: Any
    text: str
    cosine: float
    distance: float | None = None


@dataclass(frozen=True, eq=False)
class Index:
    """Texts that can be searched by their vectors. Make one with `index_texts` or `load_index`.

    Attributes:
        model: The model or word vectors that embedded the texts, and that will embed queries.
        ids: Each text's tag, or else its zero-based index.
        texts: The texts.
        vectors: `[texts, dim]`, the unit vector of each text.
    """

    model: Model | WordVectors
    ids: list[Any] = field(repr=False)
    texts: list[str] = field(repr=False)
    vectors: np.ndarray = field(repr=False)

    def search(self, query: str, topn: int = 10, rerank: int = 0) -> list[Hit]:
        """Find the texts nearest to a query by cosine.

        A text whose vector is zeros, because it has no known word, is never found.

        Args:
            query: A text with at least one known word. It is split as the model's training text was.
            topn: The number of hits to return.
            rerank: If above 0, take this many of the nearest texts (at least `topn`), and order them by word
                mover's distance. That needs the `wmd` extra.

        Returns:
            Up to `topn` hits, nearest first.
        """
        check_count("the number of results", topn)
        check_count("rerank (--rerank)", rerank, minimum=0)
        word_vectors = _get_word_vectors(self.model)
        if not word_vectors.lookup(compute_token_ids(word_vectors, [query])[1])[1].any():
            raise InputError(f"the model knows no word of the query {query!r}")
        cosines = np.where(
            self.vectors.any(axis=1), self.vectors @ normalize_rows(self.model.embed([query])[0]), -np.inf
        )
        rows = find_top_k(cosines, max(topn, rerank)).tolist()
        hits = [Hit(self.ids[row], self.texts[row], float(cosines[row])) for row in rows]
        if not rerank:
            return hits
        distances = transport.compute_word_mover_distances(word_vectors, query, [hit.text for hit in hits])
        order = np.argsort(distances, kind="stable")[:topn]
        return [hits[index]._replace(distance=float(distances[index])) for index in order]

    def save(self, path: StrPath) -> None:
        """Write the index as a Parquet table with the columns `id`, `text` and `vector`.

        Args:
            path: The file to write. It does not hold the model, which `load_index` needs too.
        """
        check_output(path, INDEX_FORMAT)
        vectors = pa.FixedSizeListArray.from_arrays(self.vectors.ravel(), self.vectors.shape[1])
        header = json.dumps({"format_version": FORMAT_VERSION, **_compute_fingerprint(self.model)})
        columns = {"id": self.ids, "text": pa.array(self.texts, pa.large_string()), "vector": vectors}
        with write_atomically(path) as temporary_path:
            pyarrow.parquet.write_table(pa.table(columns, metadata={_METADATA_KEY: header}), temporary_path)


def index_texts(
    model: Model | WordVectors,
    corpus: Any,
    *,
    text: Column | None = None,
    tags: Column | Iterable[Any] | None = None,
    encoding: str = "utf-8",
    quiet: bool = False,
) -> Index:
    """Embed texts so that they can be searched. They are all held in memory.

    Args:
        model: Any model, or word vectors.
        corpus: Files or directories of text or of tables, a table in memory, or a list of texts.
        text: For a table, the column of the texts, by name or by number from 1. By default it is detected.
        tags: The column of the texts' ids, or an id for each text. The default is its zero-based index.
        encoding: The text encoding of the files.
        quiet: Whether to suppress the report of a table's format and columns on stderr.

    Returns:
        An index to `search` or to `save`.
    """
    ids, texts = read_texts(model, merge_options(corpus, text, tags), encoding, Progress(quiet).log_message)
    return Index(model, ids, texts, normalize_rows(model.embed(texts)))


def read_texts(
    model: Model | WordVectors, corpus: Texts, encoding: str, report: Report
) -> tuple[list[Any], list[str]]:
    """Return each text's id, and the texts. The default id is the text's zero-based row index."""
    reader = Reader(encoding, report, Tags(), model.columns if isinstance(model, Model) else {})
    texts, tags = read_lines(corpus, reader)
    if tags is None:
        return list(range(len(texts))), texts
    distinct_tags, tag_indices = tags.resolve()
    if len(tag_indices) != len(texts):
        raise InputError(f"there are {len(texts):,} texts and {len(tag_indices):,} ids. Give one for each.")
    has_multiple_tags = any(len(tag) > 1 for tag in distinct_tags)
    ids = [" ".join(map(str, tag)) if has_multiple_tags else tag[0] for tag in distinct_tags]
    return [ids[index] for index in tag_indices.tolist()], texts


def load_index(model: Model | WordVectors, path: StrPath) -> Index:
    """Read an index that `Index.save` wrote.

    Args:
        model: The model or word vectors that built the index. One with different word vectors is rejected.
        path: The index's Parquet file.

    Returns:
        The index, ready to search.
    """
    if not is_index(Path(path)):
        raise InputError(
            f"{path} is not a search index, or is damaged. Make one with `jaxvec search --save`."
        )
    table = pyarrow.parquet.read_table(path)
    header = json.loads(table.schema.metadata[_METADATA_KEY])
    check_version(path, header["format_version"], FORMAT_VERSION)
    if any(header.get(key, value) != value for key, value in _compute_fingerprint(model).items()):
        raise InputError(f"another model made {path}. Give that model, or embed the texts again.")
    vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return Index(model, table["id"].to_pylist(), table["text"].to_pylist(), vectors)


def is_index(path: Path) -> bool:
    try:
        return path.is_file() and _METADATA_KEY in (pyarrow.parquet.read_schema(path).metadata or {})
    except pa.ArrowException, OSError:
        return False


INDEX_FORMAT = OutputFormat("a search index", (".parquet", ".bin"), is_index)


def _get_word_vectors(model: Model | WordVectors) -> WordVectors:
    return model.vectors if isinstance(model, Model) else model


def _compute_fingerprint(model: Model | WordVectors) -> dict[str, str]:
    """Return the word vectors' checksum and the embedding method, which is `pooled` for `WordVectors`."""
    checksum = zlib.crc32(np.ascontiguousarray(_get_word_vectors(model).matrix).data)
    method = model.method if isinstance(model, Model) else ""
    return {
        "model": f"{checksum:08x}",
        "embedding": method if method in ("doc2vec", "classifier") else "pooled",
    }
