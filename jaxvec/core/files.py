"""Validate every output path, and write it atomically, with one writer at a time."""

import errno
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from jaxvec.core.errors import InputError

StrPath = str | os.PathLike[str]
STDIN = "-"

_COMPRESSION_SUFFIXES = ".gz", ".bz2", ".xz", ".zst"
# Each of these suffixes implies a format. Any other suffix is valid for every format.
_FORMAT_SUFFIX = re.compile(
    r"\.(arrow|bin|csv|feather|ftz|gguf|h5|hdf5|html|jpg|json|jsonl|kv|npy|npz|onnx|parquet|pdf|pickle|pkl|png"
    r"|avro|db|joblib|mat|ndjson|orc|pt|pth|safetensors|sqlite|svg|tar|tsv|txt|vec|xls|xlsx|xml|zip)"
)
_FLOCK_UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


class OutputFormat(NamedTuple):
    """A kind of file that jaxvec writes.

    Attributes:
        description: Its name in messages, such as "a model".
        suffixes: The suffixes that name it. The first is the default.
        is_replaceable: Whether an existing file is an earlier output of this kind.
        is_compressible: Whether a further suffix such as `.gz` compresses it.
    """

    description: str
    suffixes: tuple[str, ...]
    is_replaceable: Callable[[Path], bool]
    is_compressible: bool = False


def get_format_suffix(path: StrPath) -> str:
    """Return the lowercase suffix of `path` that precedes any suffix of compression."""
    name = PurePath(os.fspath(path).lower())
    return name.with_suffix("").suffix if name.suffix in _COMPRESSION_SUFFIXES else name.suffix


def check_output(path: StrPath, output_format: OutputFormat, inputs: Iterable[StrPath] = ()) -> None:
    """Reject an output that is one of the `inputs`, names another format, or would replace other data."""
    check_not_input(path, inputs)
    description, suffixes, is_replaceable, is_compressible = output_format
    check_writable(path)
    _check_replaceable(path, description, is_replaceable)
    last_suffix, suffix = PurePath(path).suffix.lower(), get_format_suffix(path)
    if last_suffix in _COMPRESSION_SUFFIXES and not is_compressible:
        suffix = last_suffix
    elif suffix in suffixes or not _FORMAT_SUFFIX.fullmatch(suffix):
        return
    raise InputError(
        f"cannot write {description} as {suffix}, which names another format. End {path} in "
        f"{' or '.join(suffixes)}. `jaxvec convert` writes vectors in other formats."
    )


def check_export_directory(
    path: StrPath,
    file_names: Sequence[str],
    is_export: Callable[[Path], bool] = lambda directory: True,
    inputs: Sequence[StrPath] = (),
) -> None:
    """Check the output directory of a format that has several files. `inputs` may include directories.

    Existing files are replaced only if the directory has all of `file_names`, and `is_export` accepts it.
    """
    for output in path, *(Path(path, name) for name in file_names):
        check_not_input(output, inputs)
    if not Path(path).exists():
        check_writable(Path(path))
        return
    paths = [create_directory(path) / name for name in file_names]
    is_replaceable = all(map(Path.is_file, paths)) and is_export(Path(path))
    for file_path in paths:
        check_writable(file_path)
        _check_replaceable(file_path, "part of an earlier export", lambda _: is_replaceable)


def check_not_input(path: StrPath, inputs: Iterable[StrPath]) -> None:
    input_stats = (
        os.fstat(sys.stdin.fileno()) if source == STDIN else Path(source).stat() for source in inputs
    )
    if Path(path).exists() and any(os.path.samestat(Path(path).stat(), stat) for stat in input_stats):
        raise InputError(f"the output {path} is also an input. Choose another name for it.")


def check_writable(path: StrPath) -> None:
    """Raise any error that `write_atomically(path)` would raise for `path`, without writing it."""
    with _create_temporary_directory(path):
        pass


def _check_replaceable(path: StrPath, description: str, is_replaceable: Callable[[Path], bool]) -> None:
    if Path(path).exists() and Path(path).stat().st_size and not is_replaceable(Path(path)):
        raise InputError(f"{path} exists and is not {description}. Choose another name, or remove it.")


def create_directory(path: StrPath) -> Path:
    try:
        Path(path).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create the directory {path}: {error.strerror}. Choose another name."
        ) from None
    return Path(path)


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` only if the block finishes."""
    target = Path(path).resolve()
    with _create_temporary_directory(path) as directory:
        temporary_path = directory / f"new{Path(path).suffix.lower()}"
        mode_template = directory / "mode"
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        except OSError as error:
            unchanged_note = " The existing file is unchanged." if target.exists() else ""
            raise OSError(f"cannot write {path}: {error.strerror or error}.{unchanged_note}") from None
        mode_template.touch()  # A new file copies these permissions, which follow the umask.
        shutil.copymode(target if target.exists() else mode_template, temporary_path)
        temporary_path.replace(target)


@contextmanager
def lock_output(path: StrPath) -> Iterator[None]:
    """Lock `path` until the block exits. Raise `InputError` immediately if another run holds the lock."""
    with _acquire_lock(path, _get_temporary_prefix(path).with_suffix(".run"), blocking=False):
        yield


@contextmanager
def _create_temporary_directory(path: StrPath) -> Iterator[Path]:
    """Create a hidden directory next to `path`. Under the lock, any other is stale and is removed."""
    stem = _get_temporary_prefix(path)
    with _acquire_lock(path, stem.with_suffix(".lock"), blocking=True) as is_locked:
        with _translate_os_errors(path):
            for stale_directory in (
                filter(Path.is_dir, stem.parent.glob(f"{stem.name}*")) if is_locked else []
            ):
                shutil.rmtree(stale_directory)
            directory = Path(tempfile.mkdtemp(prefix=stem.name, dir=stem.parent))
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _acquire_lock(path: StrPath, lock_path: Path, blocking: bool) -> Iterator[bool]:
    """Hold a lock that the system releases when the process dies. Yield False if the filesystem has none.

    A lock that is only a file's existence would outlive a killed process, and block every later run.
    """
    from filelock import FileLock, Timeout  # Slow to import, and queries never need it.

    with ExitStack() as stack:
        is_locked = True
        with _translate_os_errors(path):
            try:
                stack.enter_context(FileLock(lock_path, blocking=blocking, fallback_to_soft=False))
            except Timeout:
                raise InputError(
                    f"another run is training {path}. Stop it, or choose another name."
                ) from None
            except OSError as error:
                if error.errno not in _FLOCK_UNSUPPORTED:
                    raise
                is_locked = False
        try:
            yield is_locked
        finally:
            with suppress(OSError):  # Windows cannot remove an open file. There, filelock removes it.
                lock_path.unlink()


@contextmanager
def _translate_os_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another directory.") from None


def _get_temporary_prefix(path: StrPath) -> Path:
    """Return the path prefix of the temporary files for `path`, which must be writable."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(
            f"cannot write {path}: the directory {target.parent} does not exist. Create it first."
        )
    if os.fspath(path).endswith(("/", os.sep)) or (target.exists() and not target.is_file()):
        raise InputError(f"cannot write {path}: it is a directory or a device. Specify a file path.")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"cannot write {path}: the file is read-only. Choose another name.")
    return target.with_name(f".jaxvec-{zlib.crc32(os.fsencode(target.name)):08x}")
