"""Open any corpus as a stream of runs, or save it as one."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice, starmap
from pathlib import Path
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from jaxvec.core.datasets import DATASETS
from jaxvec.core.errors import InputError
from jaxvec.core.files import STDIN, OutputFormat, StrPath, check_output, write_atomically
from jaxvec.core.progress import Progress
from jaxvec.text.directories import list_files
from jaxvec.text.documents import (
    Reader,
    TextPart,
    are_paths,
    group_documents,
    is_column,
    is_tagged_document,
    iterate_texts,
    read_files,
)
from jaxvec.text.encoded import load_runs, load_tokenizer_name, write_runs
from jaxvec.text.guess import guess_tokenizer
from jaxvec.text.items import convert_to_list, split_array, split_sequences
from jaxvec.text.labels import Tags, list_labels
from jaxvec.text.phrases import Phrases
from jaxvec.text.runs import LINE_END, Run
from jaxvec.text.sources import READ_BYTES, check_encoding, is_encoded, iterate_lines
from jaxvec.text.spelling import IDS, Tokenizer, check_tokenizer, get_tokenizer_name, is_integer
from jaxvec.text.tables.columns import FIND_LABELS, Pairs, Texts, merge_options
from jaxvec.text.tables.sessions import Sessions, read_sessions
from jaxvec.text.tables.table import Column
from jaxvec.text.tables.table_formats import is_frame
from jaxvec.text.tokens import format_as_line, split_rows, split_text_chunks

Source = (
    StrPath | Iterable[StrPath] | Iterable[Iterable[str]] | Iterable[Iterable[int]] | Texts | Sessions | Pairs
)
GUESS = "guess"
"""A value for `tokenizer` that requests automatic selection from the text."""
ENCODED_FORMAT = OutputFormat("an encoded corpus", (".encoded", ".arrow", ".bin"), is_encoded)
_PEEKED_ROW_COUNT = 100


class Stream(NamedTuple):
    """Runs that can be read once, and the tokenization that produced them."""

    runs: Iterable[Run]
    tokenizer: Tokenizer
    phrases: Phrases = Phrases()
    tags: Tags | None = None  # These are complete only once all the runs have been read.
    columns: Mapping[str, Column] = {}  # So are these, which name the `text` and `tags` columns of a table.

    def join_phrases(self, phrases: Phrases) -> Stream:
        return self._replace(runs=phrases.join(self.runs), phrases=phrases)


def open_stream(
    source: Source, tokenizer: Tokenizer | None = None, encoding: str = "utf-8", reader: Reader | None = None
) -> Stream:
    """Open any corpus as runs.

    If `tokenizer` is None or `GUESS`, an encoded corpus keeps its saved tokenizer and token lists are
    unchanged. Other text is split at whitespace for None, and by an inferred tokenizer for `GUESS`.
    """
    reader = replace(reader or Reader(), encoding=encoding)
    if isinstance(source, Sessions):
        return _open_log(source, reader)
    if isinstance(source, Pairs):
        raise InputError("Pairs are not text, and only skip-gram trains on them. Use jaxvec.SkipGram().")
    texts, reader = _collect_tags(merge_options(source), reader)
    return _open_texts(texts, tokenizer, reader)._replace(tags=reader.tags, columns=reader.columns)


def read_lines(source: Any, reader: Reader) -> tuple[list[str], Tags | None]:
    """Return each text of a corpus as one untokenized line, and the tags if the corpus has any."""
    texts, reader = _collect_tags(merge_options(source), reader)
    paths, documents = _separate_paths(texts, reader, allows_single_words=True)
    if paths is None:
        parts = group_documents(
            "the corpus",
            map(_to_document_or_blank, documents),
            are_tokens=False,
        )
    else:
        parts = read_files(list_files(paths, reader.report), texts, reader)
    return [line[:-1] for line in iterate_lines(map(_get_text, parts))], reader.tags


def encode(
    corpus: Source,
    path: StrPath,
    tokenizer: Tokenizer | None = None,
    encoding: str = "utf-8",
    *,
    quiet: bool = False,
) -> None:
    """Tokenize a corpus once and save it, so that `train` can read the saved file instead.

    Args:
        corpus: Any corpus that `train` takes. Its tags, if it has any, are not saved.
        path: The file to write. An existing file must be empty or an encoded corpus.
        tokenizer: `whitespace`, `words`, `kiwi`, `kiwi-tags`, or a function from a line to its tokens. The
            default infers `whitespace` or `words` from the text, and leaves token lists unchanged.
        encoding: The encoding of the corpus's files.
        quiet: Whether to suppress progress output.
    """
    check_tokenizer(tokenizer or "whitespace")
    check_encoding(encoding)
    check_output(path, ENCODED_FORMAT)
    progress = Progress(quiet)
    stream = open_stream(corpus, tokenizer or GUESS, encoding, Reader(report=progress.log_message))
    if tokenizer is None and stream.tokenizer != IDS:
        progress.log_message(describe_tokenizer(stream.tokenizer))
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        runs = report_token_progress(map(Run.compact_words, stream.runs), progress, "Encoding")
        write_runs(file, runs, get_tokenizer_name(stream.tokenizer), "zstd")


def describe_tokenizer(tokenizer: Tokenizer) -> str:
    """Return the line that reports an automatic choice of `tokenizer`."""
    if tokenizer == "words":
        return "The text is taken as raw prose: lowered and split into words (--tokenizer words)."
    name = get_tokenizer_name(tokenizer)
    return f"The text is taken as tokenized: each token is kept as it is (--tokenizer {name})."


def report_token_progress(runs: Iterable[Run], progress: Progress, stage_name: str) -> Iterator[Run]:
    """Yield `runs` unchanged, and report the cumulative token count to `progress`."""
    token_count = 0
    with progress.track_stage(stage_name, unit="tokens") as update:
        for run in runs:
            yield run
            update(token_count := token_count + int(np.count_nonzero(run.ids != LINE_END)), "")


def _peek_first_token(rows: list[Any]) -> list[Any]:
    """Return the last row's first token, as a possibly empty list, without consuming the row."""
    if isinstance(rows[-1], Iterator):
        rows[-1] = list(rows[-1])
    row = convert_to_list(rows[-1])
    return list(islice(row, 1)) if isinstance(row, Iterable) else [None]


def _open_log(log: Sessions, reader: Reader) -> Stream:
    """Open a log. If the reader collects tags, they are the sessions' names."""
    record_names = (
        partial(reader.tags.extend, locate=lambda index: "a session's name") if reader.tags else None
    )
    return Stream(*read_sessions(log, reader.encoding, reader.report, record_names), tags=reader.tags)


def _collect_tags(texts: Texts, reader: Reader) -> tuple[Texts, Reader]:
    """Return `texts` with no `tags` but a column, and `reader` with `tags` only if the corpus has any."""
    tags = reader.tags or Tags()
    if not isinstance(texts.tags, str | int | None):
        tags.extend(list_labels(texts.tags), lambda index: f"tag {index}")
        return replace(texts, tags=None), replace(reader, tags=tags)
    if reader.tags and texts.tags in (None, FIND_LABELS) and _is_plain_iterable(texts.source):
        rows = iter(texts.source)
        first = list(islice(rows, 1))
        texts = replace(texts, source=chain(first, rows))
        if any(map(is_tagged_document, first)):
            return replace(texts, source=_record_tags(texts.source, tags), tags=None), reader
    return texts, replace(reader, tags=None if texts.tags is None else tags)


def _is_plain_iterable(source: Any) -> bool:
    is_special = isinstance(source, str | Mapping) or hasattr(source, "dtype") or is_column(source)
    return isinstance(source, Iterable) and not is_special and not is_frame(source)


def _record_tags(documents: Iterable[Any], tags: Tags) -> Iterator[Any]:
    for index, document in enumerate(documents):
        location = f"row {index} of the corpus"
        if not is_tagged_document(document):
            raise InputError(f"{location} is {brief(document)}, among tagged documents. Convert or drop it.")
        tags.extend([document.tags], location.format)
        yield document


def _separate_paths(
    texts: Texts, reader: Reader, allows_single_words: bool
) -> tuple[Iterable[StrPath] | None, Iterator[Any]]:
    """Return the paths that the corpus lists, or else None and its documents."""
    source = texts.source
    if isinstance(source, str | os.PathLike):
        return [source], iter([])
    documents = iterate_texts(texts, reader)
    if is_frame(source):
        return None, documents
    first = list(islice(documents, 1))
    if first and isinstance(first[0], str | os.PathLike) and not is_column(source):
        first += islice(documents, _PEEKED_ROW_COUNT - 1)
        if are_paths(first, allows_single_words):
            return map(_convert_to_path, chain(first, documents)), iter([])
    if texts.tags == FIND_LABELS:
        raise InputError(
            "the corpus is not a table, so it has no labels. Pass `tags`, with a label for each text."
        )
    if texts.text is not None or texts.tags is not None:
        raise InputError("the corpus is not a table, so it has no columns. Pass its table.")
    return None, chain(first, documents)


def _open_texts(texts: Texts, tokenizer: Tokenizer | None, reader: Reader) -> Stream:
    source: Any = texts.source
    may_be_ids = getattr(source, "ndim", 0) == 2 and texts.text is None and texts.tags is None
    if may_be_ids and (array := np.asanyarray(source)).dtype.kind in "iu":
        return Stream(split_array(array), IDS)
    paths, documents = _separate_paths(texts, reader, allows_single_words=reader.tags is not None)
    if paths is not None:
        return _open_files(paths, tokenizer, texts, reader)
    first = _peek_until(documents, lambda document: not isinstance(document, str) or bool(document))
    documents = chain(first, documents)
    if first and not isinstance(first[-1], str):
        return _split_rows(([] if isinstance(row, str) and not row else row for row in documents), tokenizer)
    checked = starmap(_check_text, enumerate(documents))
    return _split_parts(group_documents("the corpus", checked, are_tokens=False), tokenizer)


def _peek_until[Item](items: Iterator[Item], is_last: Callable[[Item], bool]) -> list[Item]:
    """Take items up to and including the first one that satisfies `is_last`."""
    peeked_items = []
    for item in items:
        peeked_items.append(item)
        if is_last(item):
            break
    return peeked_items


def _to_document_or_blank(row: Any) -> Any:
    """Convert a missing text, such as None, to "", so that row indices are preserved."""
    if isinstance(row, str):
        return row
    return list(row) if isinstance(row, Iterable) else ""


def _check_text(index: int, text: Any) -> Any:
    if not isinstance(text, str):
        raise InputError(f"row {index} of the corpus is {brief(text)}, among texts. Convert or drop it.")
    return text


def _split_rows(rows: Iterable[Any], tokenizer: Tokenizer | None) -> Stream:
    remaining_rows = iter(rows)
    peeked_rows = list(islice(remaining_rows, 1))
    while (
        peeked_rows
        and not len(first := _peek_first_token(peeked_rows))
        and (next_rows := list(islice(remaining_rows, 1)))
    ):
        peeked_rows += next_rows
    if peeked_rows and any(map(is_integer, first)):
        return Stream(split_sequences(chain(peeked_rows, remaining_rows)), IDS)
    tokenizer = "whitespace" if tokenizer is None or tokenizer == GUESS else tokenizer
    return Stream(split_rows(chain(peeked_rows, remaining_rows), tokenizer), tokenizer)


def _split_parts(parts: Iterator[TextPart], tokenizer: Tokenizer | None) -> Stream:
    """Tokenize the parts. If the first contains token lists, the corpus is treated as tokenized."""
    first = _peek_until(parts, lambda part: not isinstance(part.content, str) or not part.content.isspace())
    parts = chain(first, parts)
    if first and not isinstance(first[-1].content, str):
        return _split_rows(_iterate_token_lists(parts), tokenizer)
    if tokenizer == GUESS:
        tokenizer, parts = guess_tokenizer(parts)
    tokenizer = tokenizer or "whitespace"
    return Stream(split_text_chunks(_join_short_chunks(map(_get_text, parts)), tokenizer), tokenizer)


def _get_text(part: TextPart) -> str:
    if isinstance(part.content, str):
        return part.content
    return "".join(format_as_line(" ".join(map(str, tokens))) for tokens in part.content)


def _iterate_token_lists(parts: Iterable[TextPart]) -> Iterator[list[Any]]:
    for is_text, group in groupby(parts, lambda part: isinstance(part.content, str)):
        if is_text:
            yield from map(str.split, iterate_lines(map(_get_text, group)))
        else:
            yield from (tokens for part in group for tokens in part.content)  # type: ignore[misc]


def _join_short_chunks(text_chunks: Iterable[str]) -> Iterator[str]:
    """Join the text of small files, since each chunk has a fixed cost."""
    group: list[str] = []
    size = 0
    for chunk in text_chunks:
        group.append(chunk)
        size += len(chunk)
        if size >= READ_BYTES // 2:
            yield "".join(group)
            group = []
            size = 0
    if group:
        yield "".join(group)


def _convert_to_path(item: Any) -> StrPath:
    if isinstance(item, os.PathLike):
        return Path(item)
    if isinstance(item, str) and (item in (STDIN, *DATASETS) or os.path.exists(item)):  # noqa: PTH110 (never raises)
        return item
    raise InputError(
        f"no such file: {brief(item) if len(str(item)) > 300 else repr(item)}. If the corpus holds texts, "
        "split them into token lists, as in map(str.split, lines)."
    )


def _open_files(
    paths: Iterable[StrPath], tokenizer: Tokenizer | None, texts: Texts, reader: Reader
) -> Stream:
    files = list_files(paths, reader.report)
    saved_tokenizers = {file: load_tokenizer_name(file) for file in files if is_encoded(file)}
    if not saved_tokenizers:
        return _split_parts(read_files(files, texts, reader), tokenizer)
    if texts.tags is not None:
        raise InputError(
            f"{next(iter(saved_tokenizers))} is an encoded corpus, which stores no tags. Give the table."
        )
    selected_tokenizer = (
        next(iter(saved_tokenizers.values())) if tokenizer is None or tokenizer == GUESS else tokenizer
    )
    for file, name in saved_tokenizers.items():
        if name != get_tokenizer_name(selected_tokenizer):
            raise InputError(
                f"{file} was encoded with the tokenizer {name}, so it cannot be read with "
                f"{get_tokenizer_name(selected_tokenizer)}. Omit --tokenizer, or encode all files with "
                "one tokenizer."
            )

    def iterate_runs() -> Iterator[Run]:
        for encoded, group in groupby(files, saved_tokenizers.__contains__):
            if encoded:
                yield from chain.from_iterable(map(load_runs, group))
            else:
                yield from _split_parts(read_files(group, texts, reader), selected_tokenizer).runs

    return Stream(iterate_runs(), selected_tokenizer)
