"""Tokenizer names, and the word normalization that training and queries share."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Literal, get_args

from jaxvec.core.errors import InputError

TokenizerName = Literal["whitespace", "words", "kiwi", "kiwi-tags"]
Tokenizer = str | Callable[[str], Iterable[str]]
KIWI = "kiwi", "kiwi-tags"
CUSTOM = "custom"  # A file records this name for a tokenizer that was a function.
IDS = "ids"  # The corpus was integers, and each word is one of them in decimal.
ID_PATTERN = "0|-?[1-9][0-9]*"
FASTTEXT = "fasttext"  # A classifier from fastText splits at ASCII whitespace, and normalizes nothing.
INTERNAL_TOKENIZERS = CUSTOM, IDS, FASTTEXT  # Only a model supplies these names.


def check_tokenizer(tokenizer: object) -> None:
    if not callable(tokenizer) and tokenizer not in (*get_args(TokenizerName), *INTERNAL_TOKENIZERS):
        names = ", ".join(get_args(TokenizerName))
        raise InputError(f"the tokenizer must be one of {names}, or a function, not {tokenizer!r}")


def get_tokenizer_name(tokenizer: Tokenizer) -> str:
    return tokenizer if isinstance(tokenizer, str) else CUSTOM


def normalize(text: str, tokenizer: Tokenizer = "whitespace") -> str:
    """Compose accents and Hangul (NFC), and lowercase `text` for the `words` tokenizer."""
    if tokenizer == FASTTEXT:
        return text
    return unicodedata.normalize(
        "NFC", text.replace("İ", "i").replace("I\u0307", "i").lower() if tokenizer == "words" else text
    )


def are_ids(words: Iterable[str]) -> bool:
    """Whether every word is an integer, written as Python writes it."""
    return all(re.fullmatch(ID_PATTERN, word) for word in words)


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def unquote_cell(cell: str) -> str:
    """Remove CSV quoting from `cell`: strip the enclosing quotes, and unescape doubled quotes."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*+"', cell) else cell


def escape_unprintable(text: str) -> str:
    r"""Return `text` with tabs, newlines and other unprintable characters as escapes, such as `\t`."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def infer_key_tokenizer(keys: list[str]) -> str:
    """Return the tokenizer for keys that no tokenizer produced, such as tags: `IDS` for integers."""
    return IDS if are_ids(keys) else "whitespace"
