"""Train CBOW with a built-in optimizer, and with custom optax optimizers."""

from itertools import islice

import optax

import jaxvec
from jaxvec import docstring_paragraphs

corpus = list(islice(docstring_paragraphs(), 10_000))
optimizers = {
    "named": "adagrad",
    # Exactly as optax defines it: each step updates every row of both tables.
    "dense": optax.chain(optax.clip_by_global_norm(10.0), optax.adamw(0.005)),
    # Updates only the rows that a step accesses, which is much faster on a large vocabulary.
    "row-sparse": jaxvec.RowSparse(optax.rmsprop(0.01)),
}
for name, optimizer in optimizers.items():
    model = jaxvec.train(corpus, jaxvec.CBOW(dim=32, optimizer=optimizer), quiet=True)
    print(f"{name}: {model.losses[-1]:.3f}")
