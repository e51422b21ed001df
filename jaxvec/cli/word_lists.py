"""Files that list words, for `--only` and `--freeze`."""

from collections.abc import Container
from pathlib import Path

from jaxvec.core.errors import InputError
from jaxvec.text.sources import ENCODING_HINT, read_text


def read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in "".join(read_text(path, "utf-8")).split("\n") if line.strip()]
    except InputError as error:  # No flag sets a word list's encoding.
        raise InputError(str(error).replace(ENCODING_HINT, "save it as UTF-8")) from None


def split_words(lines: list[str], known_words: Container[str] = ()) -> list[str]:
    """Split each line into words, unless the whole line is a `known_words` word with spaces in it."""
    return [word for line in lines for word in ([line] if line in known_words else line.split())]
