"""Warm start: initialize a model's tables and settings from existing vectors.

Training uses only the new corpus's words. Their rows are copied from the warm start, and are merged with its
other rows afterwards.
"""

import os
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath
from jaxvec.core.progress import Progress
from jaxvec.core.types import Tables
from jaxvec.model import Model, load_model
from jaxvec.prediction.objective_specs import get_objective_spec
from jaxvec.settings.fields import fill_defaults, format_setting_name, get_explicit_settings, get_field_specs
from jaxvec.settings.groups import GradientSettings, Method, WithSubwords
from jaxvec.text.spelling import CUSTOM, IDS
from jaxvec.text.vocabulary import Vocabulary
from jaxvec.vectors.formats.native import is_model
from jaxvec.vectors.formats.reading import load
from jaxvec.vectors.word_vectors import WordVectors

if TYPE_CHECKING:
    from jaxvec.training.task import Task

Arrays = dict[str, np.ndarray]
PER_WORD_TABLES = (
    "inputs",
    "outputs",
    "input_biases",
    "output_biases",
)  # Other tables have no row for each word.

_WINDOW_SETTINGS = "window", "weighting", "one_sided"
_LOSS_SETTINGS = "objective", "negatives", "noise_exponent", "window_kind", "hidden", "x_max", "alpha"


class WarmStart(NamedTuple):
    """The vectors that training continues from. For training from scratch, they have no words."""

    vectors: WordVectors
    model: Model | None
    frozen: np.ndarray  # For each word, whether it must not change.


class MergedVocabulary(NamedTuple):
    """The warm start's words, which keep their ids, followed by those that only the new corpus has."""

    words: list[str]
    counts: np.ndarray  # The sum of the warm start's counts and the new text's.
    rows: np.ndarray  # For each word of the new text, its index in `words`.
    is_known: np.ndarray  # For each word of the new text, whether the warm start has it.
    frozen: np.ndarray  # For each word of the new text, whether it must not change.


def load_warm_start(
    source: Model | WordVectors | StrPath | None = None, freeze: Iterable[str] = ()
) -> WarmStart:
    if isinstance(source, str | os.PathLike):
        # Unlike `load_embedder`, this takes only the word vectors of a fastText classifier.
        source = load_model(source) if is_model(source) else load(source)
    elif not isinstance(source, Model | WordVectors | None):
        raise InputError(
            f"start takes a path, a model or WordVectors(words, matrix), not a {type(source).__name__}"
        )
    model = source if isinstance(source, Model) else None
    vectors = source.vectors if isinstance(source, Model) else source or WordVectors([], np.zeros((0, 1)))
    if not isinstance(freeze, Iterable):
        raise InputError(f"freeze takes words, such as model.words, not {freeze!r}")
    words = [freeze] if isinstance(freeze, str) else list(freeze)
    if words and source is None:
        raise InputError("freeze requires start (--start): only its words can be frozen")
    frozen = np.zeros(len(vectors), bool)
    frozen[[vectors.index(word) for word in words]] = True
    return WarmStart(vectors, model, frozen)


def compute_fingerprint(start: WarmStart) -> str | None:
    """Return a string that identifies `start`, or None if it has no words."""
    if not start.vectors.words:
        return None
    checksum = zlib.crc32(np.ascontiguousarray(start.vectors.matrix).data, zlib.crc32(start.frozen.data))
    return f"({len(start.vectors):,} words, {start.frozen.sum():,} frozen, checksum {checksum:08x})"


def merge_vocabularies(start: WarmStart, vocabulary: Vocabulary) -> MergedVocabulary:
    words, counts = vocabulary
    old_word_count = len(start.vectors)
    if not old_word_count:
        empty_mask = np.zeros(len(words), bool)
        return MergedVocabulary(words, counts, np.arange(len(words)), empty_mask, empty_mask)
    existing_rows = [start.vectors.find(word) for word in words]
    new_words = [word for word, row in zip(words, existing_rows, strict=True) if row is None]
    new_rows = iter(range(old_word_count, old_word_count + len(new_words)))
    rows = np.array([next(new_rows) if row is None else row for row in existing_rows])
    totals = np.pad(
        start.model.counts if start.model else np.zeros(old_word_count, np.int64), (0, len(new_words))
    )
    np.add.at(totals, rows, counts)
    frozen = np.pad(start.frozen, (0, len(new_words)))[rows]
    return MergedVocabulary(start.vectors.words + new_words, totals, rows, rows < old_word_count, frozen)


def fill_tables(tables: Arrays, inherited: Arrays, merged: MergedVocabulary) -> Arrays:
    """Copy `inherited` into `tables`: the known words' rows, or all of a table that is not per-word."""
    for name, table in inherited.items():
        if name in PER_WORD_TABLES:
            tables[name][merged.is_known] = table[merged.rows[merged.is_known]]
        else:
            tables[name] = table.copy()
    return tables


def merge_models(model: Model, start: WarmStart, inherited: Arrays, merged: MergedVocabulary) -> Model:
    """Extend `model`, which was trained on the new corpus, with the other words of `start`."""
    if not (old_word_count := len(start.vectors)):
        return model
    tables = dict(model.tables)
    per_node_tables = {"outputs"} if not get_objective_spec(model.settings).has_word_rows else set()
    for name in (tables.keys() & PER_WORD_TABLES) - per_node_tables:
        table = np.zeros((len(merged.words), *tables[name].shape[1:]), np.float32)
        table[:old_word_count] = inherited.get(name, 0)
        is_trained = ~(merged.frozen & (name in inherited))
        table[merged.rows[is_trained]] = tables[name][is_trained]
        tables[name] = table
    corpus_words = model.corpus_words + (start.model.corpus_words if start.model else 0)
    return replace(model, words=merged.words, counts=merged.counts, tables=tables, corpus_words=corpus_words)


def apply_warm_start(task: Task, start: WarmStart, merged: MergedVocabulary, inherited: Tables) -> Task:
    """Return a task that starts from `inherited`, and whose model keeps all the words of `start`."""
    if not start.vectors.words:
        return task
    return task._replace(
        init=lambda uniform: fill_tables(task.init(uniform), inherited, merged),
        to_model=lambda tables: merge_models(task.to_model(tables), start, inherited, merged),
        frozen={name: merged.frozen for name in inherited if name in PER_WORD_TABLES and merged.frozen.any()},
        pretrained=True,
    )


def inherit_settings(settings: Method, start: WarmStart, is_counts: bool, progress: Progress) -> Method:
    """Fill unset `settings` from `start`. `is_counts` means the input is counts, with fixed windows."""
    if not start.vectors.words:
        return settings
    if settings.tagged and start.model and start.model.tags:
        progress.log_message("Only the word vectors of start are reused. Its tags or labels are retrained.")
    if not isinstance(settings, GradientSettings):
        raise InputError(f"{settings.name} takes no gradient steps, so it does not support start (--start)")
    settings = fill_defaults(settings, **_get_fixed_settings(settings, start))
    if start.vectors.tokenizer not in (IDS, CUSTOM):
        settings = fill_defaults(settings, tokenizer=start.vectors.tokenizer)
    if not start.model or start.model.method != settings.name:
        return settings
    previous_settings = start.model.settings
    field_specs = get_field_specs(settings)
    uses_whole_lines = "whole" in (
        previous_settings.get("window_kind"),
        getattr(settings, "window_kind", None),
    )
    names = _LOSS_SETTINGS if is_counts or uses_whole_lines else _LOSS_SETTINGS + _WINDOW_SETTINGS
    inherited = {
        name: previous_settings[name]
        for name in names
        if name not in get_explicit_settings(settings) and previous_settings.get(name) not in (None, CUSTOM)
    }
    if non_default := [
        f"{name} {value}" for name, value in inherited.items() if value != field_specs[name].default
    ]:
        progress.log_message(f"Settings inherited from start: {', '.join(non_default)}.")
    return fill_defaults(settings, **inherited)


def _get_fixed_settings(settings: Method, start: WarmStart) -> dict[str, Any]:
    """Return the `dim` and n-gram settings of `start`. Raise `InputError` if `settings` conflicts."""
    vectors = start.vectors
    fixed: dict[str, Any] = {"dim": vectors.dim}
    if vectors.subwords and isinstance(settings, WithSubwords):
        fixed |= vectors.subwords.ngrams.settings()
    for name, value in get_explicit_settings(settings).items():
        if value != fixed.get(name, value):
            actual = f"{vectors.dim} dimensions" if name == "dim" else f"{name} = {fixed[name]}"
            raise InputError(
                f"start (--start) has {actual}, so {format_setting_name(name)} cannot be {value}"
            )
    return fixed
