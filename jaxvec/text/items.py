"""Convert sequences of integer ids to runs. Only the distinct ids are converted to strings."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from reprlib import repr as brief
from typing import Any

import numpy as np
import pyarrow as pa

from jaxvec.core.errors import InputError
from jaxvec.text.runs import ArrowWords, Run
from jaxvec.text.spelling import is_integer
from jaxvec.text.tokens import RUN_TOKENS, gather_rows


def convert_to_list(row: Any) -> Any:
    """Convert an array to a Python list, without its masked elements. Return other values unchanged."""
    row = row.compressed() if isinstance(row, np.ma.MaskedArray) else row
    return row.tolist() if hasattr(row, "tolist") else row


def split_array(array: np.ndarray) -> Iterator[Run]:
    """Convert a 2-D array of integers, with a sequence in each row, to runs."""
    rows_per_run = RUN_TOKENS // (array.shape[1] + 1) + 1
    for start in range(0, len(array), rows_per_run):
        batch = array[start : start + rows_per_run]
        is_unmasked = ~np.ma.getmaskarray(batch)
        yield _create_run(np.asarray(batch)[is_unmasked], np.cumsum(is_unmasked.sum(axis=1)), start)


def split_sequences(rows: Iterable[Any]) -> Iterator[Run]:
    for tokens, ends, first_row in gather_rows(map(convert_to_list, rows)):
        if not all(map(is_integer, {type(token): token for token in tokens}.values())):
            index = next(index for index, token in enumerate(tokens) if not is_integer(token))
            raise InputError(
                f"row {first_row + bisect_right(ends, index)} of the corpus holds {brief(tokens[index])}, "
                "among integer ids. Drop it, or make every token an integer or every token a string."
            )
        try:
            ids = np.array(tokens, np.int64)
        except OverflowError:
            ids = np.array([str(token) for token in tokens])
        yield _create_run(ids, np.array(ends), first_row)


def _create_run(ids: np.ndarray, ends: np.ndarray, first_row: int) -> Run:
    multi_token_rows = np.flatnonzero(np.diff(ends, prepend=0) > 1)
    row_ends = ends[multi_token_rows]
    padded_rows = multi_token_rows[(ids[row_ends - 1] == -1) & (ids[row_ends - 2] == -1)]
    if len(padded_rows):
        raise InputError(
            f"row {first_row + padded_rows[0]} of the corpus ends in -1, -1, which looks like padding. "
            "Mask it, as in numpy.ma.masked_equal(array, -1), or give rows of different lengths."
        )
    encoded = pa.array(ids).dictionary_encode()
    return Run.from_line_ends(
        ArrowWords(encoded.dictionary.cast(pa.large_string())), encoded.indices.to_numpy(), ends
    )
