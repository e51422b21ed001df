"""Look up words in a list, with the normalization of a tokenizer."""

import difflib
import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from jaxvec.core.errors import UnknownWordError
from jaxvec.text.phrases import PHRASE_SEPARATOR, Phrases
from jaxvec.text.pretrained import PretrainedTokenizer
from jaxvec.text.spelling import FASTTEXT, IDS, Tokenizer, are_ids, normalize

# The part-of-speech tag that Kiwi puts on a morpheme, such as /NNG. A phrase has one on each of its parts.
_TAG = re.compile(r"/([WZ]_)?[A-Z]+(-[A-Z])?(?=_|$)")


class Lexicon:
    """A list of words that finds a query's row after normalizing the query as the tokenizer would.

    Args:
        words: The words, in order of row.
        tokenizer: The tokenizer that produced the words, as a name or a function.
        phrases: The phrases among the words. If there are any, the query `new york` finds `new_york`.
    """

    def __init__(
        self, words: Iterable[str], tokenizer: Tokenizer = "whitespace", phrases: Phrases | None = None
    ) -> None:
        self.words = list(words)
        self.tokenizer = tokenizer
        self.phrases = Phrases() if phrases is None else phrases

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return self.find(word) is not None

    def spelled(self, term: Any) -> Any:
        """Convert an integer id to the string that represents it in `words`.

        Args:
            term: A query of any type.

        Returns:
            The decimal string, if `term` is an integer and the words are ids. Otherwise `term` itself.
        """
        if not isinstance(term, str | bool) and self.has_ids:
            with suppress(TypeError):
                return str(operator.index(term))
        return term

    def label(self, row: int) -> Any:
        """Return the name that results use for a row.

        Args:
            row: An index into `words`.

        Returns:
            The row's word, or its id as an integer if the words are ids.
        """
        word = self.words[row]
        return int(word) if self.tokenizer == IDS and are_ids([word]) else word

    def find(self, word: object) -> int | None:
        """Find a word's row, if it has one.

        Args:
            word: The word. If it has no exact match, it is normalized as the tokenizer would.

        Returns:
            The word's index in `words`, or None if it is unknown.
        """
        if not isinstance(word := self.spelled(word), str):
            return None
        row = self._rows.get(word)
        # Imported vectors may have decomposed (NFD) accents and Hangul.
        if row is None and self.tokenizer != FASTTEXT:
            word = normalize(word, self.tokenizer)
            word = PHRASE_SEPARATOR.join(word.split()) if self.phrases else word
            row = self._rows.get(word, self._rows.get(unicodedata.normalize("NFD", word)))
        # A Hugging Face tokenizer may lowercase the text or strip accents.
        if row is None and isinstance(self.tokenizer, PretrainedTokenizer):
            tokens = self.tokenizer(f" {word}")
            return self._rows.get(tokens[0]) if len(tokens) == 1 else None
        return self._untagged.get(word) if row is None and self.tokenizer == "kiwi-tags" else row

    def rows(self, words: Iterable[str]) -> np.ndarray:
        """Look up a batch of words.

        Args:
            words: The words to find.

        Returns:
            Each word's row, `[words]`, with -1 for a word that is not in the vocabulary.
        """
        return np.array([-1 if row is None else row for row in map(self.find, words)], int)

    def index(self, word: str) -> int:
        """Find the row of a word that must be known.

        Args:
            word: The word, or an integer if the words are ids. It is looked up as in `find`.

        Returns:
            The word's index in `words`.

        Raises:
            UnknownWordError: If the word is unknown. The message suggests similar spellings.
        """
        if not isinstance(word := self.spelled(word), str):
            raise UnknownWordError(f"{word!r} is not a string. Look up one word at a time.")
        row = self.find(word)
        if row is None:
            raise self.unknown(word)
        return row

    def unknown(self, word: str) -> UnknownWordError:
        """Create the error for an unknown word, without raising it.

        Args:
            word: The word that was not found.

        Returns:
            An error whose message suggests up to three known words with similar spellings.
        """
        if self.tokenizer == IDS:
            return UnknownWordError(f"{word} is not among the {len(self):,} ids.")
        folded = normalize(word).lower()
        case_variants = [known for known in self.words if known.lower() == folded]
        suggestions = case_variants[:3] or difflib.get_close_matches(folded, self.words[:100_000], cutoff=0.7)
        hint = f" Did you mean {', '.join(map(repr, suggestions))}?" if suggestions else ""
        if self.tokenizer == "words" and len(parts := re.findall(r"\w+|\S", folded)) > 1:
            hint = f" The tokenizer `words` splits it into {', '.join(map(repr, parts))}.{hint}"
        return UnknownWordError(f"{word!r} is not among the {len(self):,} words.{hint}")

    @cached_property
    def has_ids(self) -> bool:
        """Whether every word is an integer, as after training on walks in a text file."""
        return self.tokenizer == IDS or (bool(self.words) and are_ids(self.words))

    @cached_property
    def _rows(self) -> dict[str, int]:
        return map_words_to_first_rows(self.words)

    @cached_property
    def _untagged(self) -> dict[str, int]:
        """The rows by untagged morpheme. Of several with one spelling, the first (most frequent) is used."""
        return map_words_to_first_rows([_TAG.sub("", word) for word in self.words])


def map_words_to_first_rows(words: list[str]) -> dict[str, int]:
    """Map each word to the index of its first occurrence in `words`."""
    return dict(zip(reversed(words), range(len(words) - 1, -1, -1), strict=True))
