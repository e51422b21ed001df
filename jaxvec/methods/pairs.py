"""Skip-gram's objectives on given pairs, as in word2vecf (Levy and Goldberg 2014) and LINE.

A tile holds some independent pairs. Its centers are the contexts, and its `tags` are the words' ids.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxvec.core.errors import InputError
from jaxvec.core.types import PADDING, Machine
from jaxvec.methods.customization import is_tied, tie_tables_if_requested
from jaxvec.methods.data import create_empty_model
from jaxvec.methods.pair_data import PairData
from jaxvec.methods.prediction_defaults import (
    Hyperparameters,
    compute_base_learning_rate,
    compute_tile_length,
    resolve_batches,
    select_hyperparameters,
)
from jaxvec.methods.spec import Algorithm
from jaxvec.methods.subword_tasks import add_subwords
from jaxvec.methods.warm_start import WarmStart
from jaxvec.methods.word_prediction import assemble_task
from jaxvec.optimizers.builtin import create_optimizer
from jaxvec.prediction.architecture import Architecture
from jaxvec.prediction.objective import Targets
from jaxvec.prediction.sampling import (
    compact_array,
    convert_bits_to_uniform,
    draw_random_bits,
    shuffle_groups,
)
from jaxvec.prediction.tiles import Tiles, TileShape, declare_static_field, select_step_tiles
from jaxvec.settings.fields import fill_defaults, serialize_settings
from jaxvec.settings.groups import Prediction
from jaxvec.settings.method_settings import SkipGram
from jaxvec.text.ngrams import Ngrams
from jaxvec.training.task import Task

_BASE = Hyperparameters(rate=0.15, base_tile_length=16, base_batch_size=256, max_update_norm=2)
_HYPERPARAMETERS = {
    "negative": _BASE,
    "hierarchical": _BASE._replace(accelerator_step_factor=32),
    "softmax": _BASE,
}
_DRAWS_PER_WORD = 500  # The automatic epochs draw about this many pairs for each word.
_MIN_EPOCHS, _MAX_EPOCHS = 5, 200

ARCHITECTURE = Architecture(
    hidden=lambda rows, tiles: rows["inputs"],
    weights=lambda tiles: tiles.centers != PADDING,
    ids=lambda tiles: {"inputs": tiles.tags},
    word_ids=lambda tiles: tiles.tags,
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PairSampler:
    shape: TileShape = declare_static_field()
    tiles_per_step: int = declare_static_field()

    def max_steps(self, block_length: int) -> int:
        return -(-block_length // (self.shape.centers * self.tiles_per_step))

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[Tiles, Array]:
        """Keep each record with its probability, and pack the kept ones into tiles."""
        keep_key, order_key = jax.random.split(key)
        positions = jnp.arange(len(block), dtype=jnp.int32)
        if shuffle:
            block = block[shuffle_groups(order_key, positions)]
        probabilities = jax.lax.bitcast_convert_type(block[:, 2], jnp.float32)
        draws = convert_bits_to_uniform(draw_random_bits(keep_key, (len(block),)))
        indices, count = compact_array((block[:, 0] != PADDING) & (draws < probabilities), positions)
        step_length = self.shape.centers * self.tiles_per_step
        indices = jnp.pad(indices, (0, -len(block) % step_length), constant_values=PADDING)
        records = block.take(indices.reshape(-1, self.shape.centers), 0, mode="fill", fill_value=PADDING)
        lines = jnp.broadcast_to(np.arange(self.shape.centers, dtype=np.int32), records.shape[:2])
        return Tiles(records[..., 1], lines, None, records[..., 0], None, self.shape), -(
            -count // step_length
        )

    def batch(self, tiles: Tiles, step: Array) -> Tiles:
        return select_step_tiles(tiles, step, self.tiles_per_step)


def resolve_settings(settings: SkipGram, data: PairData, machine: Machine) -> Prediction:
    word_count = max(len(data.vocabulary.words), len(data.contexts.words))
    epochs = min(max(math.ceil(_DRAWS_PER_WORD * word_count / data.size), _MIN_EPOCHS), _MAX_EPOCHS)
    settings = fill_defaults(settings, window=1, subsample=0, epochs=epochs)
    return resolve_batches(settings, _get_hyperparameters(settings), data.count_occurrences()[1], 1, machine)


def build_task(settings: SkipGram, data: PairData, start: WarmStart) -> Task:
    if start.vectors.words:
        raise InputError("training on Pairs cannot continue from a start (--start)")
    if is_tied(settings) and data.vocabulary.words != data.contexts.words:
        raise InputError(
            "outputs='tied' needs the same words and contexts. Give each pair in both directions."
        )
    tuned = _get_hyperparameters(settings)
    word_occurrences, context_occurrences = data.count_occurrences()
    counts = data.contexts.counts
    tile_length = compute_tile_length(settings, tuned)
    model = create_empty_model(settings, data, "nats per (word, context) pair")
    task = assemble_task(
        settings,
        data,
        ARCHITECTURE,
        Targets(counts, context_occurrences, counts, np.arange(len(counts)), settings.dim),
        PairSampler(TileShape(tile_length, 0, 1, "fixed"), settings.batch_size // tile_length),
        create_optimizer(settings, compute_base_learning_rate(settings, tuned, 1), tuned.max_update_norm),
        model,
    )
    task = tie_tables_if_requested(task._replace(reads=word_occurrences), settings.dim)
    ngrams = Ngrams.from_settings(serialize_settings(settings))
    return add_subwords(task, ngrams, start) if ngrams else task


def _get_hyperparameters(settings: SkipGram) -> Hyperparameters:
    return select_hyperparameters(lambda _: _HYPERPARAMETERS, settings)


ALGORITHM = Algorithm(resolve_settings, build_task)
