"""Load the data that each method trains on, and create its empty model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jaxvec.core.errors import InputError
from jaxvec.core.progress import Progress
from jaxvec.counts.cooccurrences import Cooccurrences, Header
from jaxvec.counts.tile_file import TileFile
from jaxvec.counts.windows import count_windows
from jaxvec.methods.corpus_loading import (
    fill_reading_defaults,
    read_counts,
    read_ids,
    serialize_counting_settings,
)
from jaxvec.methods.pair_data import PairData, load_pairs
from jaxvec.model import Model
from jaxvec.settings.fields import fill_defaults, serialize_settings
from jaxvec.settings.groups import MAX_HELD_OUT_WORDS, Counting, LanguageModel, Method
from jaxvec.text.corpus import Corpus, read_corpus_with_vocabulary
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.phrases import Phrases
from jaxvec.text.repeats import collapse_repeats
from jaxvec.text.spelling import get_tokenizer_name
from jaxvec.text.stream import Stream, open_stream
from jaxvec.text.tables.columns import FIND_LABELS, Pairs, merge_options
from jaxvec.text.vocabulary import Vocabulary


def load_corpus(
    source: Any, settings: Method, progress: Progress, known: Lexicon | None, tagged: bool
) -> Corpus:
    return read_ids(source, settings, progress, known, tagged)


def load_labelled_corpus(
    source: Any, settings: Method, progress: Progress, known: Lexicon | None, tagged: bool
) -> Corpus:
    """Read a labelled corpus. Unless `source` has `tags`, detect its label column."""
    if getattr(source, "tags", None) is None and not isinstance(source, Pairs):
        source = merge_options(source, tags=FIND_LABELS)
    return read_ids(source, settings, progress, known, tagged)


def load_split_corpus(
    source: Any, settings: LanguageModel, progress: Progress, known: Lexicon | None, tagged: bool
) -> Corpus:
    """Hold out the fraction `settings.held_out` of the text."""
    corpus = read_ids(source, settings, progress, known, tagged)
    return corpus.split_held_out(
        min(math.ceil(fill_reading_defaults(settings).held_out * corpus.length), MAX_HELD_OUT_WORDS)
    )


def load_cooccurrences(
    source: Any, settings: Counting, progress: Progress, known: Lexicon | None, tagged: bool
) -> Cooccurrences:
    return read_counts(source, settings, progress, known)


def load_count_tiles(
    source: Any, settings: Any, progress: Progress, known: Lexicon | None, tagged: bool
) -> TileFile:
    return TileFile(read_counts(source, settings, progress, known), settings.seed or 0)


def read_data_like(source: Any, settings: Any, like: Model, tagged: bool = False) -> Any:
    """Read as `read_data` does, with the words, counts and tokenizer of `like`.

    Co-occurrences are scaled as though the text were as long as the corpus of `like`.
    """
    if settings.tagged:
        raise InputError(f"{settings.name} has no loss on other text, whose tags it has not seen")
    if like.context_words:
        if not isinstance(source, Pairs):
            raise InputError("the model was trained on Pairs, so give its held-out data as Pairs too")
        return load_pairs(source, settings, Progress(quiet=True), like)
    tokenizer = settings.tokenizer or like.tokenizer
    settings = fill_reading_defaults(settings)
    stream = open_stream(source, tokenizer, settings.encoding).join_phrases(like.phrases)
    corpus = read_corpus_like(stream, like, 1 if isinstance(settings, LanguageModel) else 2, tagged)
    if not isinstance(settings, Counting):
        return corpus
    token_count = sum(np.count_nonzero(ids >= 0) for ids in corpus.iterate_arrays())
    scale = (like.counts.sum() or corpus.length) / token_count
    window_options = settings.window, settings.weighting, settings.one_sided, settings.memory
    cells = (
        chunk._replace(values=chunk.values * scale)
        for chunk in count_windows(corpus, *window_options, lambda *_: None)
    )
    header = Header(like.words, like.counts.tolist(), corpus.size, not settings.one_sided, {})
    return TileFile(Cooccurrences.write(header, cells), seed=0)


def create_vocabulary_model(task: Any) -> Model:
    """Return a model with the vocabulary and the tokenizer of `task`, for `read_data_like`."""
    data = task.data.counts if isinstance(task.data, TileFile) else getattr(task.data, "corpus", task.data)
    return create_empty_model(task.settings, data)


def inherit_estimand[Settings: Any](settings: Settings, resolved: Any) -> Settings:
    """Copy the automatic settings that define the loss from `resolved`, so that losses are comparable."""
    names = {"window", "subsample", "x_max"} & vars(settings).keys() & vars(resolved).keys()
    return fill_defaults(settings, **{name: getattr(resolved, name) for name in names})


def read_corpus_like(stream: Stream, like: Any, min_line_length: int = 2, tagged: bool = False) -> Corpus:
    """Read `stream` with the words and counts of the model `like`, and collapse repeats if its corpus did."""
    vocabulary = Vocabulary(like.words, like.counts)
    corpus = read_corpus_with_vocabulary(stream, vocabulary, min_line_length, tagged)
    if like.settings.get("repeats") != "collapse":
        return corpus
    return replace(collapse_repeats(corpus), vocabulary=vocabulary)


def create_empty_model(settings: Any, data: Corpus | Cooccurrences | PairData, loss_unit: str = "") -> Model:
    """Return a model with the vocabulary of `data`, the `settings`, and no trained tables."""
    recorded = serialize_settings(fill_reading_defaults(settings))
    if isinstance(data, PairData):
        return Model(
            *data.vocabulary,
            {"context_counts": data.contexts.counts},
            settings.name,
            data.tokenizer,
            recorded | {"min_count": None},
            ["inputs"],
            data.size,
            [],
            loss_unit,
            context_words=data.contexts.words,
        )
    if isinstance(data, Corpus):
        words, counts = data.vocabulary
        size, tokenizer, phrases = data.size, data.tokenizer, data.phrases
        recorded["tokenizer"] = get_tokenizer_name(tokenizer)
        if data.has_collapsed_repeats:
            recorded["repeats"] = "collapse"
    else:
        header = data.header
        requested_tokenizer = settings.tokenizer or "whitespace"
        words = header.words
        counts = np.array(header.counts, np.int64)
        size = header.corpus_words
        fallback_settings = dict.fromkeys(serialize_counting_settings(fill_reading_defaults(settings))) | {
            "tokenizer": get_tokenizer_name(requested_tokenizer)
        }
        recorded |= header.settings or fallback_settings
        # The counts keep only the name of a function, so take the function itself if it was given.
        tokenizer = (
            requested_tokenizer
            if recorded["tokenizer"] == get_tokenizer_name(requested_tokenizer)
            else recorded["tokenizer"]
        )
        phrases = Phrases(header.phrases)
    return Model(
        words,
        counts,
        {},
        settings.name,
        tokenizer,
        recorded,
        ["inputs"],
        size,
        [],
        loss_unit,
        phrases,
        columns=data.columns if isinstance(data, Corpus) else {},
    )
