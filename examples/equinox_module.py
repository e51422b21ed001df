"""Train an Equinox network that computes a word's vector from its characters, in a custom training loop."""

from functools import partial

import equinox as eqx
import jax
import numpy as np
import optax
from sklearn.feature_extraction.text import CountVectorizer

import jaxvec
from jaxvec import functional

DIM, FEATURE_COUNT = 32, 1024
task = functional.build(jaxvec.docstring_paragraphs(["scipy"]), jaxvec.SkipGram(dim=DIM, batch_size=256))
trigram_vectorizer = CountVectorizer(
    analyzer="char_wb", ngram_range=(3, 3), max_features=FEATURE_COUNT, dtype=np.float32
)
trigram_vectorizer.fit(task.words)


def count_trigrams(words):
    """Return each word's counts of the most frequent character trigrams, divided by 2."""
    return trigram_vectorizer.transform(words).toarray() / 2


trigram_counts = count_trigrams(task.words)
weights, structure = eqx.partition(
    eqx.nn.MLP(FEATURE_COUNT, DIM, 128, 1, key=jax.random.key(0)), eqx.is_array
)
optimizer = jaxvec.RowSparse(optax.adam(0.005))


def loss(rows, batch):
    features = jax.numpy.take(trigram_counts, batch.tiles.words, axis=0, mode="clip")
    inputs = jax.vmap(jax.vmap(eqx.combine(rows["network"], structure)))(features)
    return task.loss({"inputs": inputs, "outputs": rows["outputs"]}, batch)


def step(state, batch):
    ids = {"network": functional.Whole(), "outputs": task.ids(batch)["outputs"]}
    return functional.step(loss, optimizer, state, ids, batch)


scan = jax.jit(partial(jax.lax.scan, step), donate_argnums=0, compiler_options=functional.compiler_options())
state = functional.init({"network": weights, "outputs": np.zeros((len(task.words), DIM))}, optimizer)
for chunk in functional.chunks(task):
    state, _ = scan(state, chunk.batches)

network = eqx.combine(state.tables["network"], structure)
vectors = jaxvec.WordVectors(task.words, jax.vmap(network)(trigram_counts))
for unseen_word in ["eigenvaluez", "distributionz"]:
    vector = np.array(network(count_trigrams([unseen_word])[0]))
    print(f"{unseen_word}:", *(word for word, _ in vectors.most_similar(vector)))
