"""Item data with planted groups, and a score for how well vectors recover them.

Each kind of data is a function of a random generator and a number of groups, which sets its size. Item `i`
belongs to group `i // size`, and items of one group have the same contexts.
"""

from typing import NamedTuple

import numpy as np


class PlantedData(NamedTuple):
    lines: list[list[int]]
    size: int  # The number of items in a group.
    settings: dict = {}  # noqa: RUF012


def precision(vectors, group_size):
    """Return the fraction of an item's nearest neighbors in its group, averaged over up to 1,000 items.

    The neighbor count is the number of other vocabulary items in the group, and at most ten.
    """
    group_ids = np.array([int(word) for word in vectors.words]) // group_size
    normalized = vectors.matrix / np.linalg.norm(vectors.matrix, axis=1, keepdims=True)
    neighbor_counts = np.minimum(np.bincount(group_ids)[group_ids] - 1, 10)
    precisions = []
    query_rows = np.random.default_rng(0).permutation(np.flatnonzero(neighbor_counts))[:1000]
    for batch_rows in np.array_split(query_rows, 10):
        for row, cosines in zip(batch_rows, normalized[batch_rows] @ normalized.T, strict=True):
            cosines[row] = -2
            neighbor_rows = np.argpartition(-cosines, neighbor_counts[row])[: neighbor_counts[row]]
            precisions.append(np.mean(group_ids[neighbor_rows] == group_ids[row]))
    return float(np.mean(precisions))


def sample_sessions(rng, group_count, group_size, line_length, item_frequency, noise_fraction):
    """Sample each line from one group, except for `noise_fraction` of its items, which are uniform.

    Each item occurs about `item_frequency` times.
    """
    shape = group_count * group_size * item_frequency // line_length, line_length
    in_group_items = rng.integers(group_count, size=(shape[0], 1)) * group_size + rng.integers(
        group_size, size=shape
    )
    return np.where(
        rng.random(shape) < noise_fraction, rng.integers(group_count * group_size, size=shape), in_group_items
    )


def sample_related_groups(rng, group, group_count, probabilities):
    """For each `group`, sample from its cluster of 1, 5, 25 or all groups, according to `probabilities`."""
    width = np.minimum(rng.choice([1, 5, 25, group_count], group.shape, p=probabilities), group_count)
    return (group // width * width + rng.integers(width)) % group_count


def nested(rng, group_count=250):
    """Sessions sampled from one group and its enclosing clusters of 5 and 25 groups."""
    group = rng.integers(group_count, size=(group_count * 200, 1)).repeat(20, axis=1)
    group_ids = sample_related_groups(rng, group, group_count, [0.3, 0.3, 0.4, 0])
    return PlantedData((16 * group_ids + rng.integers(16, size=group_ids.shape)).tolist(), 16)


def walks(rng, group_count=100):
    """Random walks on a graph of nested communities, in which each node has 12 edges."""
    nodes = np.arange(20 * group_count)
    targets = sample_related_groups(rng, nodes.repeat(6) // 20, group_count, [0.6, 0.25, 0.13, 0.02])
    targets = 20 * targets + rng.integers(20, size=targets.shape)
    sources, targets = np.append(nodes.repeat(6), targets), np.append(targets, nodes.repeat(6))
    degrees, targets = np.bincount(sources), targets[np.argsort(sources)]
    steps = [nodes.repeat(10)]
    for _ in range(39):
        steps.append(targets[(np.cumsum(degrees) - degrees)[steps[-1]] + rng.integers(degrees[steps[-1]])])
    return PlantedData(rng.permutation(np.column_stack(steps)).tolist(), 20)


def grammar(rng, group_count=100):
    """Each group is followed by one of three others, so items of one group rarely co-occur."""
    successors, steps = (
        rng.integers(group_count, size=(group_count, 3)),
        [rng.integers(group_count, size=group_count * 200)],
    )
    for _ in range(11):
        steps.append(successors[steps[-1], rng.integers(3, size=group_count * 200)])
    group_ids = np.column_stack(steps)
    return PlantedData((15 * group_ids + rng.integers(15, size=group_ids.shape)).tolist(), 15)


def ten_items(rng, group_count=2):
    """Very few items, each very frequent, with 80% noise."""
    return PlantedData(sample_sessions(rng, group_count, 5, 20, 50_000, 0.8).tolist(), 5)


def little_text(rng, group_count=20):
    """Each item occurs only about 30 times."""
    return PlantedData(sample_sessions(rng, group_count, 10, 10, 30, 0.2).tolist(), 10)


def skewed(rng, group_count=200, lines_per_group=200, noise_fraction=0.4):
    """Both the groups and the items within them follow Zipf's law."""

    def sample_zipf(count, shape):
        probabilities = 1 / np.arange(1, count + 1)
        return rng.choice(count, shape, p=probabilities / probabilities.sum())

    shape = group_count * lines_per_group, 15
    group_ids = np.where(
        rng.random(shape) < noise_fraction,
        sample_zipf(group_count, shape),
        sample_zipf(group_count, (shape[0], 1)),
    )
    return PlantedData((20 * group_ids + sample_zipf(20, shape)).tolist(), 20)


def repeated_events(rng, group_count=30):
    """A small skewed log in which each event repeats with probability 0.8, as reloads and replays do."""
    lines = np.array(skewed(rng, group_count, 140, 0.3).lines)
    return PlantedData([line.repeat(rng.geometric(0.2, len(line))).tolist() for line in lines], 20)


def many_epochs(rng, group_count=30):
    """A small skewed log, trained for 100 epochs."""
    return skewed(rng, group_count, 140, 0.3)._replace(settings={"epochs": 100})


def one_dominant_item(rng, group_count=100):
    """One more item, which has no group, makes up 70% of the text."""
    lines = sample_sessions(rng, group_count, 20, 40, 300, 0.3)
    return PlantedData(np.where(rng.random(lines.shape) < 0.7, 20 * group_count, lines).tolist(), 20)


def pairs(rng, group_count=150):
    """Lines of two items."""
    return PlantedData(sample_sessions(rng, group_count, 12, 2, 100, 0.15).tolist(), 12)


def pairs_in_a_wide_window(rng, group_count=150):
    return pairs(rng, group_count)._replace(settings={"window": 100})


def baskets(rng, group_count=100):
    """Whole lines as contexts. Most contain two to four items, and a few contain 200 unrelated ones."""
    lines = [
        line
        for length in (2, 3, 4)
        for line in sample_sessions(rng, group_count, 12, length, 40, 0.1).tolist()
    ]
    lines += rng.integers(12 * group_count, size=(max(group_count // 20, 1), 200)).tolist()
    return PlantedData([lines[row] for row in rng.permutation(len(lines))], 12, {"window_kind": "whole"})


def long_lines(rng, group_count=100):
    """Lines of 10,000 items, whose group changes after every 50."""
    return PlantedData(sample_sessions(rng, group_count, 20, 50, 250, 0.6).reshape(-1, 10_000).tolist(), 20)


def bursts(rng, group_count=100):
    """Each item is repeated a Zipf-distributed number of times, up to 100."""
    lines = sample_sessions(rng, group_count, 15, 10, 80, 0.2)
    repeats = np.minimum(rng.zipf(1.8, lines.shape), 100)
    return PlantedData(
        [line.repeat(repeat_counts).tolist() for line, repeat_counts in zip(lines, repeats, strict=True)], 15
    )


def sorted_text(rng, group_count=100):
    """The lines of each group are contiguous."""
    lines = sample_sessions(rng, group_count, 20, 12, 250, 0.4)
    return PlantedData(lines[np.argsort(np.median(lines, axis=1))].tolist(), 20)


def repeated_text(rng, group_count=100):
    """Half of the text is copies of three lines of unrelated items."""
    lines = sample_sessions(rng, group_count, 20, 12, 120, 0.3)
    copies = rng.integers(20 * group_count, size=(3, 12))[rng.integers(3, size=len(lines))]
    return PlantedData(rng.permutation(np.concatenate([lines, copies])).tolist(), 20)


def million_items(rng, group_count=200_000):
    """Each item occurs in six lines, each of which is its group in random order."""
    lines = np.arange(5 * group_count).reshape(group_count, 5).repeat(6, axis=0)
    return PlantedData(rng.permutation(rng.permuted(lines, axis=1)).tolist(), 5)


KINDS = {
    kind.__name__: kind
    for kind in (
        *(nested, walks, grammar, ten_items, little_text, skewed, one_dominant_item, pairs),
        *(pairs_in_a_wide_window, baskets, long_lines, bursts, sorted_text, repeated_text, million_items),
        *(repeated_events, many_epochs),
    )
}
