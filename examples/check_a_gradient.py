"""Check a hand-derived gradient of negative sampling, and detect a common indexing error."""

from functools import partial

import numpy as np

import jaxvec


def add_by_indexing(table, ids, rows):
    table[ids] += rows  # A repeated id is added only once.


def compute_gradient(add, hidden, outputs, target):
    word, negatives = target
    ids = np.append(word, negatives)
    error = 1 / (1 + np.exp(-outputs[ids] @ hidden))
    error[0] -= 1
    d_outputs = np.zeros_like(outputs)
    add(d_outputs, ids, np.outer(error, hidden))
    return error @ outputs[ids], d_outputs


rng = np.random.default_rng(0)
args = rng.normal(size=3), rng.normal(size=(5, 3)), (0, np.array([2, 4, 2]))
for name, add in [("+=", add_by_indexing), ("np.add.at", np.add.at)]:
    check = jaxvec.check_gradient(
        jaxvec.losses.negative_sampling_by_id, partial(compute_gradient, add), *args
    )
    print(f"with {name}: {check}")
