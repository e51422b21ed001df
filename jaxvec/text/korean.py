"""Split Korean text into morphemes with the Kiwi analyzer, and Hangul syllables into letters."""

import re
import unicodedata
from functools import cache
from itertools import islice
from typing import Any

from jaxvec.core.errors import InputError

# Kiwi uses one core per text, so a very long line is split into chunks, at sentence ends if possible.
_CHUNK_PATTERN = re.compile(r"(?s).{1,4000}\Z|.{1,4000}[.?!]\s|.{1,4000}\s|.{1,4000}")
_NO_FINAL_CONSONANT = "\u11a7"  # The code point before the first final consonant.


def split_morphemes(lines: list[str], tags: bool) -> list[list[str]]:
    """Return each line's morphemes, as `배` or with `tags` as `배/NNG`, analyzed on all cores."""
    line_chunks = [_CHUNK_PATTERN.findall(line) for line in lines]
    analyses = iter(_load_kiwi().tokenize(chunk for line in line_chunks for chunk in line))
    return [
        [
            "_".join((token.tagged_form if tags else token.form).split())
            for chunk in islice(analyses, len(line))
            for token in chunk
        ]
        for line in line_chunks
    ]


def decompose_syllables(word: str) -> str:
    """Decompose each syllable into three jamo, with a placeholder for a missing final (Park et al. 2018).

    >>> [len(decompose_syllables(word)) for word in ("해", "달", "a해")]
    [3, 3, 4]
    """
    return word.translate(_build_decomposition_table())


@cache
def _build_decomposition_table() -> dict[int, str]:
    syllables = range(ord("가"), ord("힣") + 1)
    return {code: unicodedata.normalize("NFD", chr(code)).ljust(3, _NO_FINAL_CONSONANT) for code in syllables}


@cache
def _load_kiwi() -> Any:
    try:
        from kiwipiepy import Kiwi
    except ImportError:
        raise InputError(
            'splitting Korean into morphemes needs the `korean` extra: pip install "jaxvec[korean]", '
            "or pip install kiwipiepy"
        ) from None
    return Kiwi(load_multi_dict=False)  # That dictionary merges a multi-word name into one token.
