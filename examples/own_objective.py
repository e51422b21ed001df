"""Train a margin loss, and a penalty that pulls vectors toward pretrained ones, without modifying jaxvec."""

import jax.numpy as jnp
import numpy as np

import jaxvec
from jaxvec import docstring_paragraphs
from jaxvec.embedding import lookup


def margin(hidden, positive, negatives):
    """Hinge loss: the positive score should exceed each negative score by at least 1."""
    return jnp.mean(jnp.maximum(0, 1 - hidden @ positive + hidden @ negatives.T))


pretrained = jaxvec.train(
    docstring_paragraphs(), jaxvec.SkipGram(dim=32, objective=margin), quiet=True
).vectors
print("matrix:", *(word for word, _ in pretrained.most_similar("matrix")))


def create_anchor_penalty(words):
    """Return the penalty function for the vocabulary `words`. Called once, before training."""
    anchors, has_anchor = jaxvec.embedding_table(pretrained, words)
    return lambda vector, word: (
        2 * lookup(1.0 * has_anchor, word) * jnp.sum((vector - lookup(anchors, word)) ** 2)
    )


text = list(docstring_paragraphs(["jax"]))
for name, penalty in [("free", None), ("pulled", create_anchor_penalty)]:
    vectors = jaxvec.train(text, jaxvec.SkipGram(dim=32, penalty=penalty), quiet=True).vectors
    cosines = [pretrained.similarity(word, vectors[word]) for word in vectors if word in pretrained]
    print(f"{name}: mean cosine with the pretrained vectors {np.mean(cosines):.2f}")
