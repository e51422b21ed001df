"""A list of words with a vector each, and queries on it."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import compress
from numbers import Integral, Real
from reprlib import repr as format_short_repr
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from jaxvec.core import gensim_names
from jaxvec.core.errors import InputError, check_count, warn
from jaxvec.text.korean import split_morphemes
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.phrases import Phrases
from jaxvec.text.pretrained import PretrainedTokenizer
from jaxvec.text.spelling import IDS, KIWI, Tokenizer, normalize
from jaxvec.vectors.similarity import (
    compute_cosmul,
    compute_norms,
    find_nearest_rows,
    find_top_k,
    normalize_rows,
)
from jaxvec.vectors.subwords import Subwords

Term = str | int | np.ndarray
Terms = Term | Iterable[Term | tuple[Term, float]] | None
Neighbors = list[tuple[Any, float]]  # Each is a word or an integer id, with its score.
AnalogyMethod = Literal["3cosadd", "3cosmul"]


class Pooling(NamedTuple):
    """The options of `embed` that a model2vec or sentence-transformers model configures.

    Attributes:
        normalize: Whether a text's vector has unit norm. Otherwise it is the mean of its tokens' rows.
        max_length: The maximum number of tokens pooled from the start of a text, or None for no limit.
        max_characters: The maximum number of leading characters that are tokenized, or None for no limit.
    """

    normalize: bool = True
    max_length: int | None = None
    max_characters: int | None = None


class WordVectors(Lexicon):
    """A list of words with a vector each, and similarity queries on them.

    `vectors[word]` gives a word's vector, and `word in vectors` says whether it is in the vocabulary. A word
    outside the vocabulary can still get a vector: from its character n-grams if there are `subwords`, or from
    the parts into which Kiwi or a Hugging Face tokenizer splits it.

    Args:
        words: The words in order of their rows, or integer ids, or a mapping from each word to its row.
        matrix: `[words, dim]`, where `matrix[i]` is the vector of `words[i]`. It is held as float32.
        tokenizer: How the training text was split. Queries get the same normalization.
        phrases: The pairs of words that training joined into one token. By default there are none.
        subwords: The vectors of character n-grams, from which unseen words are built.
        weighted: Whether the rows are already weighted, so that `embed` sums them without reweighting.
        pooling: Whether `embed` normalizes a text's vector, and how many of its tokens it reads.

    Example:
        >>> vectors = WordVectors(["east", "north", "northeast"], np.array([[1, 0], [0, 1], [3, 4]]))
        >>> [(word, round(cosine, 2)) for word, cosine in vectors.most_similar("north")]
        [('northeast', 0.8), ('east', 0.0)]
    """

    def __init__(
        self,
        words: Iterable[str] | Iterable[int] | Mapping[str, int],
        matrix: np.ndarray,
        tokenizer: Tokenizer = "whitespace",
        phrases: Phrases | None = None,
        subwords: Subwords | None = None,
        weighted: bool = False,
        pooling: Pooling = Pooling(),  # noqa: B008 (immutable)
    ) -> None:
        word_list = _order_words_by_row(words)
        if not all(issubclass(word_type, str) for word_type in set(map(type, word_list))):
            if not all(isinstance(word, Integral) for word in word_list):
                raise InputError(
                    f"the words must be all strings or all integers, not {format_short_repr(word_list)}"
                )
            word_list = list(map(str, word_list))
            tokenizer = IDS
        super().__init__(word_list, tokenizer, phrases)
        self.matrix = matrix
        self.subwords = subwords
        self.weighted = weighted
        self.pooling = pooling

    @property
    def matrix(self) -> np.ndarray:
        """The vectors, as a float32 array of shape `[words, dim]`.

        It is read-only, because queries cache the norms of its rows. To change it, assign a new matrix.
        """
        return self._matrix

    @matrix.setter
    def matrix(self, matrix: np.ndarray) -> None:
        matrix = np.asarray(matrix, np.float32)
        if matrix.ndim != 2 or len(matrix) != len(self):
            raise InputError(f"{len(self)} words need a row each, but the shape is {matrix.shape}")
        self._matrix = matrix.view()
        self._matrix.flags.writeable = False
        vars(self).pop("_row_norms", None)
        self.search_index: Any = None  # The FAISS index, once an approximate search has built it.

    @property
    def dim(self) -> int:
        """The number of values in each vector."""
        return self._matrix.shape[1]

    def __getitem__(self, words: str | Iterable[str]) -> np.ndarray:
        """Return a copy of a word's vector, or a row for each of several words."""
        if isinstance(word := self.spelled(words), str) or not isinstance(words, Iterable):
            row = self.find(word) if isinstance(word, str) else self.index(word)
            return self[[word]][0] if row is None else self._matrix[row].copy()
        word_list = list(map(self.spelled, words))
        matrix, found = self.lookup(word_list)
        if not found.all():
            raise self.unknown(word_list[found.argmin()])
        return matrix

    @property
    def builds(self) -> bool:
        """Whether a word outside the vocabulary can get a vector, which is then built from its parts."""
        return self.subwords is not None or self._splits_words

    @property
    def _splits_words(self) -> bool:
        return self.tokenizer in KIWI or isinstance(self.tokenizer, PretrainedTokenizer)

    def lookup(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Get the vectors of many words, without raising an error for unknown ones.

        Args:
            words: The words to look up. Those outside the vocabulary are built from their parts if possible.

        Returns:
            A matrix `[words, dim]`, and a boolean array `[words]` that says which words have a vector. The
            rows of the others are zeros.
        """
        matrix, found = self._lookup_with_ngrams(words)
        unseen_indices = [
            index for index, word in enumerate(words) if self._splits_words and word not in self
        ]
        if unseen_indices:
            normalized_words = [normalize(words[index]) for index in unseen_indices]
            if isinstance(self.tokenizer, PretrainedTokenizer):
                token_lists = self.tokenizer.split([f" {word}" for word in normalized_words])
            else:
                token_lists = split_morphemes(normalized_words, self.tokenizer == "kiwi-tags")
            for index, tokens in zip(unseen_indices, token_lists, strict=True):
                rows, is_known = self._lookup_with_ngrams(tokens)
                if tokens and is_known.all():
                    matrix[index] = rows.mean(axis=0)
                    found[index] = True
        return matrix, found

    def including(self, words: Iterable[str]) -> WordVectors:
        """Add words to the vocabulary, building their vectors from their parts.

        Args:
            words: The words to add. Those already in the vocabulary are skipped.

        Returns:
            New vectors with the added words at the end, or these same vectors if there is nothing to add or
            `builds` is false.
        """
        unseen = [word for word in dict.fromkeys(words) if self.builds and word not in self]
        if not unseen:
            return self
        matrix = np.concatenate([self._matrix, self[unseen]])
        return WordVectors(
            self.words + unseen,
            matrix,
            self.tokenizer,
            self.phrases,
            self.subwords,
            self.weighted,
            self.pooling,
        )

    def _lookup_with_ngrams(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = [self.find(word) if isinstance(word, str) else self.index(word) for word in words]
        found = np.array([row is not None for row in rows], bool)
        matrix = np.zeros((len(words), self.dim), np.float32)
        matrix[found] = self._matrix[[row for row in rows if row is not None]]
        if self.subwords and len(unseen := np.flatnonzero(~found)):
            vector_sums, ngram_counts, found[unseen] = self.subwords.sum_ngram_vectors(
                [normalize(words[n], self.tokenizer) for n in unseen]
            )
            matrix[unseen] = vector_sums / np.maximum(ngram_counts, 1)[:, None]
        return matrix, found

    if not TYPE_CHECKING:
        __getattr__ = gensim_names.raise_missing_attribute

    def __repr__(self) -> str:
        return f"WordVectors({len(self):,} words, {self.dim} dimensions)"

    def most_similar(
        self, positive: Terms = None, negative: Terms = None, topn: int = 10, top_words: int | None = None
    ) -> Neighbors:
        """Find the words nearest by cosine to the sum of the positive terms minus the negative ones.

        A term is a word, which counts as its unit vector, or a vector `[dim]`, which is used as it is. In a
        list, it may also be a pair `(term, weight)`. As in gensim, such a weight keeps its sign, even
        among the negative terms.

        Args:
            positive: A term or a list of terms to add.
            negative: A term or a list of terms to subtract.
            topn: The number of words to return.
            top_words: If given, search only this many words from the start of the vocabulary.

        Returns:
            Pairs of a word and its cosine, in descending order. The query words are excluded.
        """
        terms = _attach_weights(self._list_terms(positive), self._list_terms(negative))
        query = np.sum([np.float32(weight) * self._get_query_vector(term) for term, weight in terms], axis=0)
        if not np.any(query):
            raise InputError("the query is a vector of zeros, which has no direction and so no neighbors")
        return self._rank_words(self._compute_cosines(normalize_rows(query), top_words), terms, topn)

    def most_similar_cosmul(
        self, positive: Terms = None, negative: Terms = None, topn: int = 10, top_words: int | None = None
    ) -> Neighbors:
        """Find the highest-scoring words by 3CosMul (Levy and Goldberg 2014).

        A word's score is the product of `(1 + cosine) / 2` over the positive terms, divided by the same
        product over the negative terms.

        Args:
            positive: A word or a vector `[dim]` that the results should resemble, or a list of them.
            negative: A word or a vector that the results should not resemble, or a list of them.
            topn: The number of words to return.
            top_words: If given, search only this many words from the start of the vocabulary.

        Returns:
            Pairs of a word and its score, in descending order. The query words are excluded.
        """
        terms = _attach_weights(self._list_terms(positive), self._list_terms(negative))
        if any(abs(weight) != 1 for _, weight in terms):
            raise InputError("3CosMul takes no weights")
        cosines = np.array(
            [
                self._compute_cosines(normalize_rows(self._get_query_vector(term)), top_words)
                for term, _ in terms
            ]
        )
        is_positive = np.array([weight > 0 for _, weight in terms])
        return self._rank_words(compute_cosmul(cosines[is_positive], cosines[~is_positive]), terms, topn)

    def analogy(
        self, a: Term, b: Term, c: Term, topn: int = 10, method: AnalogyMethod = "3cosadd"
    ) -> Neighbors:
        """Complete the analogy "`a` is to `b` as `c` is to what?".

        Args:
            a: The first word of the example, such as "man". Each of the three may also be a vector `[dim]`.
            b: The second word of the example, such as "king".
            c: The word whose counterpart to find, such as "woman".
            topn: The number of answers to return.
            method: `3cosadd` ranks by cosine with `b - a + c`, and `3cosmul` as `most_similar_cosmul` does.

        Returns:
            Pairs of a word and its score, in descending order. `a`, `b` and `c` are excluded.
        """
        check_analogy_method(method)
        return (self.most_similar if method == "3cosadd" else self.most_similar_cosmul)([b, c], [a], topn)

    def most_similar_each(self, queries: Iterable[Term], topn: int = 10) -> list[Neighbors]:
        """Find the nearest words to each of many queries, without holding all their cosines in memory.

        Args:
            queries: Words or vectors `[dim]`. Each is a separate query.
            topn: The number of words to return for each query.

        Returns:
            For each query, pairs of a word and its cosine, in descending order. The query word is excluded.
        """
        check_count("the number of results", topn)
        terms = self._list_terms(queries)
        if not terms or not self.words:
            return [[] for _ in terms]
        unit_queries = normalize_rows(np.array([self._get_query_vector(term) for term in terms]))
        rows, cosines = find_nearest_rows(unit_queries, self._matrix, min(topn + 1, len(self)))
        query_rows = [self.find(term) if isinstance(term, str) else None for term in terms]
        counts = [topn if row.any() else 0 for row in unit_queries]  # A vector of zeros has no neighbors.
        return [
            [(self.label(row), cosine) for row, cosine in zip(*results, strict=True) if row != query_row][
                :count
            ]
            for query_row, count, *results in zip(
                query_rows, counts, rows.tolist(), cosines.tolist(), strict=True
            )
        ]

    def neighbors(
        self,
        queries: Iterable[Term],
        topn: int = 10,
        among: Iterable[Term] | None = None,
        exclude: Iterable[Iterable[Term]] | None = None,
        approximate: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the nearest words to each of many queries, as arrays. The query word is excluded.

        Args:
            queries: Words or ids, or a matrix `[queries, dim]` with a vector in each row.
            topn: The number of neighbors to return for each query.
            among: If given, only these words are candidates.
            exclude: For each query, words to exclude. Unknown words here and in `among` are ignored.
            approximate: Whether to search a FAISS index, which finds about 96% of the true neighbors. It is
                built on first use, and cached unless `among` is given.

        Returns:
            The neighbors' rows in `words`, and their cosines, each `[queries, topn]` in descending order. A
            row of -1 and a cosine of NaN mark an unknown query, or a rank for which no candidate remains.
        """
        from jaxvec.vectors.neighbors import find_neighbors  # Other queries start faster without it.

        return find_neighbors(self, queries, topn, among, exclude, approximate)

    def similarity(self, first: Term | Iterable[Term], second: Term | Iterable[Term]) -> float:
        """Compute the cosine between two words or vectors.

        Args:
            first: A word or a vector `[dim]`, or a list of them, which counts as the mean of its vectors.
            second: What to compare it with, in any of the same forms.

        Returns:
            The cosine, from -1 to 1. It is 0 if either vector is all zeros.
        """
        a = self._average_terms(first)
        b = self._average_terms(second)
        return float(a.dot(b) / (math.sqrt(a.dot(a) * b.dot(b)) or 1))

    def similarities(self, term: Term) -> np.ndarray:
        """Compute the cosine of one word or vector with every word of the vocabulary.

        Args:
            term: A word or a vector `[dim]`.

        Returns:
            The cosines, `[words]`, in the order of `words`.
        """
        return self._compute_cosines(normalize_rows(self._get_query_vector(self.spelled(term))), None)

    def embed(self, texts: Iterable[str | Iterable[str]]) -> np.ndarray:
        """Pool the words of each text into one unit vector.

        Less frequent words get larger weights, with frequency estimated from the vocabulary index. If the
        vectors are `weighted`, their rows are summed unchanged. Those of a model2vec model also
        follow its configuration, which is in `pooling`.

        Args:
            texts: Strings, which are split as the training text was, or lists of tokens.

        Returns:
            `[texts, dim]`. A text with no known word gets zeros, and a warning says so.
        """
        from jaxvec.vectors.pooling import pool_texts  # It imports Arrow.

        return pool_texts(self, texts)

    def wmdistance(self, first: str | Iterable[str], second: str | Iterable[str]) -> float:
        """Compute the word mover's distance (Kusner et al. 2015) between two texts.

        It is the minimum mean distance over which the unit vectors of one text's words can be moved onto the
        other's. Unknown words are ignored. It needs the `wmd` extra.

        Args:
            first: A string, which is split as the training text was, or a list of tokens.
            second: The other text, in either form.

        Returns:
            The distance, which is infinite if either text has no known word.
        """
        from jaxvec.vectors.transport import compute_word_mover_distances  # It imports Arrow.

        return float(compute_word_mover_distances(self, first, [second])[0])

    def doesnt_match(self, words: Iterable[str]) -> Any:
        """Find the outlier in a list of words.

        Args:
            words: The words to choose among. As in gensim, unknown ones are skipped with a warning.

        Returns:
            The word that has the lowest cosine with the mean of all their unit vectors.
        """
        words = self._list_terms(words)
        if 0 < len(unknown := list(compress(words, ~self.lookup(words)[1]))) < len(words):
            warn(f"skipped words that have no vector: {', '.join(map(repr, unknown))}.")
            words = [word for word in words if word not in unknown]
        unit_rows = normalize_rows(self._stack_terms(words))
        outlier = words[np.argmin(unit_rows @ unit_rows.mean(axis=0))]
        return self.label(self.index(outlier)) if self.tokenizer == IDS else outlier

    def _compute_cosines(self, query: np.ndarray, top_words: int | None) -> np.ndarray:
        if top_words is not None:
            check_count("top_words", top_words)
        return self._matrix[:top_words] @ query / self._row_norms[:top_words]

    @cached_property
    def _row_norms(self) -> np.ndarray:
        return compute_norms(self._matrix)

    def _rank_words(self, scores: np.ndarray, terms: list[tuple[Term, float]], topn: int) -> Neighbors:
        check_count("the number of results", topn)
        query_rows = [self.find(term) for term, _ in terms if isinstance(term, str)]
        scores[[row for row in query_rows if row is not None and row < len(scores)]] = -np.inf
        return [(self.label(row), float(scores[row])) for row in find_top_k(scores, topn).tolist()]

    def _average_terms(self, terms: Term | Iterable[Term]) -> np.ndarray:
        mean = self[terms] if isinstance(terms, str) else self._stack_terms(terms).mean(axis=0)
        return mean.astype(np.float64)

    def _list_terms(self, terms: Terms) -> list:
        """Convert None, one term or several terms to a list. A sequence of numbers is one vector."""
        if isinstance(terms := self.spelled(terms), str) or not isinstance(terms, Iterable):
            return [] if terms is None else [terms]
        term_list = [
            (self.spelled(term[0]), term[1])
            if isinstance(term, tuple | list) and len(term) == 2
            else self.spelled(term)
            for term in terms
        ]
        is_one_vector = (
            term_list and not isinstance(term_list[0], str | tuple | list) and np.ndim(term_list[0]) == 0
        )
        return [term_list] if is_one_vector else term_list

    def _stack_terms(self, terms: Term | Iterable[Term]) -> np.ndarray:
        if not (term_list := self._list_terms(terms)):
            raise InputError("a query needs at least one word or vector")
        return np.array(
            [self[term] if isinstance(term, str) else self._get_query_vector(term) for term in term_list]
        )

    def _get_query_vector(self, term: Term) -> np.ndarray:
        """Return a word's unit vector, or a raw vector without normalization."""
        if isinstance(term, str):
            return normalize_rows(self[term])
        vector = np.asarray(term)
        if vector.dtype.kind not in "fi" or vector.shape != (self.dim,) or not np.isfinite(vector).all():
            raise InputError(
                f"a term must be a word or {self.dim} finite numbers, not {format_short_repr(term)}"
            )
        return vector.astype(np.float32)


def check_vectors(vectors: object) -> None:
    if not isinstance(vectors, WordVectors):
        raise InputError(f"expected word vectors, such as model.vectors, not a {type(vectors).__name__}")


def check_analogy_method(method: str) -> None:
    if method not in ("3cosadd", "3cosmul"):
        raise InputError(f"the method must be '3cosadd' or '3cosmul', not {method!r}")


def _attach_weights(positive: list, negative: list) -> list[tuple[Term, float]]:
    """Pair each term with a weight of 1 or -1. As in gensim, an explicit weight is used unchanged."""

    def has_weight(term: Any) -> bool:
        is_pair = isinstance(term, tuple | list) and len(term) == 2 and not isinstance(term[0], Real)
        return is_pair and isinstance(term[1], Real) and math.isfinite(term[1])

    signed_groups = (1, positive), (-1, negative)
    terms = [
        tuple(term) if has_weight(term) else (term, sign) for sign, group in signed_groups for term in group
    ]
    if not terms:
        raise InputError("a query needs at least one word or vector")
    return terms


def _order_words_by_row(words: Any) -> list[Any]:
    if not isinstance(words, Mapping):
        return list(words)
    if set(map(str, words.values())) != set(map(str, range(len(words)))):
        raise InputError(f"a mapping must give its {len(words):,} words the rows from 0, each once")
    return sorted(words, key=lambda word: int(words[word]))
