"""Embed a sparse graph of a million edges: by random walks (DeepWalk), and by its edges (LINE)."""

import numpy as np
from scipy import sparse

import jaxvec

NODE_COUNT, EDGE_COUNT, COMMUNITY_SIZE = 50_000, 1_000_000, 100
rng = np.random.default_rng(0)
sources = rng.integers(NODE_COUNT, size=EDGE_COUNT)
neighbors = sources // COMMUNITY_SIZE * COMMUNITY_SIZE + rng.integers(COMMUNITY_SIZE, size=EDGE_COUNT)
targets = np.where(rng.random(EDGE_COUNT) < 0.6, neighbors, rng.integers(NODE_COUNT, size=EDGE_COUNT))
graph = sparse.csr_array((np.ones(EDGE_COUNT), (sources, targets)), (NODE_COUNT, NODE_COUNT))
graph += graph.T

degrees = np.diff(graph.indptr)
steps = [np.flatnonzero(degrees).repeat(2)]
for _ in range(19):  # Each walk moves to a random neighbor.
    steps.append(graph.indices[graph.indptr[steps[-1]] + rng.integers(degrees[steps[-1]])])

queries = np.arange(0, NODE_COUNT, 50)
for name, data in {"walks": np.column_stack(steps), "edges": jaxvec.Pairs(graph)}.items():
    vectors = jaxvec.train(data, jaxvec.SkipGram(dim=32), quiet=True).vectors
    nearest = np.array(vectors.words, int)[vectors.neighbors(queries)[0]]
    precision = np.mean(nearest // COMMUNITY_SIZE == queries[:, None] // COMMUNITY_SIZE)
    print(f"{name}: {precision:.0%} of the nearest nodes are in the same community")
