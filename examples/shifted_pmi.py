"""Reproduce Levy and Goldberg (2014): negative sampling with k negatives factorizes PMI - log k."""

import numpy as np
from scipy import sparse

import jaxvec

NEGATIVES = 5
counts = jaxvec.cooccur(
    jaxvec.docstring_paragraphs(), jaxvec.Counting(window=2, weighting="flat", max_vocab=60), quiet=True
)
matrix = counts.to_matrix().toarray()
# With a full rank and the unigram noise distribution, each dot product can reach its own optimum.
settings = jaxvec.SkipGram(dim=64, negatives=NEGATIVES, noise_exponent=1, epochs=2000)
model = jaxvec.train(jaxvec.Pairs(sparse.coo_array(matrix), counts.words, counts.words), settings, quiet=True)

products = model.vectors[counts.words] @ model.contexts[counts.words].T
is_frequent = matrix >= 100
pmi = np.log((matrix * matrix.sum() / np.outer(matrix.sum(axis=1), matrix.sum(axis=0)))[is_frequent])
print(f"correlation with PMI {np.corrcoef(pmi, products[is_frequent])[0, 1]:.3f}")
print(f"shift {np.mean(pmi - products[is_frequent]):.2f}, and log k is {np.log(NEGATIVES):.2f}")
