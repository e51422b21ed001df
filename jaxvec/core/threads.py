"""Overlap calls that release the interpreter lock, as Arrow's and NumPy's do."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from jaxvec.core.limits import count_usable_cores

_MAX_READER_THREADS = 64  # Each holds a few megabytes of text, and more would wait for the file.


def count_reader_threads() -> int:
    return min(count_usable_cores(), _MAX_READER_THREADS)


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int = 2,
    buffer_size: int | None = None,
) -> Iterator[Result]:
    """Like `map`, in threads. At most `buffer_size` results wait for the reader, by default `threads`."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items, buffersize=buffer_size or threads)
