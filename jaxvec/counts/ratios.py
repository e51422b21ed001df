"""The ratios of co-occurrence probabilities that GloVe is built on (Pennington et al. 2014, table 1)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxvec.core.errors import InputError, check_count
from jaxvec.counts.cooccurrences import Cooccurrences, check_counts
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.phrases import Phrases


class Ratio(NamedTuple):
    """The co-occurrence probabilities of one probe word with each of two words.

    Attributes:
        probe: The probe word, or its integer id if the words are ids.
        given_first: P(probe | first), the probe's fraction of the counts in the first word's windows.
        given_second: P(probe | second).
        ratio: `given_first / given_second`. It is infinite if the probe occurs near the first word but
            never near the second, and NaN if it occurs near neither.
    """

    probe: str
    given_first: float
    given_second: float
    ratio: float


def ratios(
    counts: Cooccurrences, first: str, second: str, probes: Iterable[str] = (), top: int = 5
) -> list[Ratio]:
    """Compare two words by their co-occurrence probabilities with other words, the probes.

    Args:
        counts: Co-occurrence counts, from `cooccur` or `load_counts`.
        first: A word, such as `ice`.
        second: A different word, such as `steam`.
        probes: The words to compare them by. The default selects the most discriminative ones.
        top: The number of probes to select for each of the two words, if `probes` is empty.

    Returns:
        A `Ratio` for each probe. Selected probes are sorted from the most typical of `first` to the most
        typical of `second`.
    """
    check_counts(counts)
    check_count("top (--top)", top)
    lexicon = Lexicon(
        counts.words, counts.header.settings.get("tokenizer", "whitespace"), Phrases(counts.header.phrases)
    )
    pair_ids = [lexicon.index(first), lexicon.index(second)]
    if pair_ids[0] == pair_ids[1]:
        raise InputError(f"give two different words, not {first!r} twice")
    probe_ids = [lexicon.index(probe) for probe in ([probes] if isinstance(probes, str) else probes)]
    rows = np.zeros((2, len(lexicon)))
    for cells in counts.unfolded():
        for row, id_ in zip(rows, pair_ids, strict=True):
            row_cells = cells.where(np.flatnonzero(cells.rows == id_))
            row[row_cells.columns] = row_cells.values
    for word, row in zip((first, second), rows, strict=True):
        if not row.any():
            raise InputError(f"{word!r} has no word in any of its windows, so it has no probabilities")
    probabilities = rows / rows.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        quotients = probabilities[0] / probabilities[1]
    return [
        Ratio(
            lexicon.label(id_),
            float(probabilities[0, id_]),
            float(probabilities[1, id_]),
            float(quotients[id_]),
        )
        for id_ in probe_ids or _select_discriminative_probes(probabilities, pair_ids, top)
    ]


def _select_discriminative_probes(probabilities: np.ndarray, pair_ids: list[int], top: int) -> list[int]:
    """Select the probes that contribute most to the Jensen-Shannon divergence between the two words.

    To rank high, a probe needs both a ratio far from 1 and a non-negligible probability.
    """
    from scipy.special import rel_entr  # Slow to import.

    signed_divergence = rel_entr(probabilities, probabilities.mean(axis=0)).sum(axis=0) * np.sign(
        probabilities[0] - probabilities[1]
    )
    signed_divergence[pair_ids] = 0
    order = np.argsort(-signed_divergence, kind="stable")
    return [*order[signed_divergence[order] > 0][:top], *order[signed_divergence[order] < 0][-top:]]
