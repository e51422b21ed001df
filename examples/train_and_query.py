"""Train on token lists, save the model, and query it."""

import jaxvec
from jaxvec import docstring_paragraphs

# The corpus can be a path or any iterable of token lists. This is the corpus of `jaxvec demo`.
model = jaxvec.train(docstring_paragraphs(), jaxvec.SkipGram(dim=64))
model.save("docstrings.safetensors")
print(f"loss by epoch, in {model.loss_unit}:", *(f"{loss:.3f}" for loss in model.losses))

vectors = jaxvec.load("docstrings.safetensors")
for word in ["socket", "matrix"]:
    print(f"{word}:", *(neighbor for neighbor, cosine in vectors.most_similar(word)))
