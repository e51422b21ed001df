"""Read files, archives and stdin as text chunks."""

import codecs
import io
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from xopen import xopen

from jaxvec.core.datasets import DATASETS, dataset
from jaxvec.core.errors import InputError, JaxvecError
from jaxvec.core.files import STDIN, StrPath
from jaxvec.core.progress import Report, ignore_report
from jaxvec.text.structured import detect_structured_format

ENCODED_KEY = b"jaxvec-corpus"
READ_BYTES = 1 << 21
MAX_WORD_LENGTH = 100_000
_HEAD_LENGTH = 1 << 16  # Python's csv module, which splits the head, limits a cell to twice this.
_LONG_CELL = re.compile(
    r'(?<=")(?<![^\t,;|\n]")(?![\t,;|\n])(?:[^"]|""){2000,}+(?=")'  # Within quotes.
    r'|(?<![^\t,;|:"\n])[^\t,;|:"\n]{2000,}'
)
_TABLE_SUFFIX = re.compile(r"(?i)\.([ct]sv|jsonl?|ndjson|parquet)\b")
_SHORT_WORD_END = re.compile(r"\S{,100}\s")
_COMMON_ENCODINGS = "cp949, cp1252 and utf-16 are common"
ENCODING_HINT = f"specify its encoding with --encoding ({_COMMON_ENCODINGS})"


class OpenedFile(NamedTuple):
    """A file, or a member of an archive.

    Attributes:
        name: Its name in messages.
        head: The start of its text, from which its format is recognized.
        is_complete: Whether `head` contains the entire text of the file.
        read_chunks: Yields all the text, and can be called only once. With a true argument, the chunks
            are those of `read_text`. With a false one, for a table's raw text, a word may have any length.
        parquet_path: For a Parquet file, which has no text, a path that is valid until the next file opens.
    """

    name: str
    head: str = ""
    is_complete: bool = False
    read_chunks: Callable[[bool], Iterator[str]] = lambda _: iter([])
    parquet_path: Path | None = None


def is_encoded(path: StrPath) -> bool:
    """Whether `jaxvec encode` wrote the file."""
    return has_encoded_header(read_first_bytes(path))


def read_first_bytes(path: StrPath, size: int = 512) -> bytes:
    """Return a regular file's first `size` bytes, or b"" for other paths. pathlib is slow for many files."""
    if path == STDIN or not os.path.isfile(path):  # noqa: PTH113
        return b""
    with _translate_read_errors(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(size)


def has_encoded_header(data: bytes) -> bool:
    return data.startswith(b"\xff" * 4) and ENCODED_KEY in data[:512]


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(
            f"{encoding!r} is not a text encoding. For --encoding, {_COMMON_ENCODINGS}."
        ) from None


def read_text(path: StrPath, encoding: str) -> Iterator[str]:
    """Yield a file's text, in chunks that end at a line's end or, in a very long line, between words.

    Every line ends in "\\n", including the last.
    """
    check_encoding(encoding)
    with _translate_read_errors(path) as (name, source):
        for member, stream in _open_streams(source, name):
            yield from _decode_chunks(stream.read(READ_BYTES), stream, member, encoding)


def iterate_lines(text_chunks: Iterable[str]) -> Iterator[str]:
    """Regroup `text_chunks` into whole lines, each with its newline."""
    pending_text: list[str] = []
    for chunk in text_chunks:
        *lines, remainder = chunk.split("\n")
        if lines:
            lines[0] = "".join([*pending_text, lines[0]])
            pending_text = []
        pending_text.append(remainder)
        yield from (f"{line}\n" for line in lines)


def open_text(
    path: StrPath, encoding: str, allows_any_format: bool = False, report: Report = ignore_report
) -> Generator[OpenedFile]:
    """Yield the file, or each archive member. Unless `allows_any_format`, it must be text or a table."""
    check_encoding(encoding)

    def read_chunks(data: bytes, stream: IO[bytes], member: str, limits_words: bool) -> Iterator[str]:
        with _translate_read_errors(path):
            yield from _decode_chunks(data, stream, member, encoding, limits_words)

    with _translate_read_errors(path) as (name, source):
        for member, stream in _open_streams(source, name, report=report):
            data = stream.read(max(READ_BYTES, 4))
            if data.startswith(b"PAR1") and b"\0" in data:
                with open_seekable(source, data, stream) as file:
                    yield OpenedFile(member, parquet_path=Path(file.name))
            elif not allows_any_format and (format_description := detect_structured_format(data)):
                raise InputError(f"{member} is {format_description}")
            else:
                yield OpenedFile(
                    member,
                    _decode_head(data, member, encoding),
                    len(data) < min(_HEAD_LENGTH, READ_BYTES),
                    partial(read_chunks, data, stream, member),
                )


def _decode_head(data: bytes, name: str, encoding: str) -> str:
    """Return the whole lines at the start of `data`. Long cells are abbreviated, so that rows fit."""
    is_whole = len(data) < READ_BYTES
    text = _decode_bytes(_create_decoder(encoding), data, is_whole, name, encoding, 1)
    head = text[:_HEAD_LENGTH]
    quoted_lengths = map(len, head.replace('""', "").split('"')[1::2])
    if head.count("\n") < 20 or max(quoted_lengths, default=0) > _HEAD_LENGTH // 20:
        text = _LONG_CELL.sub(lambda cell: f"{cell[0][:150].rstrip('"')} {cell[0][-150:].lstrip('"')}", text)
        head = text[:_HEAD_LENGTH]
    return head if is_whole and head == text else head[: head.rfind("\n") + 1] or head


@contextmanager
def open_seekable(path: StrPath, head: bytes, remainder: IO[bytes]) -> Iterator[IO[bytes]]:
    """Open the data as a seekable file: `path` itself if it is not compressed, or a decompressed copy."""
    if Path(path).is_file():
        with Path(path).open("rb") as plain:
            if plain.read(len(head)) == head:
                yield plain
                return
    with tempfile.NamedTemporaryFile(delete_on_close=False) as copy:
        copy.write(head)
        shutil.copyfileobj(remainder, copy)
        copy.flush()
        yield copy


@contextmanager
def open_single_file(path: StrPath) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and decompressed stream of a file, of a zip's only file, or of `ARCHIVE.zip/MEMBER`."""
    archive = next((parent for parent in Path(path).parents if parent.is_file()), None)
    if Path(path).is_dir():
        raise InputError(f"{path} is a directory. Specify one file.")
    with _translate_read_errors(archive or path) as (name, source):
        members = _list_members(source, name) if _is_zip(source) else []
        if archive:
            members = [member for member in members if archive / member == Path(path)]
            if not members:
                raise InputError(f"no such file: {path}")
        elif len(members) > 1:
            members = [m for m in members if not _is_metadata_file(PurePath(m).name)] or members
        if len(members) > 1:
            choices = ", ".join(f"{name}/{member}" for member in members[:8])
            raise InputError(f"{name} holds {len(members)} files. Name one: {choices}")
        with closing(_open_streams(source, name, members)) as streams:
            yield next(streams)


@contextmanager
def _translate_read_errors(path: StrPath) -> Iterator[tuple[str, StrPath]]:
    """Yield a file's name for messages and its real path. Any error in reading becomes an `InputError`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a file's path, not a {type(path).__name__}")
    name = "stdin" if path == STDIN else os.fspath(path)
    source = resolve_path(path)
    try:
        yield name, source
    except JaxvecError, MemoryError, Warning:
        raise
    except Exception as error:  # Each decompressor has its own error types.
        raise InputError(f"cannot read {name}: {error}. Check that it is complete and readable.") from None


def resolve_path(path: StrPath) -> StrPath:
    """Return `path` if it exists, or else download the dataset that it names and return its path."""
    if path == STDIN or os.path.exists(path):  # noqa: PTH110 (faster)
        return path
    if os.fspath(path) in DATASETS:
        return dataset(os.fspath(path))
    raise InputError(f"no such file or directory: {path}")


def exclude_metadata_files(files: list[Any], has_shards: bool = False) -> list[Any]:
    """Exclude metadata such as READMEs and licenses, if the other `files` are tables or encoded files."""
    data_files = [file for file in files if not _is_metadata_file(PurePath(file).name)]
    are_tables = all(_TABLE_SUFFIX.search(PurePath(file).name) for file in data_files)
    return data_files if (has_shards or data_files) and are_tables else files


def report_skipped(name: object, skipped: list[Any], report: Report) -> None:
    """Report the `skipped` files of the directory or archive `name`."""
    if skipped:
        examples = ", ".join(str(file) for file in skipped[:3]) + (", ..." if len(skipped) > 3 else "")
        report(
            f"Skipped {len(skipped):,} of the files in {name}, as hidden files, models or notes: {examples}"
        )


def _is_metadata_file(name: str) -> bool:
    if re.fullmatch(r"_SUCCESS|dataset_infos?\.json", name):
        return True
    return bool(re.fullmatch(r"(?i)(readme|licen[sc]e)([-.]\w{1,6})*", name)) and not _TABLE_SUFFIX.search(
        name
    )


def _is_hidden(path: PurePath) -> bool:
    """Whether the file is hidden, or is operating system metadata."""
    return any(part[0] == "." or part in ("__MACOSX", "Thumbs.db", "desktop.ini") for part in path.parts)


def is_skipped(path: PurePath) -> bool:
    """Whether the file is hidden, or is a model or a checkpoint that was saved beside the corpus."""
    return path.suffix in (".safetensors", ".checkpoint") or _is_hidden(path)


def _is_zip(path: StrPath) -> bool:
    return read_first_bytes(path, 4) in (b"PK\3\4", b"PK\5\6")


def _list_members(path: StrPath, name: str) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        members = sorted(archive.namelist(), key=PurePath)
    if {"[Content_Types].xml", "mimetype"} & set(members):
        raise InputError(f"{name} is an office document or an e-book. Save it as plain text.")
    if not (
        files := [member for member in members if member[-1] != "/" and not _is_hidden(PurePath(member))]
    ):
        raise InputError(f"the archive {name} holds no files")
    return files


def _open_streams(
    path: StrPath, name: str, members: list[str] | None = None, report: Report = ignore_report
) -> Generator[tuple[str, IO[bytes]]]:
    """Yield the name and decompressed bytes of the file, or of each member if it is a zip."""
    if not _is_zip(path):
        with xopen(path, "rb", threads=0) as stream:
            yield name, stream
        return
    with zipfile.ZipFile(path) as archive:
        if not members:
            members = exclude_metadata_files(
                [m for m in _list_members(path, name) if not is_skipped(PurePath(m))]
            )
            report_skipped(name, sorted({m for m in archive.namelist() if m[-1] != "/"} - {*members}), report)
        for member in members:
            with archive.open(member) as compressed, xopen(compressed, "rb", threads=0) as stream:
                yield f"{name}/{member}", stream


def _create_decoder(encoding: str) -> io.IncrementalNewlineDecoder:
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)


def _decode_bytes(decoder: Any, data: bytes, is_final: bool, name: str, encoding: str, line: int) -> str:
    """Decode `data`, which starts on `line` of the file `name`."""
    try:
        # Files joined with `cat` carry byte-order marks in the middle too.
        text = decoder.decode(data, is_final).replace("\ufeff", "")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            before = error.object[: error.start].decode(encoding, "replace")
            line += io.StringIO(before, newline=None).read().count("\n")
        raise InputError(
            f"{name}, line {line}: this is not {encoding} text. If it is not binary, {ENCODING_HINT}."
        ) from None
    if "\0" in text:
        raise InputError(
            f"{_locate_line(name, line, text, text.index(chr(0)))}: a NUL byte, so this looks like a "
            f"binary file or a tar archive. Give plain text, or {ENCODING_HINT}."
        )
    return text


def _locate_line(name: str, first_line: int, text: str, index: int) -> str:
    return f"{name}, line {first_line + text.count('\n', 0, index)}"


def _decode_chunks(
    data: bytes, stream: IO[bytes], name: str, encoding: str, limits_words: bool = True
) -> Iterator[str]:
    """Decode a stream into the chunks of `read_text`. `data` is its start, which was read already."""
    line = 1
    pending_text = ""
    ends_with_newline = False
    decoder = _create_decoder(encoding)
    while True:
        text = pending_text + _decode_bytes(decoder, data, not data, name, encoding, line)
        if limits_words:
            check_word_lengths(text, partial(_locate_line, name, line, text))
        if not data:
            yield text if text.endswith("\n") or (ends_with_newline and not text) else text + "\n"
            return
        if "\n" in text:
            pending_text = text[text.rindex("\n") + 1 :]
        elif not limits_words:
            pending_text = ""
        else:
            pending_text = "" if not text or text[-1].isspace() else text.rsplit(maxsplit=1)[-1]
        line += text.count("\n")
        if chunk := text[: len(text) - len(pending_text)]:
            ends_with_newline = chunk.endswith("\n")
            yield chunk
        data = stream.read(READ_BYTES)


def check_word_lengths(text: str, locate: Callable[[int], str]) -> None:
    """Reject a word longer than `MAX_WORD_LENGTH`. `locate` names an index of `text` for the message."""
    if len(text) <= MAX_WORD_LENGTH:
        return
    # A word past the limit covers at least one of these probes.
    for probe in range(0, len(text), MAX_WORD_LENGTH):
        if _SHORT_WORD_END.match(text, probe) and " " in text[max(probe - 100, 0) : probe]:
            continue
        before = text[max(probe - MAX_WORD_LENGTH, 0) : probe + 1]
        after = text[probe : probe + MAX_WORD_LENGTH + 1]
        if text[probe].isspace():
            continue
        if len(before.rsplit(maxsplit=1)[-1]) + len(after.split(maxsplit=1)[0]) - 1 > MAX_WORD_LENGTH:
            raise InputError(
                f"{locate(probe)}: more than {MAX_WORD_LENGTH:,} characters with no whitespace, which is the "
                "limit for a word. Put spaces between the words, or remove that line."
            )
