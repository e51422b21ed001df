"""Train three objectives of the literature, each as a function of one prediction."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxvec


def sampled_softmax(hidden, positive, negatives):
    """A softmax over the samples, with the logQ correction for how often each is drawn (Jean et al. 2015)."""
    true_logit, noise_logits = (row.vector @ hidden.vector - row.log_noise for row in (positive, negatives))
    return jnp.logaddexp(true_logit, jax.nn.logsumexp(noise_logits)) - true_logit


def nce(hidden, positive, negatives):
    """Noise-contrastive estimation with a bias for each word (Mnih and Kavukcuoglu 2013)."""
    offset = jnp.log(len(negatives.id))
    true_logit, noise_logits = (
        row.vector @ hidden.vector + row.bias - row.log_noise - offset for row in (positive, negatives)
    )
    return jax.nn.softplus(-true_logit) + jax.nn.softplus(noise_logits).sum()


def cosine_infonce(*rows):
    """InfoNCE on cosines, at a temperature of 0.2 (van den Oord et al. 2018)."""
    hidden, positive, negatives = (row / jnp.linalg.norm(row, axis=-1, keepdims=True) for row in rows)
    true_logit = positive @ hidden / 0.2
    return jnp.logaddexp(true_logit, jax.nn.logsumexp(negatives @ hidden / 0.2)) - true_logit


text = list(jaxvec.docstring_paragraphs())
objectives = {
    "sampled softmax": jaxvec.CustomObjective(sampled_softmax),
    "NCE": jaxvec.CustomObjective(nce, biases=True),
    "cosine InfoNCE": cosine_infonce,
}
for name, objective in objectives.items():
    model = jaxvec.train(text, jaxvec.SkipGram(dim=32, epochs=8, objective=objective), quiet=True)
    print(f"{name}:", *(word for word, _ in model.vectors.most_similar("matrix")))
    if "output_biases" in model.tables:
        correlation = np.corrcoef(model.tables["output_biases"], np.log(model.counts))[0, 1]
        print(f"The biases have a correlation of {correlation:.2f} with the log counts.")
