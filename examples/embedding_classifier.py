"""Predict which library a paragraph documents, from 150 examples, with three kinds of embedding table."""

from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxvec
from jaxvec import docstring_paragraphs
from jaxvec.embedding import lookup

LIBRARIES, MAX_LENGTH, TRAIN_SIZE, TEST_SIZE = ["python", "scipy", "jax"], 40, 50, 500
texts = [[text for text in docstring_paragraphs([name]) if len(text) >= 15] for name in LIBRARIES]
vectors = jaxvec.train(
    chain(*texts), jaxvec.SkipGram(dim=32, epochs=10), quiet=True
).vectors  # Trained without labels.

rng = np.random.default_rng(0)
samples = [
    [group[n][:MAX_LENGTH] for n in rng.permutation(len(group))[: TRAIN_SIZE + TEST_SIZE]] for group in texts
]
words = sorted({word for group in samples for text in group for word in text})
word_to_id = {word: index for index, word in enumerate(words, 1)}  # 0 is the padding.
ids = np.array(
    [[[word_to_id[w] for w in text] + [0] * (MAX_LENGTH - len(text)) for text in group] for group in samples]
)
labels = np.arange(len(LIBRARIES))[:, None]  # `ids` is [library, paragraph, word].
pretrained = jaxvec.embedding_table(vectors, words, padding=True).matrix


def compute_logits(parameters, ids):
    mask = (ids > 0)[..., None]
    return jnp.mean(lookup(parameters["table"], ids), axis=-2, where=mask) @ parameters["weights"]


def loss(parameters):
    targets = np.repeat(labels, TRAIN_SIZE, axis=1)
    return optax.softmax_cross_entropy_with_integer_labels(
        compute_logits(parameters, ids[:, :TRAIN_SIZE]), targets
    ).mean()


@jax.jit
def train_and_score(table, table_rate):
    rates = {"table": optax.adam(table_rate), "weights": optax.adam(0.03)}
    optimizer = optax.partition(rates, {name: name for name in rates})

    def step(_, carry):
        parameters, state = carry
        updates, state = optimizer.update(jax.grad(loss)(parameters), state)
        return optax.apply_updates(parameters, updates), state

    initial_parameters = {"table": table, "weights": jnp.zeros((vectors.dim, len(LIBRARIES)))}
    trained, _ = jax.lax.fori_loop(0, 200, step, (initial_parameters, optimizer.init(initial_parameters)))
    return jnp.mean(compute_logits(trained, ids[:, TRAIN_SIZE:]).argmax(axis=-1) == labels)


print(f"random: {train_and_score(rng.normal(0, 0.1, pretrained.shape), 0.01):.3f}")
print(f"frozen: {train_and_score(pretrained, 0.0):.3f}")
print(f"fine-tuned: {train_and_score(pretrained, 0.001):.3f}")
