"""Change one word's meaning in a copy of a corpus, and find it by aligning the two models."""

import jaxvec
from jaxvec import docstring_paragraphs

texts = list(docstring_paragraphs())
swap = {"file": "matrix", "matrix": "old_matrix"}  # In the copy, "matrix" means a file.
changed = [[swap.get(word, word) for word in text] for text in texts]
before, after = (
    jaxvec.train(corpus, jaxvec.SkipGram(dim=32, seed=seed), quiet=True).vectors
    for seed, corpus in enumerate([texts, changed])
)
for word, distance in jaxvec.moved(before, after, top_words=1000)[:4]:
    old_neighbors, new_neighbors = (
        " ".join(neighbor for neighbor, _ in vectors.most_similar(word, topn=3))
        for vectors in (before, after)
    )
    print(f"{word} {distance:.2f}: {old_neighbors} -> {new_neighbors}")
