"""Word senses by clustering a word's occurrences (Huang et al. 2012)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from jaxvec.core.errors import InputError, check_count
from jaxvec.evaluation.atoms import CenteredSpace, Sense
from jaxvec.text.corpus import read_corpus
from jaxvec.text.runs import LINE_END
from jaxvec.text.spelling import Tokenizer
from jaxvec.text.stream import Source, open_stream
from jaxvec.vectors.features import tokenize
from jaxvec.vectors.similarity import normalize_rows
from jaxvec.vectors.word_vectors import WordVectors

DEFAULT_WINDOW = 30
_MAX_WINDOW = 100
_SAMPLE_SIZE = 4000  # The maximum number of occurrences to fit k-means on. All are then assigned.
_SILHOUETTE_SAMPLE_SIZE = 1000  # The number of occurrences used to select the sense count.
_SENSE_COUNTS = range(2, 6)
_MIN_CONTEXTS = 10
_EXAMPLES_PER_SENSE = 3
_EXAMPLE_RADIUS = 8  # The number of words on each side of the target in an example.
_TOKENS_PER_CHUNK = 1 << 22


@dataclass(frozen=True)
class Clusters:
    """The senses of one word, found by clustering its occurrences in a corpus.

    Attributes:
        senses: The senses, most frequent first.
        labels: `[occurrences]`, the index in `senses` of each occurrence, in the corpus's order. It is -1 if
            no other word in the window has a vector.
        centroids: `[senses, dim]`, the unit vector at the center of each sense's contexts.
    """

    senses: list[Sense]
    labels: np.ndarray = field(repr=False)
    centroids: np.ndarray = field(repr=False)
    _embed_context: Callable[[str | Iterable[str]], np.ndarray] = field(repr=False)

    def sense_in(self, sentence: str | Iterable[str]) -> Sense:
        """Predict the word's sense in a sentence.

        Args:
            sentence: A string or a list of tokens that contains the word. Its first occurrence is used.

        Returns:
            The sense whose centroid is nearest to the word's context there.
        """
        return self.senses[int(np.argmax(self.centroids @ self._embed_context(sentence)))]


class Usages:
    """Find the senses of words by clustering the contexts in which they occur (Huang et al. 2012).

    The corpus is read once, and reused for any number of words. A context is the mean of the vectors of the
    words around an occurrence, in which rarer words have higher weights.

    Args:
        vectors: The word vectors that represent the contexts.
        corpus: The text to find occurrences in, as files or as lists of tokens.
        window: The number of words on each side that make a context, at most 100. It stops at a line's end.
        tokenizer: How to split the text. The default is the vectors' tokenizer.
        encoding: The text encoding of the files.
    """

    def __init__(
        self,
        vectors: WordVectors,
        corpus: Source,
        window: int = DEFAULT_WINDOW,
        tokenizer: Tokenizer | None = None,
        encoding: str = "utf-8",
    ) -> None:
        check_count("window (--window)", window)
        if window > _MAX_WINDOW:
            raise InputError(f"window (--window) must be at most {_MAX_WINDOW}, not {window}")
        self._vectors = vectors
        self._centered_space = CenteredSpace(vectors)
        self._window = window
        self._tokenizer = tokenizer or vectors.tokenizer
        self._corpus = read_corpus(
            open_stream(corpus, self._tokenizer, encoding).join_phrases(vectors.phrases)
        )
        words, counts = self._corpus.vocabulary
        self._rows = np.append(self._vectors.rows(words), -1)  # `LINE_END` indexes the last entry.
        row_frequencies = np.bincount(self._rows[:-1] + 1, counts, len(vectors) + 1)[1:]
        self._weights = np.append(np.log(counts.sum() / np.maximum(row_frequencies, 1)) ** 2, 0).astype(
            np.float32
        )

    def senses(self, word: str, count: int | None = None, topn: int = 6, seed: int = 0) -> Clusters:
        """Cluster a word's occurrences into senses, by k-means on their unit context vectors.

        Args:
            word: A word of the vocabulary that occurs in at least 10 different contexts.
            count: The number of senses. The default is the one from 2 to 5 with the best silhouette score.
            topn: The number of nearest words that describe each sense.
            seed: The seed for sampling the occurrences and for k-means.

        Returns:
            The senses with examples from the corpus, and the sense of each occurrence.
        """
        row = self._vectors.index(word)
        windows = self._gather_windows(row)
        usable_indices = np.flatnonzero(
            ((self._rows[windows] >= 0) & (self._rows[windows] != row)).any(axis=1)
        )
        sample = windows[np.random.default_rng(seed).permutation(usable_indices)[:_SAMPLE_SIZE]]
        contexts = self._embed_windows(self._rows[sample], row)
        centroids = _fit_centroids(word, contexts, count, seed)
        labels = np.full(len(windows), -1)
        for batch in np.array_split(usable_indices, len(usable_indices) // _SAMPLE_SIZE + 1):
            labels[batch] = (self._embed_windows(self._rows[windows[batch]], row) @ centroids.T).argmax(
                axis=1
            )
        cluster_sizes = np.bincount(labels[usable_indices], minlength=len(centroids))
        order = np.argsort(-cluster_sizes, kind="stable")
        senses = [
            self._centered_space.describe_sense(
                word, centroids[cluster_index], cluster_sizes[cluster_index] / len(usable_indices), topn
            )._replace(examples=self._select_examples(sample, contexts @ centroids.T, cluster_index))
            for cluster_index in order.tolist()
        ]
        return Clusters(
            senses,
            np.append(np.argsort(order), -1)[labels],
            centroids[order],
            lambda text: self._embed_context(word, text),
        )

    def _gather_windows(self, row: int) -> np.ndarray:
        """Return the token ids around each occurrence of `row`. Tokens on other lines become `LINE_END`."""
        radius = self._window
        window_chunks = []
        for start in range(0, self._corpus.length, _TOKENS_PER_CHUNK):
            ids = self._corpus.read(
                start - radius, min(start + _TOKENS_PER_CHUNK, self._corpus.length) + radius
            )
            positions = np.flatnonzero(np.isin(ids[radius:-radius], np.flatnonzero(self._rows == row)))
            window_chunks.append(ids[positions[:, None] + np.arange(2 * radius + 1)])
        windows = np.concatenate(window_chunks)
        for side in (windows[:, radius::-1], windows[:, radius:]):
            side[np.logical_or.accumulate(side == LINE_END, axis=1)] = LINE_END
        return windows

    def _embed_windows(self, rows: np.ndarray, target_row: int) -> np.ndarray:
        """Return a unit vector for each window of `rows`, excluding the target word at `target_row`."""
        unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
        table = (
            self._centered_space(self._vectors.matrix[unique_rows])
            * (self._weights[unique_rows] * (unique_rows != target_row))[:, None]
        )
        return normalize_rows(table[inverse_indices.reshape(rows.shape)].sum(axis=1))

    def _embed_context(self, word: str, sentence: str | Iterable[str]) -> np.ndarray:
        rows = self._vectors.rows(tokenize(self._vectors, [sentence], self._tokenizer)[0])
        target_row = self._vectors.index(word)
        if target_row not in rows:
            raise InputError(
                f"the sentence does not have {word!r} among its tokens. Check its case and punctuation."
            )
        position = int(np.argmax(rows == target_row))
        (context,) = self._embed_windows(
            rows[None, max(position - self._window, 0) : position + self._window + 1], target_row
        )
        if not context.any():
            raise InputError(
                f"no word near {word!r} in the sentence has a vector, so its sense cannot be determined"
            )
        return context

    def _select_examples(
        self, windows: np.ndarray, cosines: np.ndarray, describe_sense: int
    ) -> tuple[str, ...]:
        """Return the occurrences nearest to the centroid of `sense`, as text with the word in brackets."""
        words = self._corpus.vocabulary.words
        lines = []
        cluster_indices = np.flatnonzero(cosines.argmax(axis=1) == describe_sense)
        nearest_indices = cluster_indices[np.argsort(-cosines[cluster_indices, describe_sense])][
            : 10 * _EXAMPLES_PER_SENSE
        ]
        for ids in windows[nearest_indices].tolist():
            tokens = (
                f"[{words[token_id]}]" if position == self._window else words[token_id]
                for position, token_id in enumerate(ids)
                if token_id != LINE_END and abs(position - self._window) <= _EXAMPLE_RADIUS
            )
            lines.append(" ".join(tokens))
        return tuple(dict.fromkeys(lines))[:_EXAMPLES_PER_SENSE]


def _fit_centroids(word: str, contexts: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    # These are slow to import.
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    check_count("count (--count)", 1 if count is None else count)
    if (distinct_count := len(np.unique(contexts, axis=0))) < (min_count := max(_MIN_CONTEXTS, count or 0)):
        raise InputError(
            f"the corpus has {word!r} in {distinct_count} different contexts, and clustering needs "
            f"{min_count}. Give more text, or check --tokenizer."
        )
    counts = [count] if count else _SENSE_COUNTS
    clusterings = [KMeans(k, n_init=3, random_state=seed).fit(contexts) for k in counts]

    def compute_silhouette(clustering: KMeans) -> float:
        labels = clustering.labels_[:_SILHOUETTE_SAMPLE_SIZE]
        if len(set(labels)) < 2:
            return -1
        return silhouette_score(contexts[:_SILHOUETTE_SAMPLE_SIZE], labels, metric="cosine")

    return normalize_rows(
        (clusterings[0] if count else max(clusterings, key=compute_silhouette)).cluster_centers_
    )
