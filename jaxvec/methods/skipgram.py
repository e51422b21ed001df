"""Skip-gram: a word's input row predicts each word of its window."""

from jaxvec.methods.prediction_defaults import Hyperparameters
from jaxvec.methods.word_prediction import define_algorithm
from jaxvec.prediction.architecture import Architecture
from jaxvec.settings.method_settings import SkipGram

HYPERPARAMETERS = {
    "negative": Hyperparameters(
        rate=0.08, base_tile_length=8, base_batch_size=256, max_update_norm=7, large_batch_gain=1.5
    ),
    "hierarchical": Hyperparameters(
        rate=0.07,
        base_tile_length=8,
        base_batch_size=256,
        large_batch_gain=1.3,
        accelerator_step_factor=4,
    ),
    "softmax": Hyperparameters(
        rate=0.08, base_tile_length=16, base_batch_size=256, max_update_norm=2, uniform_max_update_norm=1
    ),
}


def create_architecture(settings: SkipGram) -> Architecture:
    """Skip-gram's tiles have no margins, so every word of a tile is a center."""
    return Architecture(
        hidden=lambda rows, tiles: rows["inputs"],
        weights=lambda tiles: tiles.weights,
        word_ids=lambda tiles: tiles.words,
    )


ALGORITHM = define_algorithm(create_architecture, lambda settings: HYPERPARAMETERS)
