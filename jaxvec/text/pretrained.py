"""Wrap a Hugging Face tokenizer, so that its tokens can be looked up like ordinary words."""

import json
from copy import copy
from functools import cached_property
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath

_INSTALL_COMMAND = 'pip install "jaxvec[huggingface]"'


def import_huggingface_library(name: str) -> Any:
    try:
        library = import_module(name)
    except ImportError:
        raise InputError(f"this operation requires the `huggingface` extra: {_INSTALL_COMMAND}") from None
    if name == "tokenizers" and not library.__version__.startswith("0."):
        raise InputError(
            f"this operation requires `tokenizers` before 1.0, as model2vec does: {_INSTALL_COMMAND}"
        )
    return library


class PretrainedTokenizer:
    """A Hugging Face tokenizer whose tokens have readable names.

    A token that starts a word is named by its plain text, and one that continues a word starts with `##`.
    So GPT-2's `Ġking` is `king`, and its `king`, as in `asking`, is `##king`.
    """

    def __init__(self, description: str) -> None:
        self.description = description  # The text of its tokenizer.json.
        self._max_length: int | None = None
        self._max_characters: int | None = None

    @classmethod
    def from_file(cls, path: StrPath) -> PretrainedTokenizer:
        try:
            return cls(
                import_huggingface_library("tokenizers")
                .Tokenizer.from_str(Path(path).read_text("utf-8-sig"))
                .to_str()
            )
        except InputError:
            raise
        except Exception as error:  # The library raises no narrower type.
            raise InputError(f"cannot read the tokenizer {path}: {error}") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PretrainedTokenizer) and other.description == self.description

    def __hash__(self) -> int:
        return hash(self.description)

    def __call__(self, line: str) -> list[str]:
        return self.split([line])[0]

    def split(self, lines: list[str]) -> list[list[str]]:
        """Split each line into token names. The unknown token is omitted."""
        return [[name for name in self.get_token_names(ids) if name] for ids in self.encode_lines(lines)]

    def encode_lines(self, lines: list[str]) -> list[list[int]]:
        """Split each line into the tokenizer's token ids, on all cores."""
        lines = [line[: self._max_characters] for line in lines]
        encoded = self._library.encode_batch_fast(lines, add_special_tokens=False)
        return [line.ids[: self._max_length] for line in encoded]

    def truncate(self, max_length: int, max_characters: int | None) -> PretrainedTokenizer:
        """Return a copy that reads at most `max_characters` of a line, and keeps `max_length` tokens."""
        _ = self.names, self._unknown_id  # The copy shares these cached values.
        tokenizer = copy(self)
        tokenizer._max_length = max_length
        tokenizer._max_characters = max_characters
        return tokenizer

    def compute_median_token_length(self) -> int:
        return int(median(map(len, self._library.get_vocab())))

    def get_token_names(self, ids: list[int]) -> list[str]:
        """Return the name of each id, or "" for the unknown token."""
        return ["" if id_ == self._unknown_id else self.names[id_] for id_ in ids]

    @cached_property
    def names(self) -> list[str]:
        """The name of each token, in order of id.

        A token that does not decode to one whole word or subword keeps its raw spelling. If a name is
        already in use, the token is named `raw spelling#id`.
        """
        library = self._library
        names: dict[str, None] = {}
        tokens = {id_: token for token, id_ in library.get_vocab().items()}
        # The marker is the character that represents the space before a word.
        marker = "Ġ" if '"ByteLevel"' in self.description else None
        if 20 * sum(token.startswith("▁") for token in tokens.values()) > len(tokens):
            marker = "▁"
        for id_ in range(max(tokens) + 1):
            name = token = tokens.get(id_, "")
            if marker and id_ not in self._special_ids:
                text = library.decoder.decode([token]).strip(" ") if library.decoder else token.lstrip(marker)
                if text.split() == [text] and "\ufffd" not in text:
                    name = text if token.startswith(marker) else f"##{text}"
            names[name if name and name not in names else f"{token}#{id_}"] = None
        return list(names)

    @cached_property
    def _library(self) -> Any:
        library = import_huggingface_library("tokenizers").Tokenizer.from_str(self.description)
        library.no_padding()
        library.no_truncation()
        return library

    @cached_property
    def _special_ids(self) -> set[int]:
        return set(self._library.get_added_tokens_decoder())

    @cached_property
    def _unknown_id(self) -> int | None:
        model = json.loads(self.description)["model"]
        return (
            self._library.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        )
