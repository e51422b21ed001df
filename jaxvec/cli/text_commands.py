"""Commands that work on whole texts."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.cli.table_flags import LabelSeparator, TableSyntax
from jaxvec.core.errors import check_count
from jaxvec.core.files import check_output
from jaxvec.core.progress import Progress
from jaxvec.model import load_embedder
from jaxvec.model.classification import iterate_top_labels
from jaxvec.search import INDEX_FORMAT, index_texts, is_index, load_index, read_texts
from jaxvec.text.directories import list_files
from jaxvec.text.tables.columns import Texts

Corpus = Annotated[
    str, Parameter(help="A text file with a text on each line, a table, or a directory of either.")
]
Column = Annotated[str | None, Parameter(help="Its name, or its number from 1.")]
Ids = Annotated[str | None, Parameter(help="The texts' ids. Default: their zero-based indices.")]
Encoding = Annotated[str, Parameter(help="Encoding of the texts.")]


def search(
    model: Annotated[Path, Parameter(help="Any model or vector file.")],
    corpus: Annotated[str, Parameter(help="A text file, a table, a directory of either, or a saved index.")],
    query: str,
    /,
    *,
    top: Annotated[int, Parameter(help="Number of texts to list.")] = 10,
    rerank: Annotated[int, Parameter(help="Number of top hits to rerank by word mover's distance.")] = 0,
    save: Annotated[Path | None, Parameter(help="Save the search index to this path for reuse.")] = None,
    text_column: Column = None,
    tag_column: Ids = None,
    syntax: TableSyntax = TableSyntax(),
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    if save:
        check_output(save, INDEX_FORMAT, list_files([model, corpus]))
    loaded_model = load_embedder(model)
    if is_index(Path(corpus)):
        index = load_index(loaded_model, corpus)
    else:
        source = Texts(corpus, text_column, tag_column, **syntax.get_keywords())
        index = index_texts(loaded_model, source, encoding=encoding)
    if save:
        index.save(save)
    hits = index.search(query, top, rerank)
    if as_json:
        print_json([hit._asdict() for hit in hits])
    else:
        rows = [(hit.id, f"{hit.distance if rerank else hit.cosine:.3f}", hit.text) for hit in hits]
        print_table(["id", "distance" if rerank else "cosine", "text"], rows)


def label(
    model: Annotated[Path, Parameter(help="A classifier of jaxvec's, or fastText's supervised .bin.")],
    corpus: Corpus,
    /,
    *,
    top: Annotated[int, Parameter(help="Number of labels to predict per text.")] = 1,
    text_column: Column = None,
    tag_column: Ids = None,
    syntax: TableSyntax = TableSyntax(),
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    check_count("top (--top)", top)
    loaded_model = jaxvec.load_model(model)
    source = Texts(corpus, text_column, tag_column, **syntax.get_keywords())
    ids, texts = read_texts(loaded_model, source, encoding, Progress().log_message)
    ranked = zip(ids, iterate_top_labels(loaded_model, texts, top), strict=True)
    rows = [(id_, name, probability) for id_, pairs in ranked for name, probability in pairs]
    if as_json:
        print_json([dict(zip(["id", "label", "probability"], row, strict=True)) for row in rows])
    else:
        print_table(
            ["id", "label", "probability"],
            [(id_, name, f"{probability:.3f}") for id_, name, probability in rows],
        )


def test(
    model: Annotated[Path, Parameter(help="A classifier of jaxvec's, or fastText's supervised .bin.")],
    file: Annotated[Path, Parameter(help="A table of texts and labels, or a file of __label__ lines.")],
    /,
    *,
    text_column: Column = None,
    label_column: Column = None,
    label_separator: LabelSeparator = None,
    syntax: TableSyntax = TableSyntax(),
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    source = Texts(file, text_column, label_column, **syntax.get_keywords())
    report = jaxvec.score_labels(
        jaxvec.load_model(model), source, label_separator=label_separator, encoding=encoding
    )
    if as_json:
        print_json(
            vars(report) | {"labels": {name: scores._asdict() for name, scores in report.labels.items()}}
        )
        return
    print(f"Accuracy {report.accuracy:.3f} on {report.texts:,} texts.")
    print_table([], report.rows())
