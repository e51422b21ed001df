"""WordNet, a manually built thesaurus, as a baseline for the vectors."""

import io
import os
import warnings
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath
from jaxvec.evaluation.question_files import Pair, read_test_set
from jaxvec.evaluation.word_scores import Evaluation, summarize_similarity

_DEBIAN_DIRECTORY = "/usr/share/wordnet"
_PARTS_OF_SPEECH = {"n": "noun", "v": "verb", "a": "adjective", "s": "adjective", "r": "adverb"}


class Synset(NamedTuple):
    """One sense of a word in WordNet.

    Attributes:
        part: The part of speech, which is `noun`, `verb`, `adjective` or `adverb`.
        synonyms: The other words that have this sense.
        hypernyms: A name for each more general sense directly above it, such as "canine" for "dog".
        definition: WordNet's definition of the sense.
    """

    part: str
    synonyms: list[str]
    hypernyms: list[str]
    definition: str


class WordNet:
    """The WordNet thesaurus, as a baseline for word vectors. It needs the `wordnet` extra.

    Args:
        folder: The directory of WordNet's database files. The default is the environment variable
            `WNSEARCHDIR`, or else `/usr/share/wordnet`, where Debian installs them.
    """

    def __init__(self, folder: StrPath | None = None) -> None:
        self._reader = _load_reader(
            Path(folder or os.environ.get("WNSEARCHDIR") or _DEBIAN_DIRECTORY).resolve()
        )

    def synsets(self, word: str) -> list[Synset]:
        """List the senses of a word.

        Args:
            word: A word or a phrase, in any case. An inflected form also finds the senses of its base form.

        Returns:
            Its senses, or an empty list if WordNet lacks the word.
        """
        return [
            Synset(
                _PARTS_OF_SPEECH[synset.pos()],
                [name for name in synset.lemma_names() if name.lower() != _format_lemma(word)],
                sorted(
                    hypernym.lemma_names()[0] for hypernym in synset.hypernyms() + synset.instance_hypernyms()
                ),
                synset.definition(),
            )
            for synset in self._reader.synsets(_format_lemma(word))
        ]

    def similarity(self, first: str, second: str) -> float:
        """Compute the path similarity of two words, from how close their senses are in WordNet's hierarchy.

        Args:
            first: A word.
            second: The word to compare it with.

        Returns:
            `1 / (1 + steps)` for the shortest path between any of their senses. It is 0 if there is no path,
            and NaN if WordNet lacks either word.
        """
        pairs = product(*(self._reader.synsets(_format_lemma(word)) for word in (first, second)))
        return max((a.path_similarity(b) or 0.0 for a, b in pairs), default=np.nan)

    def evaluate(
        self, path: StrPath, encoding: str = "utf-8", columns: Sequence[str | int] | None = None
    ) -> Evaluation | None:
        """Score path similarity on rated word pairs, as `jaxvec.evaluate` scores cosines.

        Args:
            path: A file or a named data set.
            encoding: The file's text encoding.
            columns: The columns of the two words and the rating, by name or by number from 1. By default
                they are detected.

        Returns:
            The evaluation, or None if the set holds analogies, which WordNet cannot answer.
        """
        pairs = [item for item in read_test_set(path, encoding, columns) if isinstance(item, Pair)]
        similarities = [self.similarity(*pair.words) for pair in pairs]
        ratings = [pair.rating for pair in pairs]
        return summarize_similarity(np.array(similarities), np.array(ratings)) if pairs else None


def _format_lemma(word: str) -> str:
    return "_".join(word.lower().split())


@cache
def _load_reader(directory: Path) -> Any:
    try:
        import nltk
        from nltk.corpus.reader import WordNetCorpusReader
    except ImportError:
        raise InputError(
            'WordNet needs the `wordnet` extra: pip install "jaxvec[wordnet]", or pip install nltk'
        ) from None
    if not (directory / "data.noun").is_file():
        raise InputError(
            f"there is no WordNet database in {directory}. Install it with `apt install wordnet-base`, or "
            "get it from https://wordnet.princeton.edu and set WNSEARCHDIR to its `dict` directory."
        )

    class Reader(WordNetCorpusReader):
        def open(self, file: str) -> Any:
            """Open `file`, with a stub for the unused `lexnames` (45 file names), which Debian omits."""
            return (
                io.StringIO("".join(f"{n} {n} 0\n" for n in range(45)))
                if file == "lexnames"
                else super().open(file)
            )

        def map_wn(self, version: str = "") -> None:
            """Skip NLTK's mapping between WordNet versions, which only other languages need."""

    nltk.data.path.append(str(directory))  # NLTK reads only the directories in this list.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The multilingual functions")
        return Reader(str(directory), None)
