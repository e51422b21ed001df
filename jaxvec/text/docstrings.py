"""A corpus that needs no download: the docstrings of the standard library, NumPy, SciPy and JAX."""

import re
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from jaxvec.core.errors import InputError

_SKIPPED_DIRECTORIES = {
    "site-packages",
    "dist-packages",
    "test",
    "tests",
    "idlelib",
    "lib2to3",
    "__pycache__",
}


def docstring_paragraphs(
    libraries: Iterable[str] = ("python", "numpy", "scipy", "jax"),
) -> Iterator[list[str]]:
    """Read the docstrings of installed libraries as a small English corpus.

    The source files are read, not imported. Doctests and repeated paragraphs are excluded.

    Args:
        libraries: The import names of packages. `python` denotes the standard library.

    Yields:
        The words of each paragraph, in lower case.
    """
    roots = map(_find_library_root, [libraries] if isinstance(libraries, str) else libraries)
    seen = set()  # Some paragraphs are duplicated in hundreds of functions.
    for path in (path for root in roots for path in _iterate_source_files(root)):
        for docstring in path.read_text("utf-8", errors="replace").split('"""')[1::2]:
            for paragraph in re.split(r"\n\s*\n", docstring):
                if ">>>" not in paragraph and paragraph not in seen:
                    seen.add(paragraph)
                    yield re.findall(r"\b[a-z]+\b", paragraph.lower())


def _find_library_root(library: str) -> Path:
    if library == "python":
        return Path(sysconfig.get_path("stdlib"))
    spec = find_spec(library)
    if not spec or not spec.origin:
        raise InputError(f"no library named {library!r} is installed. Give its import name, or `python`.")
    return Path(spec.origin).parent


def _iterate_source_files(directory: Path) -> Iterator[Path]:
    for entry in sorted(directory.iterdir()):
        if entry.suffix == ".py":
            yield entry
        elif entry.is_dir() and entry.name not in _SKIPPED_DIRECTORIES:
            yield from _iterate_source_files(entry)
