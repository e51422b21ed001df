"""Count each word in each document."""

from typing import TYPE_CHECKING

import numpy as np

from jaxvec.text.corpus import Corpus
from jaxvec.text.runs import LINE_END

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CHUNK_SIZE = 1 << 22  # The number of ids that are read at once, unless a document is longer.


def count_documents(corpus: Corpus, max_length: int | None) -> "csr_array":
    """Build a word-by-document matrix. Each line is a document, split if over `max_length` words."""
    from scipy import sparse  # Slow to import.

    vocabulary_size = len(corpus.vocabulary.words)
    blocks = []
    start = 0
    chunk_size = _CHUNK_SIZE
    while start < corpus.length:
        ids = corpus.read(start, min(start + chunk_size, corpus.length))
        line_ends = np.flatnonzero(ids == LINE_END)
        words = ids[ids != LINE_END]
        bounds = np.concatenate([[0], line_ends - np.arange(len(line_ends))])
        if max_length:
            lines = zip(bounds.tolist(), [*bounds[1:].tolist(), len(words) + 1], strict=True)
            bounds = np.array(
                [boundary for first, last in lines for boundary in range(first, last, max_length)]
            )
        if not bounds[-1]:  # No document ends in this chunk.
            if len(line_ends):
                start += 1
            else:
                chunk_size *= 2
            continue
        token_count = int(bounds[-1])
        row_offsets = np.unique(bounds).astype(sparse.get_index_dtype(maxval=token_count))
        block = sparse.csr_array(
            (np.ones(token_count), words[:token_count], row_offsets), (len(row_offsets) - 1, vocabulary_size)
        )
        block.sum_duplicates()
        blocks.append(block.astype(np.float32))
        start += token_count + len(line_ends)
    return sparse.vstack(blocks, format="csr").T.tocsr()
