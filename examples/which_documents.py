"""Inject documents that associate two words, find them by their influence, and verify by retraining."""

import numpy as np

import jaxvec
from jaxvec import docstring_paragraphs
from jaxvec.experiments import cosine, influence

PAIR, SYNTHETIC_COUNT = ("matrix", "directory"), 4
rng = np.random.default_rng(0)
real_documents = [text for text in docstring_paragraphs() if len(text) > 15][::2]
# Each synthetic document is real text that contains PAIR[1], with PAIR[1] replaced by PAIR[0].
source_documents = [text for text in real_documents if PAIR[1] in text]
synthetic = [
    [
        PAIR[0] if word == PAIR[1] else word
        for n in rng.permutation(len(source_documents))[:size]
        for word in source_documents[n]
    ]
    for size in np.linspace(50, 80, SYNTHETIC_COUNT, dtype=int)
]
documents = synthetic + real_documents


def train_glove(documents):
    return jaxvec.train(
        documents, jaxvec.GloVe(dim=20, x_max=10, window=5, max_vocab=2000, epochs=25), quiet=True
    )


model = train_glove(documents)
changes = influence(model, documents, cosine(*PAIR))
print(
    f"Of {len(documents):,} documents, the most influential are",
    *np.argsort(-np.abs(changes))[:SYNTHETIC_COUNT],
)

groups = [range(start, SYNTHETIC_COUNT) for start in range(SYNTHETIC_COUNT)] + [
    range(1),
    range(2),
    range(100, 200),
]
predicted = influence(model, documents, cosine(*PAIR), groups)
before, measured = model.vectors.similarity(*PAIR), []
for group, prediction in zip(groups, predicted, strict=True):
    remaining = [text for index, text in enumerate(documents) if index not in group]
    measured.append(train_glove(remaining).vectors.similarity(*PAIR) - before)
    print(f"without {group[0]} to {group[-1]}: predicted {prediction:+.3f}, retrained {measured[-1]:+.3f}")
print(f"correlation {np.corrcoef(predicted, measured)[0, 1]:.2f}")
