"""(word, context, weight) rows as training data, held in memory.

An epoch draws about as many pairs as there are rows, in proportion to their weights, as LINE does (Tang et
al. 2015). Multiplying gradients by the weights instead would make the updates as uneven as the weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.progress import Progress
from jaxvec.core.types import PADDING
from jaxvec.methods.corpus_loading import fill_reading_defaults
from jaxvec.settings.fields import format_setting_name
from jaxvec.text.spelling import infer_key_tokenizer
from jaxvec.text.subsampling import compute_keep_probabilities
from jaxvec.text.tables.columns import Pairs
from jaxvec.text.tables.pair_table import PairTable, Side, read_pairs
from jaxvec.text.vocabulary import Vocabulary

_TEXT_SETTINGS = "tokenizer", "phrases", "window_kind", "repeats"
_FRACTIONAL_COUNT_TOTAL = 1e15  # Weights that are not integers are scaled to this sum to give counts.


@dataclass(frozen=True, eq=False)
class PairData:
    """Pairs of ids. A block is some of the `records` in random order, followed by rows of `PADDING`.

    Attributes:
        vocabulary: The words, with their summed weights as counts.
        contexts: The contexts, likewise.
        records: `[records, 3]`: a word's id, a context's id, and the bits of the float32 probability that an
            epoch uses the record. A row whose weight is above the mean has several records.
        size: The number of rows.
    """

    unit: ClassVar[str] = "pairs"

    vocabulary: Vocabulary
    contexts: Vocabulary
    records: np.ndarray
    size: int

    @property
    def length(self) -> int:
        return len(self.records)

    @property
    def tokenizer(self) -> str:
        return infer_key_tokenizer(self.vocabulary.words)

    def count_occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected number of times that an epoch reads each word, and each context."""
        words, contexts, bits = self.records.T
        return (
            np.bincount(words, bits.view(np.float32), len(self.vocabulary.words)),
            np.bincount(contexts, bits.view(np.float32), len(self.contexts.words)),
        )

    def partition_blocks(self, blocks: int, random: np.random.Generator) -> list[Callable[[], np.ndarray]]:
        order = random.permutation(self.length)
        size = -(-self.length // blocks)
        return [partial(self._read_block, indices, size) for indices in np.array_split(order, blocks)]

    def iterate_arrays(self) -> Iterator[np.ndarray]:
        yield self.records
        yield np.frombuffer("\0".join(self.contexts.words).encode(), np.uint8)

    def _read_block(self, indices: np.ndarray, size: int) -> np.ndarray:
        return np.pad(
            self.records.take(indices, 0), [(0, size - len(indices)), (0, 0)], constant_values=PADDING
        )


def load_pairs(pairs: Pairs, settings: Any, progress: Progress, like: Any = None) -> PairData:
    """Read `pairs`. With the model `like`, use its vocabularies, and skip the pairs that they lack."""
    for name in _TEXT_SETTINGS:
        if getattr(settings, name):
            raise InputError(f"{format_setting_name(name)} has no effect on Pairs, so omit it")
    if settings.window not in (None, 1):
        raise InputError(f"{format_setting_name('window')} has no effect on Pairs, so omit it")
    table = read_pairs(pairs, fill_reading_defaults(settings).encoding, progress.log_message)
    if like:
        words = Vocabulary(like.words, like.counts)
        contexts = Vocabulary(like.context_words, like.tables["context_counts"])
    else:
        words, contexts = (_select_vocabulary(side, table.weights, settings) for side in table[:2])
        if set(words.words) == set(contexts.words):  # One order then serves both, as tied tables need.
            contexts = Vocabulary(words.words, contexts.counts[_look_up_ids(words.words, contexts)])
    data = _create_data(table, words, contexts, settings.subsample or 0)
    progress.log_message(
        f"Read {len(table.weights):,} pairs. {data.size:,} are among {len(words.words):,} words and "
        f"{len(contexts.words):,} contexts."
    )
    return data


def _select_vocabulary(side: Side, weights: np.ndarray, settings: Any) -> Vocabulary:
    """Return the names by decreasing summed weight. Only an explicit `min_count` drops any."""
    totals = np.bincount(side.ids, weights, len(side.names))
    order = np.argsort(-totals, kind="stable")
    order = order[(totals[order] > 0) & (totals[order] >= (settings.min_count or 0))][: settings.max_vocab]
    if len(order) < 2:
        raise InputError(
            f"training needs two words and two contexts, but one side of the pairs has {len(order)}. "
            f"Give more pairs, or lower {format_setting_name('min_count')}."
        )
    if np.any(weights % 1) or totals.sum() > _FRACTIONAL_COUNT_TOTAL:
        totals *= _FRACTIONAL_COUNT_TOTAL / totals.sum()
    return Vocabulary([side.names[index] for index in order], np.ceil(totals[order]).astype(np.int64))


def _look_up_ids(names: list[str], vocabulary: Vocabulary) -> np.ndarray:
    ids = {name: index for index, name in enumerate(vocabulary.words)}
    return np.array([ids.get(name, -1) for name in names], np.int32)


def _create_data(table: PairTable, words: Vocabulary, contexts: Vocabulary, subsample: float) -> PairData:
    word_ids = _look_up_ids(table.words.names, words)[table.words.ids]
    context_ids = _look_up_ids(table.contexts.names, contexts)[table.contexts.ids]
    is_known = (word_ids >= 0) & (context_ids >= 0)
    if not is_known.any():
        raise InputError(
            f"none of the {len(is_known):,} pairs has both its word and its context in the vocabulary"
        )
    weights = table.weights * is_known
    for ids, vocabulary in (word_ids, words), (context_ids, contexts):
        weights *= compute_keep_probabilities(vocabulary.counts, subsample)[ids]
    expected_draws = (weights * (is_known.sum() / weights.sum())).astype(np.float32)
    record_counts = np.ceil(expected_draws)
    probabilities = expected_draws / np.maximum(record_counts, 1)
    records = np.column_stack([word_ids, context_ids, probabilities.view(np.int32)])
    return PairData(words, contexts, records.repeat(record_counts.astype(int), axis=0), int(is_known.sum()))
