"""`jaxvec neighbors`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from jaxvec.cli.loading_flags import Loading, Vectors
from jaxvec.cli.query import Top
from jaxvec.cli.ranked_tables import check_ranked_output, write_ranked_table
from jaxvec.core.progress import Progress

_COLUMNS = ["word", "rank", "neighbor", "cosine"]


def neighbors(
    vectors: Vectors,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o", help="A .parquet, .csv or .tsv file.")],
    top: Top = 10,
    approximate: Annotated[bool, Parameter(help="Use a FAISS index.", show_default=False)] = False,
    loading: Loading = Loading(),
) -> None:
    check_ranked_output(output, "a table of neighbors", _COLUMNS, loading.list_inputs(vectors))
    word_vectors = loading.load(vectors)
    neighbor_ids, cosines = word_vectors.neighbors(word_vectors.words, top, approximate=approximate)
    write_ranked_table(output, _COLUMNS, word_vectors.words, word_vectors.words, neighbor_ids, cosines)
    Progress().log_message(f"Wrote the neighbors of {len(word_vectors):,} words to {output}.")
