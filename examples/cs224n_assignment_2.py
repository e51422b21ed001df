"""Stanford CS224N's second assignment: derive word2vec's gradients, check them, train, and plot the words."""

from functools import partial

import numpy as np

import jaxvec
from jaxvec import docstring_paragraphs, losses


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def naive_softmax(center, outside, word):
    error = np.exp(outside @ center) / np.exp(outside @ center).sum()
    error[word] -= 1
    return outside.T @ error, np.outer(error, center)


def negative_sampling(center, outside, target):
    ids = np.append(*target)  # The true word, and then the negatives.
    error = sigmoid(outside[ids] @ center) - (np.arange(len(ids)) == 0)
    d_outside = np.zeros_like(outside)
    np.add.at(d_outside, ids, np.outer(error, center))
    return outside[ids].T @ error, d_outside


def compute_skipgram_gradient(gradient, centers, outside, center, targets):
    d_centers, d_outside = np.zeros_like(centers), np.zeros_like(outside)
    for target in zip(*targets, strict=True) if isinstance(targets, tuple) else targets:
        d_center, d_rows = gradient(centers[center], outside, target)
        d_centers[center] += d_center
        d_outside += d_rows
    return d_centers, d_outside


# 1. Check the gradients, on the assignment's test vectors.
vectors = np.random.RandomState(9265).randn(10, 3)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
negatives = np.array([[3, 2, 2, 4, 1, 3, 1, 3, 1, 1], [2, 4, 0, 0, 0, 0, 4, 4, 2, 4]])
for loss, gradient, targets in [
    (losses.softmax, naive_softmax, np.array([0, 1, 4, 3, 1, 2])),
    (losses.negative_sampling_by_id, negative_sampling, (np.array([0, 1]), negatives)),
]:
    arguments = vectors[:5], vectors[5:], 2, targets
    check = jaxvec.check_gradient(
        partial(losses.skipgram, loss), partial(compute_skipgram_gradient, gradient), *arguments
    )
    print(f"{gradient.__name__}: loss {losses.skipgram(loss, *arguments):.4f}. {check}")

# 2. Train that loss with the assignment's sizes, and plain SGD.
model = jaxvec.train(
    docstring_paragraphs(), jaxvec.SkipGram(dim=10, window=5, negatives=10, optimizer="sgd"), quiet=True
)
print("loss by epoch:", *(f"{loss:.2f}" for loss in model.losses))

# 3. Plot some words.
words = "true false none matrix vector array file directory path mean variance median raise error exception"
jaxvec.plot(model.vectors, words.split(), "word_vectors.png")
print("saved word_vectors.png")
