"""`jaxvec convert`."""

from typing import Annotated

from cyclopts import Parameter

from jaxvec.cli.loading_flags import Loading, Vectors
from jaxvec.core.progress import Progress
from jaxvec.vectors.formats import native
from jaxvec.vectors.formats.destinations import Format, check_destination
from jaxvec.vectors.formats.writing import save


def convert(
    vectors: Vectors,
    output: Annotated[str, Parameter(help="A file, or for projector and model2vec a directory.")],
    /,
    *,
    to: Annotated[
        Format | None, Parameter(help="The format to write. Default: by the output's suffix.")
    ] = None,
    replace_spaces: Annotated[str | None, Parameter(help="Replacement for whitespace in words.")] = None,
    dtype: Annotated[
        native.Dtype, Parameter(help="For jaxvec and model2vec: the type of each value.")
    ] = "float32",
    dim: Annotated[int | None, Parameter(help="Keep only this many dimensions.")] = None,
    loading: Loading = Loading(),
) -> None:
    to = check_destination(output, to, loading.list_inputs(vectors))
    word_vectors = loading.load(vectors)
    save(word_vectors, output, to, replace_spaces, dtype=dtype, dim=dim)
    Progress().log_message(f"Wrote {len(word_vectors):,} words to {output}, in the format {to}.")
