"""Detect phrases from the scores of adjacent word pairs, by gensim's conventions."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from jaxvec.core.progress import Progress
from jaxvec.counts import sorting
from jaxvec.settings.groups import DEFAULT_MEMORY_GB, PhraseScore
from jaxvec.text.encoded import read_runs, write_runs
from jaxvec.text.phrases import Phrases
from jaxvec.text.runs import LINE_END, Run
from jaxvec.text.spelling import get_tokenizer_name
from jaxvec.text.stream import Stream, report_token_progress
from jaxvec.text.vocabulary import TokenCounter

DEFAULT_THRESHOLDS = {"word2vec": 10.0, "npmi": 0.5}
_SORT_BATCH_SIZE = 1 << 22  # The number of pairs that are sorted at once.


class PhraseSettings(NamedTuple):
    """The settings for finding phrases."""

    passes: int
    score: PhraseScore
    threshold: float
    min_count: int


@contextmanager
def detect_and_join_phrases(
    stream: Stream, settings: PhraseSettings, known_phrases: Phrases, progress: Progress
) -> Iterator[Stream]:
    """Detect phrases in `stream`, and yield a stream that joins them and `known_phrases`.

    Each pass reads the text again, so the text is stored in a temporary file until the context exits.
    """
    if not settings.passes:
        yield stream.join_phrases(known_phrases)
        return
    with tempfile.TemporaryFile() as file:
        write_runs(
            file,
            report_token_progress(stream.runs, progress, "Splitting"),
            get_tokenizer_name(stream.tokenizer),
        )
        passes: list[list[list[str]]] = []
        for pass_index, known_pairs in zip_longest(
            range(settings.passes), known_phrases.passes, fillvalue=None
        ):
            runs = report_token_progress(
                Phrases([*passes]).join(read_runs(file)), progress, "Finding phrases"
            )
            new_pairs = [] if pass_index is None else _find_phrase_pairs(runs, settings)
            passes.append(
                [list(pair) for pair in dict.fromkeys(map(tuple, chain(known_pairs or [], new_pairs)))]
            )
        phrases = Phrases(passes)
        progress.log_message(f"Found {len(phrases):,} phrases.")
        yield stream._replace(runs=read_runs(file)).join_phrases(phrases)


def _find_phrase_pairs(runs: Iterable[Run], settings: PhraseSettings) -> list[list[str]]:
    """Return the adjacent word pairs that score above `settings.threshold`, by descending score."""
    counter = TokenCounter()
    distinct_pair_count = 0
    frequent_pairs = []
    for cells in sorting.merge_runs(_count_adjacent_pairs(map(counter.add, runs)), DEFAULT_MEMORY_GB):
        distinct_pair_count += len(cells.rows)
        frequent_pairs.append(cells.where(cells.values >= settings.min_count))
    if not frequent_pairs:
        return []
    first_ids, second_ids, pair_counts = map(np.concatenate, zip(*frequent_pairs, strict=True))
    first_counts, second_counts = counter.counts[first_ids], counter.counts[second_ids]
    if settings.score == "word2vec":
        scores = (
            (pair_counts - settings.min_count)
            / first_counts
            / second_counts
            * (distinct_pair_count + len(counter.ids) - 1)
        )
    else:
        scores = np.log(pair_counts * counter.tokens / first_counts / second_counts) / np.log(
            counter.tokens / pair_counts
        )
    selected = np.argsort(-scores, kind="stable")[: np.sum(scores > settings.threshold)]
    words = list(counter.ids)
    return [
        [words[a], words[b]]
        for a, b in zip(first_ids[selected].tolist(), second_ids[selected].tolist(), strict=True)
    ]


def _count_adjacent_pairs(id_chunks: Iterable[np.ndarray]) -> Iterator[sorting.SortedRun]:
    """Count the adjacent word pairs within lines. The id 0 denotes no token, and is skipped."""
    pending_keys = []
    previous_id = np.array([LINE_END])
    for chunk in chain(id_chunks, [None]):
        if chunk is not None:
            ids = np.concatenate([previous_id, chunk[chunk != 0]])
            keys = ids[:-1] << 32 | ids[1:]
            previous_id = ids[-1:]
            pending_keys.append(keys[keys >= 0])
        if pending_keys and (chunk is None or sum(map(len, pending_keys)) >= _SORT_BATCH_SIZE):
            keys, counts = np.unique(np.concatenate(pending_keys), return_counts=True)
            yield sorting.SortedRun(keys, counts.astype(np.float64))
            pending_keys = []
