"""Train vectors whose first few dimensions are good vectors too (Kusupati et al. 2022)."""

import jax
import numpy as np

import jaxvec
from jaxvec import functional

WIDTHS = 8, 16, 64
task = functional.build(jaxvec.docstring_paragraphs(), jaxvec.SkipGram(dim=WIDTHS[-1], min_count=20))


def nested_loss(rows, batch):
    """Return the task's loss, averaged over the prefix lengths in `WIDTHS`."""
    prefixes = (jax.tree.map(lambda array, width=width: array[..., :width], rows) for width in WIDTHS)
    return sum(task.loss(prefix, batch) for prefix in prefixes) / len(WIDTHS)


def find_nearest_rows(matrix):
    """Return the indices of the 10 nearest neighbors of each of the 1,000 most frequent words."""
    normalized = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.argsort(-normalized[:1000] @ normalized.T, axis=1)[:, 1:11]


for name, loss in [("plain", task.loss), ("nested", nested_loss)]:
    matrix = functional.fit(task._replace(loss=loss), quiet=True).tables["inputs"]
    pairs = zip(find_nearest_rows(matrix), find_nearest_rows(matrix[:, : WIDTHS[0]]), strict=True)
    overlap = np.mean(
        [np.isin(full_neighbors, prefix_neighbors) for full_neighbors, prefix_neighbors in pairs]
    )
    print(f"{name}: the first {WIDTHS[0]} dimensions keep {overlap:.0%} of the neighbours")
