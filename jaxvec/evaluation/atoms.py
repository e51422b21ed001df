"""Word senses by sparse coding (Arora et al. 2018): a vector is a sum of a few shared atoms of meaning."""

from typing import NamedTuple

import numpy as np

from jaxvec.core.errors import InputError, check_count
from jaxvec.vectors.similarity import normalize_rows
from jaxvec.vectors.word_vectors import WordVectors, check_vectors

_FREQUENT_WORD_COUNT = 20_000  # The number of most frequent words used to learn and describe senses.
_MAX_DEFAULT_ATOMS = 1000
_WORDS_PER_ATOM = 20
_SPARSITY_PENALTY = 0.3
_BATCH_SIZE = 5000


class Sense(NamedTuple):
    """One sense of a word, as `Atoms` or `Usages` finds it.

    Attributes:
        words: The frequent words nearest to the sense, which describe it.
        weight: The coefficient of the sense's atom, or its cluster's fraction of the word's occurrences.
        vector: `[dim]`, a unit vector for the word in this sense. It lies halfway between the word's own
            direction and the sense's.
        examples: Typical occurrences, with the word in brackets. Only `Usages` provides them.
    """

    words: list[str]
    weight: float
    vector: np.ndarray
    examples: tuple[str, ...] = ()


class CenteredSpace:
    """Subtracts the mean of the most frequent words from unit vectors, and renormalizes the results.

    That mean is common to all words, so it does not discriminate between senses.
    """

    def __init__(self, vectors: WordVectors) -> None:
        check_vectors(vectors)
        self._vectors = vectors
        self._mean = normalize_rows(vectors.matrix[:_FREQUENT_WORD_COUNT]).mean(axis=0)
        self.frequent_vectors = WordVectors(
            vectors.words[:_FREQUENT_WORD_COUNT], self(vectors.matrix[:_FREQUENT_WORD_COUNT])
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return normalize_rows(normalize_rows(rows) - self._mean)

    def describe_sense(self, word: str, direction: np.ndarray, weight: float, topn: int) -> Sense:
        """Describe the sense of `word` that lies along `direction`, by its nearest frequent words."""
        word_row = self._vectors.find(word)
        neighbor_rows = [
            self.frequent_vectors.index(neighbor)
            for neighbor, _ in self.frequent_vectors.most_similar(direction, topn=topn + 1)
        ]
        words = [self._vectors.label(row) for row in neighbor_rows if row != word_row][:topn]
        return Sense(
            words,
            float(weight),
            normalize_rows(normalize_rows(self._vectors[word]) + normalize_rows(direction)),
        )


class Atoms:
    """Find the senses of words from their vectors alone, by sparse coding (Arora et al. 2018).

    An atom is a direction that represents a topic, and each word's vector is close to a sum of a few atoms.
    The atoms are learned once from the first 20,000 words, which takes some seconds. They are stored in
    `matrix`, as unit vectors `[atoms, dim]`.

    Args:
        vectors: The word vectors, with the most frequent words first.
        atoms: The number of atoms to learn. The default is one for every 20 words, from 2 up to 1,000.
        seed: The seed for learning the atoms.
    """

    def __init__(self, vectors: WordVectors, atoms: int | None = None, seed: int = 0) -> None:
        # These are slow to import.
        from sklearn.cluster import KMeans
        from sklearn.decomposition import MiniBatchDictionaryLearning

        self._vectors = vectors
        self._centered_space = CenteredSpace(vectors)
        distinct_vectors = np.unique(self._centered_space.frequent_vectors.matrix, axis=0)
        atoms = (
            min(max(len(distinct_vectors) // _WORDS_PER_ATOM, 2), _MAX_DEFAULT_ATOMS)
            if atoms is None
            else atoms
        )
        check_count("atoms (--atoms)", atoms, minimum=2)
        if atoms > len(distinct_vectors):
            raise InputError(
                f"{len(distinct_vectors):,} distinct vectors are too few for {atoms:,} atoms (--atoms)"
            )
        # Initializing from clusters makes each atom point toward its words, and not away from them.
        clusters = KMeans(atoms, init="random", n_init=1, max_iter=10, random_state=seed).fit(
            distinct_vectors
        )
        learner = MiniBatchDictionaryLearning(
            atoms,
            alpha=_SPARSITY_PENALTY,
            batch_size=_BATCH_SIZE,
            max_iter=1,
            dict_init=normalize_rows(clusters.cluster_centers_),
            random_state=seed,
        )
        self.matrix = normalize_rows(learner.fit(distinct_vectors).components_)

    def senses(self, word: str, count: int = 5, topn: int = 6) -> list[Sense]:
        """Decompose a word's vector into a sum of atoms with positive weights, by matching pursuit.

        Args:
            word: The word to decompose.
            count: The maximum number of senses to return.
            topn: The number of nearest words that describe each sense.

        Returns:
            A sense for each atom in the sum, by descending weight.
        """
        from scipy.optimize import nnls  # Slow to import.

        check_count("count (--count)", count)
        residual = target = self._centered_space(self._vectors[word])
        selected_atoms: list[int] = []
        weights = np.zeros(0)
        while len(selected_atoms) < count and (correlations := self.matrix @ residual).max() > 1e-4:
            selected_atoms.append(int(correlations.argmax()))
            weights, _ = nnls(self.matrix[selected_atoms].T, target)
            residual = target - weights @ self.matrix[selected_atoms]
        order = np.argsort(-weights)[: np.count_nonzero(weights)]
        return [
            self._centered_space.describe_sense(
                word, self.matrix[selected_atoms[index]], weights[index], topn
            )
            for index in order
        ]
