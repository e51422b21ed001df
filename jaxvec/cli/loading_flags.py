"""The argument and the flags of every command that reads vectors."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import jaxvec
from jaxvec.cli.word_lists import read_lines, split_words
from jaxvec.core.errors import warn

if TYPE_CHECKING:
    from jaxvec.vectors.word_vectors import WordVectors

Vectors = Annotated[str, Parameter(help="A jaxvec model, or a word2vec, GloVe or fastText file.")]


@dataclass(frozen=True, kw_only=True)
class _Selection:
    words_file: Annotated[
        Path | None,
        Parameter(name="--words-file", help="For a .npy or a projector TSV: its words, or a vocab.json."),
    ] = None
    limit: Annotated[int | None, Parameter(help="Read only the first LIMIT rows.")] = None
    only: Annotated[Path | None, Parameter(help="Keep only the words that this UTF-8 file lists.")] = None
    table: Annotated[
        Literal["inputs", "outputs", "sum"] | None, Parameter(help="Which of a model's tables to use.")
    ] = None

    def list_inputs(self, path: str) -> list[Path]:
        """Return the files and the directory that loading `path` reads. It may be a member of an archive."""
        files = [
            candidate
            for candidate in (Path(path), *Path(path).parents, self.only, self.words_file)
            if candidate
        ]
        if Path(path).is_dir():
            return [Path(path), *filter(Path.is_file, [*files, *Path(path).rglob("*")])]
        return list(filter(Path.is_file, files))

    def read(self, path: str, encoding: str) -> "WordVectors":
        lines = read_lines(self.only) if self.only else []
        only = [*lines, *split_words(lines)] if self.only else None
        vectors = jaxvec.load(
            path,
            words=self.words_file,
            limit=self.limit,
            only=only,
            encoding=encoding,
            table=self.table,
            mmap=True,
        )
        if missing_words := [word for word in split_words(lines, vectors) if word not in vectors]:
            warn(
                f"{path} lacks {len(missing_words):,} of the words in {self.only}, "
                f"such as {missing_words[0]!r}."
            )
        return vectors


@Parameter(name="*", group="Reading the vectors")
@dataclass(frozen=True, kw_only=True)
class Loading(_Selection):
    encoding: Annotated[str, Parameter(help="Encoding of the words.")] = "utf-8"

    def load(self, path: str) -> "WordVectors":
        return self.read(path, self.encoding)


@Parameter(name="*", group="Reading the vectors")
@dataclass(frozen=True, kw_only=True)
class LoadingForSets(_Selection):
    """For a command whose `--encoding` is that of its test sets."""

    vectors_encoding: Annotated[str, Parameter(help="Encoding of the words.")] = "utf-8"

    def load(self, path: str) -> "WordVectors":
        return self.read(path, self.vectors_encoding)
