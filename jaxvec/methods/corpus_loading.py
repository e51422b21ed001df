"""Load a corpus as word ids or co-occurrence counts, and find its phrases."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np

from jaxvec.core.errors import InputError, warn
from jaxvec.core.progress import Progress
from jaxvec.counts.collocations import DEFAULT_THRESHOLDS, PhraseSettings, detect_and_join_phrases
from jaxvec.counts.cooccurrences import Cooccurrences, Header
from jaxvec.counts.count_files import find_counts, is_counts
from jaxvec.counts.windows import count_windows
from jaxvec.settings.fields import (
    apply_static_defaults,
    fill_defaults,
    format_setting_name,
    serialize_settings,
)
from jaxvec.settings.groups import Counting, Method, Reading, WithRepeats
from jaxvec.text.corpus import Corpus, read_corpus
from jaxvec.text.documents import Reader
from jaxvec.text.labels import Tags
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.phrases import Phrases
from jaxvec.text.repeats import collapse_repeats, has_frequent_repeats
from jaxvec.text.runs import Run, iterate_token_lists
from jaxvec.text.spelling import CUSTOM, IDS, get_tokenizer_name
from jaxvec.text.stream import GUESS, Source, Stream, describe_tokenizer, open_stream
from jaxvec.text.tables.columns import merge_options
from jaxvec.text.tables.sessions import Sessions

_MIN_EDGE_LIST_LINES = 20
_CHECKED_LINE_COUNT = 10_000
# A weight with an optional Unix time, as in KONECT's files, or NetworkX's dict.
_EDGE_ATTRIBUTES = re.compile(r"[-+]?\.?\d[\d.e+-]*( \d{9,})?|\{.*\}")


def fill_reading_defaults[Settings: Any](settings: Settings) -> Settings:
    """Return `settings` with the defaults that are required before the corpus is read."""
    settings = apply_static_defaults(settings)
    if not settings.phrases:
        return settings
    return fill_defaults(settings, phrase_threshold=DEFAULT_THRESHOLDS[settings.phrase_score])


def read_ids(
    source: Any, settings: Reading, progress: Progress, known: Lexicon | None = None, tagged: bool = False
) -> Corpus:
    """Read a corpus as word ids.

    When training continues from earlier vectors, `known` has their words. These are kept regardless of
    `min_count`, and the tokenizer is then not detected.
    """
    has_tags = getattr(settings, "tagged", False)
    settings = fill_reading_defaults(settings)
    with (
        _open_phrase_stream(source, settings, progress, known) as stream,
        progress.track_stage("Reading") as update,
    ):
        corpus = read_corpus(
            stream,
            settings.min_count,
            settings.max_vocab,
            update,
            known or (),
            tagged or has_tags,
            1 if has_tags else 2,
        )
    words, counts = corpus.vocabulary
    progress.log_message(
        f"Read {corpus.size:,} words. The vocabulary of {len(words):,} covers "
        f"{counts.sum() / corpus.size:.1%} of them."
    )
    if settings.tokenizer is None and corpus.tokenizer != IDS:
        progress.log_message(describe_tokenizer(corpus.tokenizer))
    is_korean = sum("가" <= word[0] <= "힣" for word in words[:100]) > len(words[:100]) / 2
    if is_korean and settings.tokenizer is None and corpus.tokenizer == "words":
        progress.log_message(
            "Hint: --tokenizer kiwi would find Korean morphemes, which gives better vectors."
        )
    if (
        isinstance(settings, WithRepeats)
        and settings.repeats != "keep"
        and (settings.repeats or has_frequent_repeats(corpus))
    ):
        corpus = collapse_repeats(corpus)
        fraction = 1 - corpus.vocabulary.counts.sum() / counts.sum()
        progress.log_message(
            f"{fraction:.0%} of the words repeat the previous one, and are dropped (--repeats collapse)."
        )
    return corpus


def contains_counts(source: Source | Cooccurrences) -> bool:
    items = source[:2] if isinstance(source, list | tuple) else [source]
    return any(
        isinstance(i, Cooccurrences) or (isinstance(i, str | os.PathLike) and is_counts(i)) for i in items
    )


def find_phrases(corpus: Source, reading: Reading, *, quiet: bool = False) -> Phrases:
    """Find the phrases that training would, without training.

    Args:
        corpus: Any corpus that `train` takes.
        reading: Settings that enable phrases, such as `SkipGram(phrases=2)`.
        quiet: Whether to suppress progress output.

    Returns:
        The phrases. Iterating over them gives strings such as `new_york`.
    """
    if not getattr(reading, "phrases", None):
        raise InputError(
            f"expected settings with phrases, such as jaxvec.SkipGram(phrases=1), not {reading!r}"
        )
    with _open_phrase_stream(corpus, fill_reading_defaults(reading), Progress(quiet), None) as stream:
        return stream.phrases


@contextmanager
def _open_phrase_stream(
    source: Any, settings: Reading, progress: Progress, known: Lexicon | None
) -> Iterator[Stream]:
    """Open `source` as a stream that joins the phrases found in it and those of `known`."""
    items = source[:1] if isinstance(source, list | tuple) else [source]
    if any(hasattr(item, "tocsr") for item in items):
        raise InputError("a matrix requires a vocabulary: pass jaxvec.counts_from_matrix(matrix, words)")
    if contains_counts(source):
        raise InputError(f"{settings.name} needs the text itself, and cannot train on counts")
    default_tokenizer = GUESS if known is None else CUSTOM if known.tokenizer == CUSTOM else None
    # Only a classifier splits a cell into labels. Doc2Vec takes the whole cell as a tag.
    tags = Tags(getattr(settings, "label_separator", "")) if getattr(settings, "tagged", False) else None
    reader = Reader(report=progress.log_message, tags=tags)
    stream = open_stream(source, settings.tokenizer or default_tokenizer, settings.encoding, reader)
    if isinstance(settings, Method) and not tags:
        stream = _check_not_edge_list(stream, source)
    phrase_options = PhraseSettings(
        settings.phrases or 0, settings.phrase_score, settings.phrase_threshold, settings.min_count
    )
    with detect_and_join_phrases(
        stream, phrase_options, known.phrases if known else Phrases(), progress
    ) as phrase_stream:
        yield phrase_stream


def _check_not_edge_list(stream: Stream, source: Any) -> Stream:
    """Refuse a file whose lines are the edges of a graph, and warn about an array or tuples of them."""
    texts = merge_options(source)
    if isinstance(source, Sessions) or texts.text is not None or texts.baskets:
        return stream
    runs = iter(stream.runs)
    first_runs = list(islice(runs, 1))
    paths = texts.source[:1] if isinstance(texts.source, list | tuple) else [texts.source]
    is_file = any(isinstance(path, str | os.PathLike) and os.path.exists(path) for path in paths)  # noqa: PTH110
    has_edge_type = isinstance(texts.source, np.ndarray) or any(isinstance(row, str | tuple) for row in paths)
    if (is_file or has_edge_type) and any(_is_edge_list(run, allows_weights=is_file) for run in first_runs):
        description = "nearly every line of the corpus is one pair, as in an edge list"
        if is_file:
            raise InputError(
                f"{description}. To train skip-gram on the pairs, give --word-column 1 --context-column 2 "
                "(jaxvec.Pairs in Python). To train on the lines as sentences, give --text-column 0 (text=0)."
            )
        warn(f"{description}, but is trained as a sentence. To train on the pairs, use jaxvec.Pairs.")
    return stream._replace(runs=chain(first_runs, runs))


def _is_edge_list(run: Run, allows_weights: bool) -> bool:
    """Whether nearly all the lines have two tokens, or two and then the attributes of an edge."""
    line_count = np.count_nonzero(run.ids < 0)
    if line_count < _MIN_EDGE_LIST_LINES or len(run.ids) > 12 * line_count:
        return False
    lines = list(islice(filter(None, iterate_token_lists([run])), _CHECKED_LINE_COUNT))
    attributes = [" ".join(line[2:]) for line in lines if len(line) > 1]
    edge_count = attributes.count("")
    if allows_weights:
        edge_count = max(edge_count, sum(bool(_EDGE_ATTRIBUTES.fullmatch(text)) for text in attributes))
    return edge_count > max(0.9 * len(lines), _MIN_EDGE_LIST_LINES)


def cooccur(corpus: Source, counting: Counting | None = None, *, quiet: bool = False) -> Cooccurrences:
    """Count how often each word occurs near each other word.

    Args:
        corpus: Any corpus that `train` takes.
        counting: `Counting(...)`, or a method's settings such as `HAL()`. The default is `Counting()`.
        quiet: Whether to suppress progress output.

    Returns:
        The counts, which `train` accepts instead of the corpus.
    """
    counting = Counting() if counting is None else counting
    if not isinstance(counting, Counting):
        raise InputError(f"expected settings, such as jaxvec.Counting(window=5), not {counting!r}")
    return read_counts(corpus, counting, Progress(quiet))


def read_counts(
    source: Any, settings: Counting, progress: Progress, known: Lexicon | None = None
) -> Cooccurrences:
    """Count the co-occurrences in `source`, or open it if it is existing counts or their path."""
    if (existing_counts := _find_existing_counts(source, fill_reading_defaults(settings))) is not None:
        _check_settings_match(existing_counts.header, settings)
        descriptions = (
            f"{name} {existing_counts.header.settings.get(name, 'unrecorded')}"
            for name in ("window", "weighting")
        )
        progress.log_message(
            f"Read the counts of {len(existing_counts.words):,} words: {', '.join(descriptions)}."
        )
        return existing_counts
    settings = fill_reading_defaults(settings)
    corpus = read_ids(source, settings, progress, known)
    words, totals = corpus.vocabulary
    recorded_settings = serialize_counting_settings(settings) | {
        "tokenizer": get_tokenizer_name(corpus.tokenizer)
    }
    if corpus.has_collapsed_repeats:
        recorded_settings["repeats"] = "collapse"
    header = Header(
        words, totals.tolist(), corpus.size, not settings.one_sided, recorded_settings, corpus.phrases.passes
    )
    with progress.track_stage("Counting", corpus.size) as update:
        window_options = settings.window, settings.weighting, settings.one_sided, settings.memory
        counts = Cooccurrences.write(header, count_windows(corpus, *window_options, update))
        update(corpus.size, "")
    return counts


def serialize_counting_settings(settings: Counting) -> dict[str, Any]:
    """Return the fields of `settings` that determine the counts, as JSON values."""
    return {
        name: value
        for name, value in serialize_settings(settings).items()
        if name in Counting.__dataclass_fields__
    }


def _find_existing_counts(source: Any, settings: Counting) -> Cooccurrences | None:
    if isinstance(source, Cooccurrences):
        return source
    paths = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return find_counts(paths, settings.encoding, settings.memory)
    return None


def _check_settings_match(header: Header, settings: Counting) -> None:
    """Raise `InputError` if an explicit value of `settings` conflicts with the counts' `header`."""
    repeats = header.settings.get("repeats", "keep")
    if getattr(settings, "repeats", None) not in (None, repeats):
        raise InputError(
            f"the counts were made with {format_setting_name('repeats')} = {repeats}. Omit the setting."
        )
    # Imported counts do not record their settings, so these are checked against the data.
    is_consistent_with_data = {
        "min_count": min(header.counts) >= (settings.min_count or 0),
        "max_vocab": len(header.words) <= (settings.max_vocab or len(header.words)),
        "one_sided": settings.one_sided != header.symmetric,
        "phrases": not settings.phrases,
    }
    for name, value in serialize_counting_settings(settings).items():
        recorded_value = header.settings.get(name)
        is_consistent = (
            (recorded_value or 0) == (value or 0)
            if header.settings
            else is_consistent_with_data.get(name, True)
        )
        if value is not None and not is_consistent:
            origin = (
                f"with {format_setting_name(name)} = {recorded_value}" if header.settings else "elsewhere"
            )
            raise InputError(
                f"the counts were made {origin}, so {format_setting_name(name)} cannot be {value}. "
                "Omit the setting, or pass the text corpus."
            )
