"""The interface of an objective."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxvec.core.types import Sampler
from jaxvec.prediction.tiles import Tiles, TileSampler
from jaxvec.settings.custom_objective import OutputInit
from jaxvec.settings.groups import Prediction

Loss = Callable[[Array, Any, Array, Any], Array]
"""`(hidden, outputs, weights, batch) -> summed loss`, where `outputs` holds the rows that `ids` names."""


class Objective(NamedTuple):
    """Functions that score hidden vectors, `[tiles, hidden vectors, width]`, against a tile's centers.

    Attributes:
        rows: The number of rows in the table `outputs`.
        sampler: Wraps a sampler of tiles, to add the objective's other inputs, such as negatives.
        ids: Returns the output rows that a batch reads.
        loss: The loss if each center has its own hidden vector. The weights are `[tiles, centers]`.
        pair_loss: The loss if each hidden vector predicts each center. The weights are
            `[tiles, hidden vectors, centers]`.
        untrained_loss: The loss of one prediction before training, if that is known.
        cost: The time that a word takes, relative to default skip-gram.
        predictions: Returns the number of predictions, from the weights and the batch.
        supports_bfloat16: Whether the losses take rows in bfloat16.
        initial_outputs: How the table `outputs` is initialized, or `tied` if `inputs` serves as it.
        initial_norm: The norm of the initial random rows, if they must not be near zero.
        has_biases: Whether there is a table `output_biases`, which has the same ids as `outputs`.
        select_outputs: Takes all the gathered rows, and the ids of the hidden vectors' words or None. It
            returns the losses' argument `outputs`.
        paddable: Whether columns of zeros leave the loss unchanged, and get zero gradients.
    """

    rows: int
    sampler: Callable[[TileSampler], Sampler]
    ids: Callable[[Any], Any]
    loss: Loss
    pair_loss: Loss
    untrained_loss: float | None
    cost: float
    predictions: Callable[[Array, Any], Array] = lambda weights, batch: weights.sum()
    supports_bfloat16: bool = True
    initial_outputs: OutputInit = "zeros"
    initial_norm: float | None = None
    has_biases: bool = False
    select_outputs: Callable[[dict[str, Any], Array | None], Any] = lambda rows, word_ids: rows["outputs"]
    paddable: bool = True


class Targets(NamedTuple):
    """The words that an objective predicts, and the width of their rows."""

    counts: np.ndarray  # Each word's count in the data.
    occurrences: np.ndarray  # The expected number of times that an epoch predicts each word.
    model_counts: np.ndarray  # The counts of the model's words, which include those of a warm start.
    model_rows: np.ndarray  # Each word's index in `model_counts`.
    width: int  # The length of an output row.


class FrozenOutputs(NamedTuple):
    """An objective on a trained table `outputs`, with no random samples, for inference."""

    arrays: dict[str, Any]  # What `loss` needs, apart from the table.
    loss: Callable[[dict[str, Array], Array, Tiles, Array, Array], Array]
    """`(arrays and outputs, step index, tiles, hidden, weights) -> summed loss`"""


class ObjectiveFactory(NamedTuple):
    """An objective's constructors and its rules for automatic settings. Each objective's module has one.

    Attributes:
        name: The key of the objective in a method's table of hyperparameters.
        create: Takes the settings, the targets and the tile length, and returns the objective.
        freeze: Takes the settings, the word counts, the table `outputs` and a step count, and returns the
            objective for inference.
        compute_min_tile_length: Returns the minimum number of centers in a tile of a pairwise method.
        compute_max_batch_size: Returns the upper bound on the automatic `batch_size`, for a vocabulary size.
        resolve_samples: Takes the settings, the tile length and a tile count. It returns the final tile count
            of a step, and `shared_negatives`.
        count_gradient_terms: Returns the number of terms of a prediction's gradient, relative to the default.
        compute_max_row_frequency: Takes the words' occurrences. It returns the relative frequency of the
            output row that limits the rate of plain SGD.
    """

    name: str
    create: Callable[[Prediction, Targets, int], Objective]
    freeze: Callable[[Prediction, np.ndarray, np.ndarray, int], FrozenOutputs]
    compute_min_tile_length: Callable[[Prediction], int] = lambda settings: 0
    compute_max_batch_size: Callable[[int], int] = lambda word_count: sys.maxsize
    resolve_samples: Callable[[Prediction, int, int], tuple[int, Any]] = lambda _, __, count: (count, None)
    count_gradient_terms: Callable[[Prediction], float] = lambda settings: 1
    compute_max_row_frequency: Callable[[np.ndarray], float] = lambda counts: counts.max() / counts.sum()
