"""Commands that recommend items, and that score the recommendations."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.cli.ranked_tables import check_ranked_output, write_ranked_table
from jaxvec.cli.table_flags import Columns
from jaxvec.cli.word_lists import read_lines, split_words
from jaxvec.core.errors import InputError
from jaxvec.core.progress import Progress
from jaxvec.evaluation.ranking import RANKING_COLUMNS, Target, read_token_lists
from jaxvec.text.directories import list_files

ModelPath = Annotated[Path, Parameter(help="A skip-gram, CBOW or GloVe model.")]
Top = Annotated[int, Parameter(help="Number of items to recommend for each query.")]
Encoding = Annotated[str, Parameter(help="Encoding of the sessions' files.")]
_COLUMNS = ["query", "rank", "item", "score"]


def recommend(
    model: ModelPath,
    /,
    *items: Annotated[str, Parameter(help="The items of one basket.")],
    queries: Annotated[str | None, Parameter(help="A file with a basket on each line, or a log.")] = None,
    output: Annotated[Path | None, Parameter(alias="-o", help="A .parquet, .csv or .tsv file.")] = None,
    top: Top = 10,
    among: Annotated[Path | None, Parameter(help="A file of the only items to recommend.")] = None,
    exclude: Annotated[
        tuple[str, ...], Parameter(help="An item not to recommend; may be repeated.", show_default=False)
    ] = (),
    table: Columns = Columns(),
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    if bool(items) == bool(queries):
        raise InputError("give either the items of one basket, or a file of baskets as --queries")
    if output:
        inputs = list_files([path for path in (model, queries, among) if path])
        check_ranked_output(output, "a table of recommendations", _COLUMNS, inputs)
    loaded = jaxvec.load_model(model)
    if queries:
        names, baskets = _read_queries(loaded, table.create_source((queries,)), encoding)
    else:
        names, baskets = [" ".join(items)], [list(items)]
        if not any(item in loaded.vectors for item in items):
            raise loaded.vectors.unknown(items[0])
    words = loaded.context_words or loaded.words
    candidates = among and split_words(read_lines(among), set(words))
    rows, scores = loaded.recommend(baskets, top, candidates, [exclude] * len(baskets))  # type: ignore[arg-type]
    if unknown_count := sum(item not in loaded.vectors for basket in baskets for item in basket):
        empty_count = int((rows[:, 0] < 0).sum())
        Progress().log_message(
            f"Ignored {unknown_count:,} unknown items. {empty_count:,} queries have no result."
        )
    if output:
        write_ranked_table(output, _COLUMNS, names, words, rows, scores)
        Progress().log_message(f"Wrote the recommendations for {len(names):,} queries to {output}.")
        return
    results = [
        (names[query], int(rank) + 1, words[rows[query, rank]], float(scores[query, rank]))
        for query, rank in zip(*(rows >= 0).nonzero(), strict=True)
    ]
    first_column = 0 if queries else 2
    if as_json:
        print_json([dict(zip(_COLUMNS[first_column:], row[first_column:], strict=True)) for row in results])
    else:
        print_table(_COLUMNS[first_column:], [(*row[first_column:3], f"{row[3]:.3g}") for row in results])


def _read_queries(model: jaxvec.Model, source: Any, encoding: str) -> tuple[list[str], list[list[Any]]]:
    """Return each query's name, which is its session's or its line's number from 1, and its items."""
    if isinstance(source, jaxvec.Sessions):
        sessions = dict(source.iterate_named(encoding))
        return list(sessions), [list(map(str, items)) for items in sessions.values()]
    baskets = list(read_token_lists(model, source, encoding))
    return [str(number) for number in range(1, len(baskets) + 1)], baskets


def evaluate_ranking(
    model: ModelPath,
    /,
    *sessions: Annotated[
        str, Parameter(help="Held-out sessions: one on each line, or a log.", required=True)
    ],
    training: Annotated[
        tuple[str, ...],
        Parameter(help="The training sessions, for item-kNN; may be repeated.", show_default=False),
    ] = (),
    top: Top = 10,
    target: Annotated[Target, Parameter(help="Predict each session's last item, or a random one.")] = "next",
    context: Annotated[
        int | None, Parameter(help="Number of items in a query. Default: all the others.")
    ] = None,
    table: Columns = Columns(),
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    # The training events end where the held-out ones start, so one log can give both.
    training_table = replace(table, since=None, until=table.since)
    ranking = jaxvec.evaluate_ranking(
        jaxvec.load_model(model),
        table.create_source(sessions),
        top,
        training=training_table.create_source(training) if training else None,
        target=target,
        context=context,
        encoding=encoding,
    )
    if as_json:
        print_json(asdict(ranking))
        return
    print(
        f"The top {top} for {ranking.sessions:,} sessions, of which {ranking.unknown:,} miss for "
        "unknown items."
    )
    print_table(RANKING_COLUMNS, ranking.rows())
