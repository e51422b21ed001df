"""CBOW: the mean of a window's input rows predicts its center."""

from typing import Any

from jax import Array

from jaxvec.methods.prediction_defaults import Hyperparameters
from jaxvec.methods.word_prediction import define_algorithm
from jaxvec.prediction.architecture import Architecture, compute_window_means
from jaxvec.prediction.tiles import Tiles
from jaxvec.settings.method_settings import CBOW

HYPERPARAMETERS = {
    "negative": Hyperparameters(
        rate=0.25,
        base_tile_length=22,
        base_batch_size=264,
        uniform_max_update_norm=0.85,
        large_batch_gain=2,
    ),
    "hierarchical": Hyperparameters(
        rate=0.19, base_tile_length=16, base_batch_size=128, large_batch_gain=1.5, accelerator_step_factor=64
    ),
    "softmax": Hyperparameters(
        rate=0.12, base_tile_length=16, base_batch_size=256, uniform_max_update_norm=0.5
    ),
}


def create_architecture(settings: CBOW) -> Architecture:
    return Architecture(compute_hidden, weights=lambda tiles: tiles.weights.sum(axis=2) > 0)


def compute_hidden(rows: dict[str, Any], tiles: Tiles) -> Array:
    return compute_window_means(rows["inputs"], tiles.weights.astype(rows["inputs"].dtype))


ALGORITHM = define_algorithm(create_architecture, lambda settings: HYPERPARAMETERS)
