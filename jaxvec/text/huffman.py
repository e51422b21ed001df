"""The Huffman tree of hierarchical softmax."""

import numpy as np


def huffman_paths(counts: np.ndarray, leaves_first: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return each word's inner nodes and branch signs, root first, as two `[words, depth]` arrays.

    The root is node 0, and there is one node fewer than words. A sign is +1 for left, -1 for right
    and 0 past the end of the path. Equal counts always give the same tree. When a word and an inner node
    have equal weight, `leaves_first` merges the word first. Otherwise the node is first, as in fastText.

    >>> nodes, signs = huffman_paths(np.array([5, 2, 1]))
    >>> nodes.tolist(), signs.tolist()
    ([[0, 0], [0, 1], [0, 1]], [[-1, 0], [1, -1], [1, 1]])
    """
    parents, branch_signs = _build_tree(counts, leaves_first)
    root = len(parents) - 1
    levels = []  # For each height: the words that have not reached the root, and their current nodes.
    depths = np.zeros(len(counts), int)
    words = node_indices = np.arange(len(counts))
    while len(words):
        levels.append((words, node_indices))
        depths[words] += 1
        is_below_root = parents[node_indices] != root
        words, node_indices = words[is_below_root], parents[node_indices[is_below_root]]
    nodes = np.zeros((len(counts), len(levels)), np.int32)
    signs = np.zeros(nodes.shape, np.int8)
    for height, (words, node_indices) in enumerate(levels, 1):
        nodes[words, depths[words] - height] = root - parents[node_indices]
        signs[words, depths[words] - height] = branch_signs[node_indices]
    return nodes, signs


def _build_tree(counts: np.ndarray, leaves_first: bool) -> tuple[np.ndarray, np.ndarray]:
    """Build the tree. Return each node's parent and the sign of its branch, with the leaves first."""
    leaf_count = len(counts)
    weights = counts.tolist()
    parents = [0] * (2 * leaf_count - 1)
    branch_signs = [0] * (2 * leaf_count - 1)
    # Inner nodes are created in order of weight, so the minimum unmerged node heads one of two queues.
    leaves = np.argsort(-counts, kind="stable").tolist()
    next_inner_node = leaf_count
    tie_margin = 1 if leaves_first else 0
    for node in range(leaf_count, 2 * leaf_count - 1):
        weight = 0
        for branch_sign in (1, -1):
            if leaves and (
                next_inner_node == node or weights[leaves[-1]] < weights[next_inner_node] + tie_margin
            ):
                child = leaves.pop()
            else:
                child = next_inner_node
                next_inner_node += 1
            parents[child] = node
            branch_signs[child] = branch_sign
            weight += weights[child]
        weights.append(weight)
    return np.array(parents), np.array(branch_signs)
