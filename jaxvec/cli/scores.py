"""Commands that score vectors."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.loading_flags import LoadingForSets, Vectors
from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.cli.query import Method
from jaxvec.cli.table_flags import LabelSeparator, TableSyntax
from jaxvec.evaluation.bootstrap import format_interval
from jaxvec.evaluation.word_scores import SCORE_COLUMNS, Evaluation
from jaxvec.text.spelling import TokenizerName

_SETS_HELP = "Files of rated word pairs or of analogies, or names such as wordsim353 and google-analogies."
TopWords = Annotated[
    int | None,
    Parameter(help="Number of most frequent words to use. Default: 300,000, plus any composable words."),
]
PairColumns = Annotated[
    tuple[str, str, str] | None,
    Parameter(help="WORD WORD RATING: the columns of rated pairs, by name or by number from 1."),
]
Encoding = Annotated[str, Parameter(help="Encoding of the test sets.")]


def evaluate(
    vectors: Vectors,
    /,
    *sets: Annotated[Path, Parameter(help=_SETS_HELP, required=True)],
    top_words: TopWords = None,
    method: Method = "3cosadd",
    sections: Annotated[bool, Parameter(help="List each section of analogies.", show_default=False)] = False,
    wordnet: Annotated[
        bool, Parameter(help="Add a row for WordNet's path similarity.", show_default=False)
    ] = False,
    encoding: Encoding = "utf-8",
    columns: PairColumns = None,
    as_json: AsJson = False,
    loading: LoadingForSets = LoadingForSets(),
) -> None:
    word_vectors = loading.load(vectors)
    thesaurus = jaxvec.WordNet() if wordnet else None
    results = [
        (
            path,
            jaxvec.evaluate(word_vectors, path, top_words, encoding, method, columns),
            thesaurus and thesaurus.evaluate(path, encoding, columns),
        )
        for path in sets
    ]
    if as_json:
        print_json(
            [
                {
                    "set": str(path),
                    **_serialize_evaluation(result),
                    **({"wordnet": _serialize_evaluation(baseline)} if baseline else {}),
                }
                for path, result, baseline in results
            ]
        )
        return
    rows = []
    for path, result, baseline in results:
        detail_results = {f"  {name}": row_result for name, row_result in result.sections.items() if sections}
        detail_results |= {"  WordNet path similarity": baseline} if baseline else {}
        for name, row_result in {path.name: result, **detail_results}.items():
            pearson = "" if row_result.pearson is None else f"{row_result.pearson:.3f}"
            rows.append((name, *row_result.cells(), pearson))
    print_table(["set", *SCORE_COLUMNS, "Pearson"], rows)


def compare(
    *vectors: Annotated[
        str, Parameter(help="Models or vector files. The first is the baseline.", required=True)
    ],
    on: Annotated[list[Path], Parameter(help=_SETS_HELP, consume_multiple=True)],
    top_words: TopWords = None,
    method: Method = "3cosadd",
    encoding: Encoding = "utf-8",
    columns: PairColumns = None,
    as_json: AsJson = False,
    loading: LoadingForSets = LoadingForSets(),
) -> None:
    vectors_by_path = {path: loading.load(path) for path in vectors}
    comparisons = []
    for path in on:
        results = jaxvec.compare(vectors_by_path, path, top_words, encoding, method, columns)
        baseline = results[vectors[0]]
        comparisons += [
            (path, name, result, None if result is baseline else result.lead_over(baseline))
            for name, result in results.items()
        ]
    if as_json:
        print_json(
            [
                {"set": str(path), "vectors": name, **_serialize_evaluation(result), "lead": lead}
                for path, name, result, lead in comparisons
            ]
        )
        return
    print_table(
        ["set", "vectors", "measure", "score", "answered by all", "95% interval", "lead over the first"],
        [
            (path.name, name, *result.cells(), format_interval(lead, "+.3f") if lead else "")
            for path, name, result, lead in comparisons
        ],
    )


def classify(
    vectors: Vectors,
    file: Annotated[Path, Parameter(help="A table of texts and labels.")],
    /,
    *,
    text_column: Annotated[str | None, Parameter(help="Its name, or its number from 1.")] = None,
    label_column: Annotated[str | None, Parameter(help="Its name, or its number from 1.")] = None,
    label_separator: LabelSeparator = None,
    syntax: TableSyntax = TableSyntax(),
    tokenizer: Annotated[TokenizerName | None, Parameter(help="Default: the model's tokenizer.")] = None,
    folds: Annotated[int, Parameter(help="Folds of cross-validation.")] = 5,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
    loading: LoadingForSets = LoadingForSets(),
) -> None:
    result = jaxvec.classify(
        loading.load(vectors),
        jaxvec.Texts(file, text_column, label_column, **syntax.get_keywords()),
        label_separator=label_separator,
        tokenizer=tokenizer,
        folds=folds,
        encoding=encoding,
    )
    if as_json:
        print_json(asdict(result))
        return
    print_table(
        [f"{result.texts:,} texts", "accuracy", "95% interval", "coverage"],
        [
            (
                "mean vectors",
                f"{result.score:.3f}",
                format_interval(result.interval),
                f"{result.coverage:.0%} of words",
            ),
            (
                "one-hot bag of words",
                f"{result.bag_of_words:.3f}",
                format_interval(result.bag_of_words_interval),
                "",
            ),
            ("most frequent label", f"{result.majority:.3f}", "", ""),
        ],
    )


def _serialize_evaluation(result: Evaluation) -> dict[str, Any]:
    names = "kind", "score", "interval", "answered", "total", "coverage", "unseen", "pearson"
    sections = {name: _serialize_evaluation(section) for name, section in result.sections.items()}
    return {name: getattr(result, name) for name in names} | {"sections": sections}
