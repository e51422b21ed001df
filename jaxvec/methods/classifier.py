"""fastText's classifier: the mean of a text's features' rows predicts its label, or each of its labels.

The table `inputs` has the words' rows, then one for the end of a text, and then those of the buckets in use.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxvec import losses
from jaxvec.core.errors import InputError
from jaxvec.core.limits import check_memory
from jaxvec.core.scratch import TemporaryArrayFile
from jaxvec.core.threads import count_reader_threads, map_with_prefetch
from jaxvec.core.types import PADDING, Machine, Tables, Uniform, Whole
from jaxvec.methods.data import create_empty_model
from jaxvec.methods.spec import Algorithm
from jaxvec.methods.warm_start import WarmStart, merge_models, merge_vocabularies
from jaxvec.model import Model
from jaxvec.optimizers.builtin import create_optimizer
from jaxvec.prediction.sampling import shuffle_groups
from jaxvec.prediction.tiles import declare_static_field, select_step_tiles
from jaxvec.settings.fields import fill_defaults, serialize_settings
from jaxvec.settings.groups import MAX_BATCH_SIZE
from jaxvec.settings.method_settings import Classifier
from jaxvec.text.bags import FeatureHashing, compute_text_features, compute_token_features
from jaxvec.text.corpus import Corpus
from jaxvec.text.labels import Label, format_label, sort_labels
from jaxvec.text.ngrams import Ngrams
from jaxvec.text.runs import LINE_END
from jaxvec.training.defaults import choose_batch_size, resolve_learning_rate, resolve_workers
from jaxvec.training.task import Task, create_random_rows

_MAX_UPDATE_NORM = 5  # The approximate limit on the norm of a row's update in one step.

# The number of features in a tile. In a block, a tile's row holds its features, and then its text's index,
# tag and tile count.
FEATURES_PER_TILE = 8
_RECORD_WIDTH = FEATURES_PER_TILE + 3
_PASSAGES_PER_GROUP = 32
_DEFAULT_DIM = 100
_LARGE_TEXT_COUNT = 100_000  # From this many texts, the defaults take fewer epochs and dimensions.
_DIMENSIONS_PER_LABEL = 4  # The model is linear, so its rank is at most the label count.
BASE_LEARNING_RATE = 0.5


class BagBatch(NamedTuple):
    """The tiles of one step. A text fills one or more consecutive tiles.

    A text that is split between two steps counts partly in each.
    """

    features: Int[Array, "tiles features"]
    texts: Int[Array, " tiles"]  # The index of each tile's text within the step.
    tags: Int[Array, " tiles"]
    sizes: Int[Array, " tiles"]  # The total tile count of each tile's text.


class Bags:
    """A tagged corpus as tiles of features, which are computed once and kept in a temporary file.

    `features` takes word ids, and returns each feature's text index and its row index in `inputs`.
    """

    def __init__(
        self, corpus: Corpus, features: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        self.vocabulary = corpus.vocabulary
        self.unit = "words"
        self.size = corpus.size
        self.length = corpus.length
        self.tags = corpus.tags
        self.corpus = corpus
        self._file = TemporaryArrayFile()
        tile_counts = []
        for records, counts in _map_passages(partial(_compute_records, corpus, features), corpus):
            self._file.write(records)
            tile_counts.append(counts)
        self.tiles = np.concatenate(tile_counts)  # The number of tiles that each passage fills.
        self._first_tiles = np.cumsum(self.tiles) - self.tiles

    def iterate_arrays(self) -> Iterable[np.ndarray]:
        return self.corpus.iterate_arrays()

    def partition_blocks(self, blocks: int, random: np.random.Generator) -> list[Callable[[], np.ndarray]]:
        order = random.permutation(len(self.tiles))
        ends = np.cumsum(self.tiles[order])
        split_indices = np.searchsorted(ends, ends[-1] * np.arange(1, blocks) // blocks, side="right")
        size = int(min(ends[-1], -(-ends[-1] // blocks) + self.tiles.max())) + 1
        seeds = random.integers(2**63, size=blocks).tolist()
        return [
            partial(self._read_block, block_passages, size, seed)
            for block_passages, seed in zip(np.split(order, split_indices), seeds, strict=True)
        ]

    def _read_block(self, passages: np.ndarray, size: int, seed: int) -> np.ndarray:
        """Return the tiles of the texts of `passages` in random order, then at least one empty tile."""
        records = np.empty((self.tiles[passages].sum(), _RECORD_WIDTH), np.int32)
        for passage, part in zip(passages, np.split(records, np.cumsum(self.tiles[passages])), strict=False):
            self._file.read_into(part.reshape(-1), 4 * _RECORD_WIDTH * int(self._first_tiles[passage]))
        starts = np.random.default_rng(seed).permutation(np.flatnonzero(records[:, FEATURES_PER_TILE] == 0))
        tile_counts = records[starts, -1]
        indices = (starts - np.cumsum(tile_counts) + tile_counts).repeat(tile_counts) + np.arange(
            len(records)
        )
        block = np.full((size, _RECORD_WIDTH), PADDING, np.int32)
        records.take(indices, axis=0, out=block[: len(records)], mode="clip")
        block[: len(records), FEATURES_PER_TILE] = np.arange(len(starts)).repeat(tile_counts)
        return block


def _map_passages[Result](function: Callable[[np.ndarray], Result], corpus: Corpus) -> Iterator[Result]:
    """Apply `function` to consecutive groups of the corpus's passages, in threads."""
    groups = np.split(corpus.passages, range(_PASSAGES_PER_GROUP, len(corpus.passages), _PASSAGES_PER_GROUP))
    return map_with_prefetch(function, groups, count_reader_threads())


def _compute_records(
    corpus: Corpus, features: Callable, passages: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tiles of `passages`, each with its index within its text, and each passage's tile count."""
    assert corpus.tags is not None
    ids = corpus.read_block(passages)
    keep_mask = (ids >= 0) | (np.roll(ids, 1) >= 0)  # A marker after another would be an empty text.
    passage_indices = np.arange(len(passages)).repeat(passages[:, 1] - passages[:, 0] + 1)[
        keep_mask & (ids < 0)
    ]
    ids = ids[keep_mask]
    texts, rows = features(ids)
    lengths = np.bincount(texts)
    tile_counts = -(-lengths // FEATURES_PER_TILE)
    first_tiles = np.cumsum(tile_counts) - tile_counts
    slots = np.full(FEATURES_PER_TILE * tile_counts.sum(), PADDING, np.int32)
    slots[(FEATURES_PER_TILE * first_tiles - np.cumsum(lengths) + lengths)[texts] + np.arange(len(texts))] = (
        rows
    )
    metadata = np.column_stack([-first_tiles, corpus.tags[LINE_END - ids[ids < 0]], tile_counts]).repeat(
        tile_counts, 0
    )
    metadata[:, 0] += np.arange(len(metadata))
    records = np.hstack([slots.reshape(-1, FEATURES_PER_TILE), metadata], dtype=np.int32, casting="unsafe")
    return records, np.bincount(passage_indices, tile_counts, len(passages)).astype(int)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BagSampler:
    tiles_per_step: int = declare_static_field()  # The number of tiles in a step.

    def max_steps(self, block_length: int) -> int:
        return -(-block_length // self.tiles_per_step)

    def sample_block(self, block: Array, key: Array, shuffle: bool) -> tuple[Array, Array]:
        if shuffle:
            block = block[shuffle_groups(key, block[:, FEATURES_PER_TILE])]
            texts = block[:, FEATURES_PER_TILE]
            new_texts = jnp.cumsum(texts != jnp.roll(texts, 1), dtype=jnp.int32) - 1
            block = block.at[:, FEATURES_PER_TILE].set(jnp.where(texts == PADDING, PADDING, new_texts))
        return block, jnp.sum(block[:: self.tiles_per_step, 0] != PADDING, dtype=jnp.int32)

    def batch(self, block: Array, step: Array) -> BagBatch:
        records = select_step_tiles(block, step, self.tiles_per_step)
        texts, tags, sizes = records[:, FEATURES_PER_TILE:].T
        return BagBatch(records[:, :FEATURES_PER_TILE], texts - texts[0], tags, sizes)


def build_task(settings: Classifier, corpus: Corpus, start: WarmStart) -> Task:
    words, _ = corpus.vocabulary
    labels, targets = _index_labels(corpus)
    hashing = FeatureHashing(
        len(words), settings.buckets, settings.word_ngrams, Ngrams.from_settings(serialize_settings(settings))
    )
    features = partial(
        compute_text_features, hashing, compute_token_features(hashing, words, np.arange(len(words)))
    )
    used_features, feature_counts = _count_features(corpus, features, len(words))
    check_memory(4 * settings.dim * len(used_features))

    def compute_feature_rows(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        texts, feature_ids = features(ids)
        return texts, row_of_feature[feature_ids]

    row_of_feature = np.zeros(used_features[-1] + 1, np.int32)
    row_of_feature[used_features] = np.arange(len(used_features))
    bags = Bags(corpus, compute_feature_rows)
    merged = merge_vocabularies(start, corpus.vocabulary)
    sorted_labels = sort_labels(labels)
    label_rows = {label: row for row, label in enumerate(labels)}
    order = np.array([label_rows[label] for label in sorted_labels])
    is_multi_label = targets.shape[1] > 1
    untrained_loss = len(labels) * math.log(2) if is_multi_label else math.log(len(labels))

    def init(uniform: Uniform) -> Tables:
        inputs = create_random_rows(uniform, len(used_features), settings.dim)
        if merged.is_known.any():
            inputs[: len(words)][merged.is_known] = start.vectors.matrix[merged.rows[merged.is_known]]
        return {"inputs": inputs, "outputs": np.zeros((len(labels), settings.dim), inputs.dtype)}

    def to_model(tables: Tables) -> Model:
        inputs, line_end_row, ngrams = np.split(tables["inputs"], [len(words), len(words) + 1])
        buckets = (used_features[len(words) + 1 :] - len(words) - 1).astype(np.int32)
        model = replace(
            create_empty_model(settings, corpus, "nats per text"),
            tables={"inputs": inputs},
            tags=sorted_labels,
        )
        model = merge_models(model, start, {"inputs": start.vectors.matrix}, merged)
        model.settings["loss"] = "one-vs-all" if is_multi_label else "softmax"
        model.tables.update(
            outputs=tables["outputs"][order], line_end=line_end_row, ngram_buckets=buckets, ngrams=ngrams
        )
        model.tables["label_frequencies"] = _compute_label_frequencies(corpus, targets)[order]
        return model

    return Task(
        settings=settings,
        data=bags,
        sampler=BagSampler(max(int(settings.batch_size * bags.tiles.sum() / corpus.length), 1)),
        init=init,
        ids=lambda batch: {"inputs": batch.features, "outputs": Whole()},
        loss=partial(loss, targets),
        predictions=lambda batch: _compute_tile_weights(batch).sum(),
        optimizer=create_optimizer(settings, BASE_LEARNING_RATE, _MAX_UPDATE_NORM),
        vectors=lambda tables: tables["inputs"][: len(words)],
        to_model=to_model,
        from_model=lambda model: model.tables,
        reads=feature_counts,
        cost=feature_counts.sum() / corpus.length / 2,
        # Compensate for the mean, which divides each feature's gradient by the text's feature count.
        scales={"inputs": feature_counts.sum() / corpus.line_lengths.sum() / 2},
        frozen={"inputs": np.pad(merged.frozen, (0, len(used_features) - len(words)))}
        if merged.frozen.any()
        else {},
        pretrained=bool(merged.is_known.any()),
        untrained_loss=untrained_loss,
        loss_limit=50 * untrained_loss,
        paddable=True,
    )


def loss(targets: np.ndarray, rows: dict[str, Any], batch: BagBatch) -> Array:
    """Return the summed loss of the texts in `batch`. `targets` has each tag's labels, padded with -1.

    If any tag has several labels, each label is a separate binary prediction. Otherwise it is a softmax.
    """
    feature_mask = (batch.features != PADDING).astype(rows["inputs"].dtype)
    outputs = rows["outputs"]
    sum_by_text = partial(jax.ops.segment_sum, segment_ids=batch.texts, num_segments=len(batch.texts))
    sums = sum_by_text(jnp.einsum("tf,tfd->td", feature_mask, rows["inputs"]))
    hidden = sums / jnp.maximum(sum_by_text(feature_mask.sum(axis=1)), 1)[:, None]
    tags = jnp.zeros_like(batch.tags).at[batch.texts].set(batch.tags, mode="drop")
    target_labels = jnp.take(targets, tags, axis=0, mode="clip")
    if targets.shape[1] == 1:
        text_losses = jax.vmap(losses.softmax, (0, None, 0))(hidden, outputs, target_labels[:, 0])
    else:
        label_indicators = jax.nn.one_hot(target_labels, len(outputs), dtype=hidden.dtype).sum(axis=1)
        text_losses = jax.vmap(losses.logistic, (0, None, 0, 0))(
            hidden, outputs, label_indicators, 1 - label_indicators
        )
    return sum_by_text(_compute_tile_weights(batch)).astype(text_losses.dtype) @ text_losses


def _compute_tile_weights(batch: BagBatch) -> Array:
    """Return the reciprocal of the tile count of each tile's text, or 0 for an empty tile."""
    return jnp.where(batch.sizes == PADDING, 0, 1 / batch.sizes.astype(float))


def _index_labels(corpus: Corpus) -> tuple[list[Label], np.ndarray]:
    """Return the labels in order of output row, and each tag's rows, padded with -1.

    The rows are in the order of the labels' strings, which a checkpoint relies on.
    """
    tags = corpus.tag_names or []
    labels = sorted({label for tag in tags for label in tag}, key=format_label)
    if len(tags) < 2:
        raise InputError(
            f"every text has the label {', '.join(map(str, labels))}, and a classifier needs at least two"
        )
    rows = {label: row for row, label in enumerate(labels)}
    width = max(map(len, tags))
    padded = [[rows[label] for label in tag] + [-1] * (width - len(tag)) for tag in tags]
    return labels, np.array(padded, np.int32)


def _compute_label_frequencies(corpus: Corpus, targets: np.ndarray) -> np.ndarray:
    """Return the fraction of the texts that have each label."""
    assert corpus.tags is not None
    tag_indices, _ = np.nonzero(targets >= 0)
    text_counts = np.bincount(targets[targets >= 0], np.bincount(corpus.tags)[tag_indices])
    return (text_counts / len(corpus.tags)).astype(np.float32)


def _count_features(
    corpus: Corpus, extract_features: Callable, word_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted ids of the features in `corpus`, and the occurrence count of each."""
    counts = np.zeros(word_count + 1, np.int64)
    for _, feature_ids in _map_passages(
        lambda passages: extract_features(corpus.read_block(passages)), corpus
    ):
        if feature_ids.max() >= len(counts):
            counts = np.pad(counts, (0, feature_ids.max() + 1 - len(counts)))
        np.add.at(counts, feature_ids, 1)
    return np.flatnonzero(counts), counts[counts > 0]


def resolve_settings(settings: Classifier, corpus: Corpus, machine: Machine) -> Classifier:
    """Fill in automatic settings. A batch holds several texts of mean length, so that few are split."""
    text_count = int(corpus.line_lengths.sum())
    is_large = text_count >= _LARGE_TEXT_COUNT
    sufficient_dim = 16 * math.ceil(_DIMENSIONS_PER_LABEL * len(_index_labels(corpus)[0]) / 16)
    settings = fill_defaults(
        settings,
        epochs=round(min(max(5 * math.sqrt(20_000 / text_count), 2 if is_large else 5), 50)),
        dim=min(sufficient_dim, _DEFAULT_DIM) if is_large else _DEFAULT_DIM,
    )
    settings = resolve_workers(settings, corpus.length * settings.epochs / 2, machine)
    texts_per_step = max(choose_batch_size(settings, text_count * settings.epochs, 16, 1024, machine), 4)
    settings = fill_defaults(
        settings, batch_size=min(texts_per_step * corpus.length // text_count, MAX_BATCH_SIZE)
    )
    return resolve_learning_rate(settings, BASE_LEARNING_RATE, sgd_rate=0.1)


ALGORITHM = Algorithm(resolve_settings, build_task)
