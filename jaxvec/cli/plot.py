"""`jaxvec plot`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.loading_flags import Loading, Vectors
from jaxvec.core.errors import InputError
from jaxvec.evaluation import figures


def plot(
    vectors: Vectors,
    /,
    *words: Annotated[str, Parameter(help="Words to plot. Default: the most frequent.")],
    output: Annotated[Path, Parameter(alias="-o", help="A .png or .svg file.")],
    pair: Annotated[
        list[tuple[str, str]] | None, Parameter(help="Two words to join by an arrow; may be repeated.")
    ] = None,
    neighbours: Annotated[
        int | None,
        Parameter(alias="--neighbors", help="Neighbors per word. Default: 30 for a single word."),
    ] = None,
    top: Annotated[int, Parameter(help="Number of most frequent words to plot.")] = 100,
    projection: Annotated[
        figures.Projection, Parameter(help="pca keeps arrows parallel; tsne preserves neighborhoods.")
    ] = "pca",
    loss: Annotated[bool, Parameter(help="Draw the model's loss curve instead.", show_default=False)] = False,
    loading: Loading = Loading(),
) -> None:
    figures.check_plot_path(output, loading.list_inputs(vectors))
    if loss and (words or pair):
        raise InputError("--loss draws no words. Omit either --loss or the words and --pair.")
    if loss:
        figures.plot_loss(jaxvec.load_model(vectors), output)
        return
    word_vectors = loading.load(vectors)
    figures.plot(
        word_vectors, words, output, pairs=pair or (), neighbours=neighbours, top=top, projection=projection
    )
