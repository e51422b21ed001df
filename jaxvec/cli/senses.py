"""`jaxvec senses` and `jaxvec wordnet`."""

from typing import Annotated

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.loading_flags import Loading, LoadingForSets, Vectors
from jaxvec.cli.output import AsJson, print_json, print_table
from jaxvec.core.errors import InputError, UnknownWordError, check_count
from jaxvec.evaluation.usages import DEFAULT_WINDOW
from jaxvec.text.spelling import TokenizerName, escape_unprintable


def senses(
    vectors: Vectors,
    word: str,
    /,
    *,
    corpus: Annotated[
        list[str] | None,
        Parameter(help="Cluster the word's occurrences in this text.", consume_multiple=True),
    ] = None,
    sentence: Annotated[
        str | None, Parameter(help="With --corpus, print the word's sense and vector in this sentence.")
    ] = None,
    count: Annotated[
        int | None, Parameter(help="Number of senses. Default: 5 atoms, or 2 to 5 clusters.")
    ] = None,
    top: Annotated[int, Parameter(help="Number of words that describe a sense.")] = 6,
    atoms: Annotated[
        int | None, Parameter(help="Without --corpus, the number of atoms. Default: up to 1,000.")
    ] = None,
    window: Annotated[int, Parameter(help="With --corpus, the context words on each side.")] = DEFAULT_WINDOW,
    tokenizer: Annotated[TokenizerName | None, Parameter(help="Default: the model's tokenizer.")] = None,
    encoding: Annotated[str, Parameter(help="Encoding of the corpus.")] = "utf-8",
    as_json: AsJson = False,
    loading: LoadingForSets = LoadingForSets(),
) -> None:
    if not corpus and (sentence, window, tokenizer) != (None, DEFAULT_WINDOW, None):
        raise InputError("--sentence, --window and --tokenizer need --corpus")
    if corpus and atoms is not None:
        raise InputError("--atoms applies only to senses from the vectors alone. Omit --atoms or --corpus.")
    check_count("--top", top)
    word_vectors = loading.load(vectors)
    word_vectors[word]  # Raise for an unknown word before the slow computation.
    sentence_sense = None
    if corpus:
        clusters = jaxvec.Usages(word_vectors, corpus, window, tokenizer, encoding).senses(word, count, top)
        word_senses = clusters.senses
        sentence_sense = None if sentence is None else clusters.sense_in(sentence)
    else:
        word_senses = jaxvec.Atoms(word_vectors, atoms).senses(word, 5 if count is None else count, top)
    displayed_senses = {
        number: sense
        for number, sense in enumerate(word_senses, 1)
        if sentence_sense is None or sense is sentence_sense
    }
    if as_json:
        print_json(
            [
                {"sense": number, **sense._asdict(), "vector": sense.vector.tolist()}
                for number, sense in displayed_senses.items()
            ]
        )
        return
    heading, format_spec = ("share", ".0%") if corpus else ("weight", ".2f")
    rows = [
        (number, format(sense.weight, format_spec), _join_words(sense.words))
        for number, sense in displayed_senses.items()
    ]
    print_table(["sense", heading, "nearest words"], rows)
    for number, sense in displayed_senses.items():
        if sense.examples:
            print("", *(f"{number}: {escape_unprintable(example)}" for example in sense.examples), sep="\n")
    if sentence_sense:
        print("\nvector:", *(f"{value:.4f}" for value in sentence_sense.vector))


def wordnet(
    vectors: Vectors,
    word: str,
    /,
    *,
    top: Annotated[int, Parameter(help="Number of neighbors to list.")] = 10,
    as_json: AsJson = False,
    loading: Loading = Loading(),
) -> None:
    synsets = jaxvec.WordNet().synsets(word)
    word_vectors = loading.load(vectors)
    try:
        neighbors = [neighbor for neighbor, _ in word_vectors.most_similar(word, topn=top)]
    except UnknownWordError:
        if not synsets:
            raise
        neighbors = []
    if as_json:
        print_json({"neighbours": neighbors, "synsets": [synset._asdict() for synset in synsets]})
        return
    print(
        "Nearest vectors:",
        escape_unprintable(_join_words(neighbors)) or "none, since the word has no vector",
        end="\n\n",
    )
    rows = [
        (synset.part, _join_words(synset.synonyms), _join_words(synset.hypernyms), synset.definition)
        for synset in synsets
    ]
    if rows:
        print_table(["WordNet", "synonyms", "hypernyms", "meaning"], rows)
    else:
        print("WordNet lacks the word.")


def _join_words(words: list[str]) -> str:
    return ", ".join(map(str, words))
