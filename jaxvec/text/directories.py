"""Select the files of a corpus that is given as paths of files and directories."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from jaxvec.core.errors import InputError, warn
from jaxvec.core.files import STDIN, StrPath
from jaxvec.core.progress import Report
from jaxvec.text.sources import (
    exclude_metadata_files,
    has_encoded_header,
    is_skipped,
    read_first_bytes,
    report_skipped,
    resolve_path,
)
from jaxvec.text.structured import VECTOR_FILE_DESCRIPTION, detect_structured_format


def list_files(paths: Iterable[StrPath], report: Report | None = None) -> list[StrPath]:
    """Return the paths, with each directory replaced by the files below it in order of name.

    With `report`, the files that are skipped are counted. Those that contain data cause a warning.
    """
    files: list[StrPath] = []
    for path in paths:
        if path == STDIN:
            files.append(path)
        elif Path(path).is_dir():
            files += _select_corpus_files(Path(path), report)
        else:
            files.append(resolve_path(path))
    return files


def _select_corpus_files(directory: Path, report: Report | None) -> list[Path]:
    """Return the corpus files below `directory`, each once. Saved vectors and encoded copies are skipped."""
    texts: list[Path] = []
    encoded: list[Path] = []
    vectors: list[Path] = []
    entries = list(_walk_directory(directory, set()))
    for file in (entry for entry in entries if not is_skipped(PurePath(entry.name))):
        head = read_first_bytes(file, 1 << 15)
        if detect_structured_format(head) == VECTOR_FILE_DESCRIPTION or re.match(
            rb"\d+ \d+\n\S+ (?s:.*)\0", head
        ):
            vectors.append(file)
        else:
            (encoded if has_encoded_header(head) else texts).append(file)
    texts = exclude_metadata_files(texts, bool(encoded))
    stems = {str(file.parent / file.name.split(".")[0]) for file in texts if encoded}
    shards = [file for file in encoded if str(file.parent / file.name.split(".")[0]) not in stems]
    if texts and len(shards) > 1:
        raise InputError(
            f"{directory} contains both text, such as {texts[0].name}, and the encoded corpus "
            f"{shards[0].name}, which may be a copy of it. Specify the files to read, or separate the two."
        )
    if not texts and not shards:
        raise InputError(f"the directory {directory} holds no files. Specify text files, or their directory.")
    if report:
        if vectors:
            warn(f"skipped {len(vectors):,} files of word vectors, such as {vectors[0]}.")
        if texts and shards:
            warn(f"skipped {shards[0]}, as an encoded copy of adjacent text. Specify its path to read it.")
        classified_files = {*texts, *shards, *vectors}
        report_skipped(
            directory, [e.relative_to(directory) for e in entries if e not in classified_files], report
        )
    return texts or shards


def _walk_directory(directory: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    """Yield each file, and each hidden directory. `seen` has the visited inodes, to skip duplicate links."""
    for name in sorted(os.listdir(directory)):  # noqa: PTH208
        entry = directory / name
        if is_skipped(PurePath(name)):
            if not name.startswith(".jaxvec-"):  # jaxvec's lock files are not reported.
                yield entry
            continue
        status = os.stat(resolve_path(entry))  # noqa: PTH116
        if not status.st_ino or (status.st_dev, status.st_ino) not in seen:
            seen.add((status.st_dev, status.st_ino))
            yield from _walk_directory(entry, seen) if stat.S_ISDIR(status.st_mode) else [entry]
