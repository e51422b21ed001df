"""Commands that query vectors."""

from itertools import compress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.loading_flags import Loading, Vectors
from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.core.errors import check_count
from jaxvec.core.progress import Progress
from jaxvec.vectors.word_vectors import AnalogyMethod, Neighbors, WordVectors

Top = Annotated[int, Parameter(help="Number of words to list.")]
Method = Annotated[AnalogyMethod, Parameter(help="Add the terms' cosines, or multiply them.")]
Word = Annotated[str, Parameter(required=True)]


def similar(
    vectors: Vectors,
    /,
    *words: Annotated[str, Parameter(help="One or more words, whose unit vectors are added.", required=True)],
    minus: Annotated[
        tuple[str, ...], Parameter(help="A word to subtract; may be repeated.", show_default=False)
    ] = (),
    top: Top = 10,
    as_json: AsJson = False,
    loading: Loading = Loading(),
) -> None:
    _print_results(
        _load_vectors(loading, vectors, *words, *minus).most_similar(words, minus, top), "cosine", as_json
    )


def analogy(
    vectors: Vectors,
    a: str,
    b: str,
    c: str,
    /,
    *,
    top: Top = 10,
    method: Method = "3cosadd",
    as_json: AsJson = False,
    loading: Loading = Loading(),
) -> None:
    _print_results(
        _load_vectors(loading, vectors, a, b, c).analogy(a, b, c, top, method),
        "cosine" if method == "3cosadd" else "score",
        as_json,
    )


def similarity(
    vectors: Vectors,
    first: Annotated[str, Parameter(help="A word, or several in quotes, which count as their mean.")],
    second: str,
    /,
    *,
    as_json: AsJson = False,
    loading: Loading = Loading(),
) -> None:
    word_vectors = _load_vectors(loading, vectors, *first.split(), *second.split())
    cosine = word_vectors.similarity(
        *(text if text in word_vectors else text.split() for text in (first, second))
    )
    print_json({"cosine": cosine}) if as_json else print(f"{cosine:.3f}")


def odd_one_out(
    vectors: Vectors, /, *words: Word, as_json: AsJson = False, loading: Loading = Loading()
) -> None:
    word = _load_vectors(loading, vectors, *words).doesnt_match(words)
    print_json({"word": word}) if as_json else print_table([], [[word]])


def predict(
    model: Annotated[Path, Parameter(help="Skip-gram, CBOW, GloVe, or a language model.")],
    /,
    *context: Word,
    top: Top = 10,
    relative: Annotated[
        bool, Parameter(help="Divide out each word's frequency, as gensim does.", show_default=False)
    ] = False,
    exclude_input: Annotated[
        bool, Parameter(help="Exclude the context words from the results.", show_default=False)
    ] = False,
    as_json: AsJson = False,
) -> None:
    loaded_model = jaxvec.load_model(model)
    if "held_out" in loaded_model.settings:  # A language model.
        check_count("the number of results", top)
        text = " ".join(context)
        excluded = set(jaxvec.tokenize(loaded_model.vectors, [text])[0] if exclude_input else [])
        predictions = jaxvec.next_words(loaded_model, text, top + len(excluded), relative)
        predictions = [(word, probability) for word, probability in predictions if str(word) not in excluded][
            :top
        ]
    else:
        predictions = loaded_model.predict(context, top, relative, exclude_input)
    _print_results(predictions, "probability", as_json, ".3g")


def _load_vectors(loading: Loading, path: str, *words: str) -> WordVectors:
    """Load the vectors, and log which `words` get a vector composed from subwords, since a typo gets one."""
    vectors = loading.load(path)
    oov_words = [word for word in words if vectors.builds and word not in vectors]
    for word in compress(oov_words, vectors.lookup(oov_words)[1]):
        Progress().log_message(f"{word!r} is not in the vocabulary, so its vector is built from its parts.")
    return vectors


def _print_results(results: Neighbors, measure: str, as_json: bool, format_spec: str = ".3f") -> None:
    if as_json:
        print_json([{"word": word, measure: value} for word, value in results])
    else:
        print_table(["word", measure], [(word, format(value, format_spec)) for word, value in results])
