"""Choose between the `whitespace` and `words` tokenizers, and check the choice on the whole corpus."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from jaxvec.core.errors import InputError
from jaxvec.text.documents import TextPart

_BUFFERED_CHARACTERS = 1 << 22  # Tokenizing starts after this much text.
_BLOCK_LENGTH = 1 << 11
_FULLY_READ_CHARACTERS = 1 << 19  # After these, one block per `_SAMPLE_STRIDE` is sampled.
_SAMPLE_STRIDE = 1 << 16
# Punctuation is attached to about one word in 10 of raw prose, and to one in 100 of tokenized text.
_RAW_PROSE_FRACTION = 0.03
_MAX_RAW_BLOCK_FRACTION = 0.01  # Tokenized text may have this much raw prose, such as a license.
# These scripts put no spaces between words. Each maps to the maximum mean word length of segmented text.
_MAX_MEAN_WORD_LENGTHS = {"\u3040-\u30ff\u3400-\u9fff": 4, "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff": 10}
_MARK = "[,.;:!?…।۔،]"  # noqa: RUF001
_CLOSING_MARK = """["')”’]"""  # noqa: RUF001
# Marks that follow two letters and end a token. A pattern that starts with the mark is searched much faster.
_ATTACHED_PUNCTUATION = re.compile(
    rf"{_MARK}(?:(?<=[^\W\d_]{{2}}.)|(?<=[^\W\d_]{{2}}{_CLOSING_MARK}.))"
    rf"{_MARK}*{_CLOSING_MARK}?(?!\S)"
)


@dataclass
class _PunctuationCounts:
    """Estimated counts over the text so far."""

    character_count: int = 0
    token_count: float = 0
    attached_count: float = 0  # Tokens such as `war,`.
    separate_count: float = 0  # Tokens that are only a comma or a period.
    raw_token_count: float = 0  # The tokens of the blocks that are clearly raw prose.
    raw_source: str = ""
    tokenized_source: str = ""

    def add_text(self, source_name: str, text: str) -> None:
        start = 0
        while start < len(text):
            is_fully_read = self.character_count + start < _FULLY_READ_CHARACTERS
            stride = _BLOCK_LENGTH if is_fully_read else _SAMPLE_STRIDE
            block = text[start : start + _BLOCK_LENGTH]
            self._add_block(source_name, block, min(stride, len(text) - start) / len(block))
            start += stride
        self.character_count += len(text)

    def is_raw(self, margin: float = 1) -> bool:
        return margin * self.attached_count > max(_RAW_PROSE_FRACTION * self.token_count, self.separate_count)

    def _add_block(self, source_name: str, block: str, weight: float) -> None:
        tokens = block.split()
        marks = _ATTACHED_PUNCTUATION.findall(block)
        attached_count = len(marks)
        separate_count = tokens.count(",") + tokens.count(".")
        self.token_count += weight * len(tokens)
        self.attached_count += weight * attached_count
        self.separate_count += weight * separate_count
        # Tokenized text keeps the periods of abbreviations, but is often lowercase and has no `war,`.
        has_other_evidence = not block.islower() or any(mark[0] != "." for mark in marks)
        if has_other_evidence and attached_count > max(
            2 * _RAW_PROSE_FRACTION * len(tokens), separate_count, 2
        ):
            self.raw_token_count += weight * len(tokens)
            self.raw_source = self.raw_source or source_name
        elif attached_count <= separate_count and tokens:
            self.tokenized_source = self.tokenized_source or source_name


def guess_tokenizer(parts: Iterable[TextPart]) -> tuple[str, Iterator[TextPart]]:
    """Return `words` for raw prose or `whitespace` for other text, and an iterator over the same `parts`.

    A long corpus is read only once, so the choice uses a prefix. The iterator raises at its end if the
    whole corpus contradicts that choice.
    """
    punctuation = _PunctuationCounts()

    def measure_parts() -> Iterator[TextPart]:
        for part in parts:
            if isinstance(part.content, str):
                punctuation.add_text(part.source_name, part.content)
            yield part

    def check_parts() -> Iterator[TextPart]:
        yield from chain(buffered, remaining)
        has_raw_blocks = punctuation.raw_token_count > _MAX_RAW_BLOCK_FRACTION * punctuation.token_count
        if not punctuation.is_raw(margin=2) if is_raw else has_raw_blocks:
            raise InputError(
                f"the corpus mixes raw prose, as in {punctuation.raw_source}, with tokenized text, as in "
                f"{punctuation.tokenized_source or 'its start'}. Give --tokenizer words, which gives `War` "
                "and `war,` one spelling, or --tokenizer whitespace, which keeps every token as it is."
            )

    remaining = measure_parts()
    buffered = []
    while punctuation.character_count < _BUFFERED_CHARACTERS and (part := next(remaining, None)):
        buffered.append(part)
    head = "".join(
        part.content[:_FULLY_READ_CHARACTERS] for part in buffered if isinstance(part.content, str)
    )
    _check_word_spacing(head[:_FULLY_READ_CHARACTERS])
    is_raw = punctuation.is_raw()
    return "words" if is_raw else "whitespace", check_parts()


def _check_word_spacing(text: str) -> None:
    if text.isascii():
        return
    character_count = sum(map(len, text.split()))
    for script, max_word_length in _MAX_MEAN_WORD_LENGTHS.items():
        runs = re.findall(f"[{script}]+", text)
        if sum(map(len, runs)) > max(character_count / 2, max_word_length * len(runs)):
            raise InputError(
                f"the text has no spaces between its words, as in {max(runs[:9], key=len)[:20]!r}. Segment "
                "it first, with jieba for Chinese, fugashi for Japanese or PyThaiNLP for Thai, or give such "
                "a function as `tokenizer`. To take each run as a word, give --tokenizer whitespace."
            )
