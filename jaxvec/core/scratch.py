"""Keep arrays in a temporary file."""

import os
import tempfile
import weakref
from threading import Lock

import numpy as np


class TemporaryArrayFile:
    """A temporary file that threads may share. It is removed once nothing refers to it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = Lock()
        weakref.finalize(self, self._file.close)

    def write(self, array: np.ndarray, offset: int | None = None) -> int:
        """Write at `offset`, or else at the end. Return the offset at which the array starts."""
        data = memoryview(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        with self._lock:
            start = self._file.seek(0, os.SEEK_END) if offset is None else self._file.seek(offset)
            while data:
                data = data[self._file.write(data) :]
        return start

    def read_into(self, array: np.ndarray, offset: int) -> np.ndarray:
        """Read into `array`, up to the end of the file, and return it."""
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.data)
        return array
