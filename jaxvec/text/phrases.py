"""Join known pairs of words into phrases, such as `new_york`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from jaxvec.text.runs import LINE_END, Run

PHRASE_SEPARATOR = "_"


@dataclass(frozen=True)
class Phrases:
    """The pairs of words that are joined into phrases, such as `new_york`.

    `len` gives the number of phrases, and iterating gives each one as a string.

    Attributes:
        passes: For each pass over the text, the `[first, second]` pairs that it joins. A later pass may
            join the phrases of an earlier one, which makes longer phrases.
    """

    passes: list[list[list[str]]] = field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return sum(map(len, self.passes))

    def __iter__(self) -> Iterator[str]:
        return (PHRASE_SEPARATOR.join(pair) for pairs in self.passes for pair in pairs)

    def __repr__(self) -> str:
        return f"Phrases({len(self):,} in {len(self.passes)} pass(es))"

    def join(self, runs: Iterable[Run]) -> Iterable[Run]:
        """Join the phrases in tokenized text. Each pass goes from left to right, without overlap.

        Args:
            runs: The text, as consecutive `Run` chunks of tokens.

        Returns:
            The same text, with each phrase as one token.
        """
        for joiner in self._joiners:
            runs = joiner(runs)
        return runs

    @cached_property
    def _joiners(self) -> list["_Joiner"]:
        return [_Joiner(pairs) for pairs in self.passes if pairs]


class _Joiner:
    """Joins the pairs of one pass. A pair's key is `first << 32 | second`, from its words' ids."""

    def __init__(self, pairs: list[list[str]]) -> None:
        first_ids, second_ids = self._sides = [
            {word: index for index, word in enumerate(side_words)} for side_words in zip(*pairs, strict=True)
        ]
        keys = np.array([first_ids[first] << 32 | second_ids[second] for first, second in pairs])
        self._keys = np.sort(keys)
        self._phrases = [PHRASE_SEPARATOR.join(pairs[index]) for index in np.argsort(keys).tolist()]

    def __call__(self, runs: Iterable[Run]) -> Iterator[Run]:
        pending_word = ""  # A run's last word may join the next one's first.
        for run in runs:
            words, ids = run = Run(
                [*run.words, pending_word], np.append(np.int64(len(run.words)), run.ids)
            ).compact_words()
            positions, phrases = self._find_phrases(run)
            used_indices, phrases = np.unique(phrases, return_inverse=True)
            ids[positions] = len(words) + 1 + phrases
            ids[positions + 1] = len(words)
            words = [*words, "", *(self._phrases[index] for index in used_indices.tolist())]
            pending_word = ""
            if len(ids) and ids[-1] != LINE_END:
                pending_word = words[ids[-1]]
                ids = ids[:-1]
            yield Run(words, ids).compact_words()

    def _find_phrases(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """Return the start position of each phrase in `run`, and its index in `_phrases`."""
        first_ids, second_ids = (
            run.map_tokens(np.fromiter(map(side_words.get, run.words, repeat(-1)), np.int64))
            for side_words in self._sides
        )
        keys = first_ids[:-1] << 32 | second_ids[1:]
        positions = np.flatnonzero(keys >= 0)
        phrases = np.searchsorted(self._keys, keys[positions])
        is_phrase = self._keys.take(phrases, mode="clip") == keys[positions]
        positions, phrases = positions[is_phrase], phrases[is_phrase]
        # In a chain of overlapping pairs, only the first, the third and so on are joined.
        chain_starts = np.maximum.accumulate(positions * (np.diff(positions, prepend=-2) > 1))
        is_joined = (positions - chain_starts) % 2 == 0
        return positions[is_joined], phrases[is_joined]
