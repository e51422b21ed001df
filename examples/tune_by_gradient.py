"""Differentiate a held-out loss through 225 training steps, to tune the rate and to rank the documents."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxvec
from jaxvec import docstring_paragraphs
from jaxvec.experiments import Problem

texts = [text for text in docstring_paragraphs(["numpy"]) if len(text) > 15]
training, held_out = texts[::2], texts[1::6]

method = jaxvec.SkipGram(dim=16, max_vocab=500, window=5, subsample=1e-3, batch_size=64)
problem = Problem(training, method)
validation = Problem(held_out, method, like=problem)


@jax.jit
@jax.value_and_grad
def compute_held_out_loss(settings):
    rate, weights = jnp.exp(settings["log rate"]), settings["weights"]
    tables, _ = problem.run(jax.random.key(0), 225, learning_rate=rate, weights=weights)
    return validation.loss(tables)


log_rate, optimizer = jnp.log(0.005), optax.adam(0.4)
state = optimizer.init(log_rate)
for _ in range(5):
    loss, gradients = compute_held_out_loss({"log rate": log_rate, "weights": jnp.ones(len(training))})
    print(f"rate {jnp.exp(log_rate):.3f}: held-out loss {loss:.4f}")
    update, state = optimizer.update(gradients["log rate"], state)
    log_rate += update

# `gradients["weights"]` is the derivative of the held-out loss with respect to each document's weight.
print("most helpful document:", *training[np.argmin(gradients["weights"])][:15], "...")
