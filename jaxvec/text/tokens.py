"""Convert text, or the caller's token lists, to runs."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import partial
from itertools import accumulate, batched, chain, pairwise
from reprlib import repr as brief
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxvec.core.errors import InputError
from jaxvec.core.threads import count_reader_threads, map_with_prefetch
from jaxvec.text.korean import split_morphemes
from jaxvec.text.pretrained import PretrainedTokenizer
from jaxvec.text.runs import ArrowWords, Run
from jaxvec.text.spelling import CUSTOM, FASTTEXT, IDS, KIWI, Tokenizer, normalize

RUN_TOKENS = 1 << 18
_TEXT_BATCH_SIZE = 4096

# Anything but letters, marks, digits, the underscore, the joiners of Persian and Indic words, and spaces.
PUNCTUATION = r"[^\p{L}\p{M}\p{N}_\x{200C}\x{200D}\s]"
_ARROW_TOKENIZERS = "whitespace", "words", IDS, FASTTEXT  # Implemented with Arrow's string functions.
# fastText splits at NUL, ignores the labels within a text, and stops reading at its end-of-line token.
_IGNORED_BY_FASTTEXT = r"\x00|(^|[\s\v\x00])(__label__[^\s\v\x00]*|</s>([\s\v\x00].*|$))"

Rows = tuple[list[Any], list[int], int]
"""A batch of rows: the flattened tokens, the end offset of each row, and the index of the first row."""


def split_text_chunks(text_chunks: Iterable[str], tokenizer: Tokenizer) -> Iterator[Run]:
    """Tokenize each of `text_chunks` into a run.

    Only Arrow's tokenizers run in threads: Kiwi has a thread pool, and a custom function may not be
    thread-safe.
    """
    split = partial(split_text, tokenizer=tokenizer)
    return (
        map_with_prefetch(split, text_chunks, count_reader_threads())
        if tokenizer in _ARROW_TOKENIZERS
        else map(split, text_chunks)
    )


def split_text(text: str, tokenizer: Tokenizer) -> Run:
    """Split at Unicode whitespace. The `words` tokenizer also makes a token of each punctuation mark."""
    text = normalize(text if tokenizer == FASTTEXT else text.replace("\ufeff", ""), tokenizer)
    if tokenizer not in _ARROW_TOKENIZERS:
        words, ids = _split_lines(text.split("\n"), tokenizer)
        return Run(words, ids[:-1])  # The last line continues in the next chunk.
    # `pa.array` and `to_numpy` would import pandas if it is installed, which is slow.
    data = pa.py_buffer(text.encode())
    text_array = pa.LargeStringArray.from_buffers(1, pa.py_buffer(np.array([0, data.size], np.int64)), data)
    lines = pc.split_pattern(text_array, "\n").values
    if tokenizer == "words":
        lines = pc.replace_substring_regex(lines, PUNCTUATION, r" \0 ")
    if tokenizer == FASTTEXT:
        split = pc.ascii_split_whitespace(pc.replace_substring_regex(lines, _IGNORED_BY_FASTTEXT, " "))
    else:
        split = pc.utf8_split_whitespace(lines)
    encoded = split.values.dictionary_encode()
    return Run.from_line_ends(
        ArrowWords(encoded.dictionary), np.from_dlpack(encoded.indices), np.from_dlpack(split.offsets)[1:-1]
    )


def format_as_line(text: str) -> str:
    """Convert `text` to a single line, so that it counts as one document."""
    return text.replace("\n", " ") + "\n"


def split_rows(rows: Iterable[Any], tokenizer: Tokenizer) -> Iterator[Run]:
    """Treat each row as one line's tokens. A tokenizer other than `whitespace` splits them again."""
    for tokens, ends, first_row in gather_rows(rows):
        if not _are_strings(tokens):
            index = next(index for index, token in enumerate(tokens) if not isinstance(token, str))
            raise InputError(
                f"row {first_row + bisect_right(ends, index)} of the corpus holds {brief(tokens[index])}, "
                "which is not a string. Convert it with str(), or drop it. A corpus of integers needs none."
            )
        try:
            if tokenizer in ("whitespace", IDS, CUSTOM):
                yield _create_run(tokens, ends)
            else:
                lines = (
                    " ".join(tokens[start:end]).replace("\n", " ") for start, end in pairwise([0, *ends])
                )
                yield split_text("\n".join(lines) + "\n", tokenizer)
        except UnicodeEncodeError as error:
            raise InputError(
                f"the corpus holds {error.object[error.start]!r}, which is not a character, at or after row "
                f"{first_row}. Decode the text with its own encoding."
            ) from None


def split_texts(texts: Iterable[Any], tokenizer: Tokenizer) -> Iterator[Run]:
    """Treat each text, a string or a token list, as one line. Kiwi or a function receives only strings."""
    texts = list(texts)
    batches = batched(texts, _TEXT_BATCH_SIZE, strict=False)
    if isinstance(tokenizer, PretrainedTokenizer) and _are_strings(texts):
        return map_with_prefetch(
            lambda batch: _split_lines(list(map(normalize, batch)), tokenizer), batches, threads=1
        )
    if tokenizer in _ARROW_TOKENIZERS and _are_strings(texts):
        return split_text_chunks(
            ("".join(map(format_as_line, batch)).encode(errors="ignore").decode() for batch in batches),
            tokenizer,
        )
    if tokenizer in _ARROW_TOKENIZERS:
        return split_rows(
            (
                (text.split(" ") if tokenizer == FASTTEXT else text.split())
                if isinstance(text, str)
                else text
                for text in texts
            ),
            tokenizer,
        )
    token_lists = iter(
        _apply_tokenizer([normalize(text) for text in texts if isinstance(text, str)], tokenizer)
    )
    return split_rows((next(token_lists) if isinstance(text, str) else text for text in texts), "whitespace")


def gather_rows(rows: Iterable[Any]) -> Iterator[Rows]:
    """Flatten rows of tokens into batches of about `RUN_TOKENS` tokens."""
    tokens: list[Any] = []
    ends: list[int] = []
    for row_index, row in enumerate(rows):
        if isinstance(row, str | bytes):
            raise InputError(
                f"row {row_index} of the corpus is the string {brief(row)}, not a list of tokens. "
                "Split each row, as in map(str.split, rows), or pass a file's path."
            )
        if not isinstance(row, Iterable) or isinstance(row, Mapping | Set):
            raise InputError(
                f"row {row_index} of the corpus is {brief(row)}, not a list of tokens. Convert or drop it."
            )
        tokens.extend(row)
        ends.append(len(tokens))
        if len(tokens) + len(ends) >= RUN_TOKENS:
            yield tokens, ends, row_index + 1 - len(ends)
            tokens = []
            ends = []
    if ends:
        yield tokens, ends, row_index + 1 - len(ends)


def _split_lines(lines: list[str], tokenizer: Tokenizer) -> Run:
    """Tokenize whole lines. A Hugging Face tokenizer's tokens remain integer ids, which is faster."""
    if not isinstance(tokenizer, PretrainedTokenizer):
        rows = _apply_tokenizer(lines, tokenizer)
        return _create_run(list(chain.from_iterable(rows)), list(accumulate(map(len, rows))))
    ids = tokenizer.encode_lines(lines)
    encoded = pa.array(np.fromiter(chain.from_iterable(ids), np.int32)).dictionary_encode()
    words = _normalize_words(tokenizer.get_token_names(encoded.dictionary.to_pylist()))
    return Run.from_line_ends(words, encoded.indices.to_numpy(), list(accumulate(map(len, ids))))


def _apply_tokenizer(lines: list[str], tokenizer: Tokenizer) -> list[list[str]]:
    """Split each line with Kiwi, a Hugging Face tokenizer or the user's function."""
    if tokenizer in KIWI:
        return split_morphemes(lines, tags=tokenizer == "kiwi-tags")
    if isinstance(tokenizer, PretrainedTokenizer):
        return tokenizer.split(lines)
    if isinstance(tokenizer, str) and lines:
        raise InputError(
            "these words were split by a function of your own, which files do not store. "
            "Give it again as `tokenizer`, or `whitespace` for text that is split already."
        )
    return [_validate_tokens(tokenizer(line), line) if line else [] for line in lines]  # type: ignore[operator]


def _validate_tokens(tokens: Any, line: str) -> list[str]:
    is_sequence = isinstance(tokens, Iterable) and not isinstance(tokens, str | Mapping | Set)
    if is_sequence and _are_strings(tokens := list(tokens)):
        return tokens
    raise InputError(f"the tokenizer must return a list of strings, but {brief(line)} gave {brief(tokens)}")


def _are_strings(tokens: list[Any]) -> bool:
    return all(issubclass(token_type, str) for token_type in set(map(type, tokens)))


def _create_run(tokens: list[str], ends: list[int]) -> Run:
    encoded = pa.array(tokens, pa.large_string()).dictionary_encode()
    return Run.from_line_ends(
        _normalize_words(encoded.dictionary.to_pylist()), encoded.indices.to_numpy(), ends
    )


def _normalize_words(words: list[str]) -> list[str]:
    return [normalize(word.replace("\ufeff", "")) for word in words]
