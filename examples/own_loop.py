"""Write a custom training loop with jaxvec's pure functions."""

import jax

import jaxvec
from jaxvec import docstring_paragraphs
from jaxvec.experiments import Problem

problem = Problem(docstring_paragraphs(["scipy"]), jaxvec.SkipGram(dim=32))


@jax.jit
def run_epoch(state, key, learning_rate):
    def step(state, key):
        return problem.step(state, problem.batch(key), learning_rate=learning_rate)

    return jax.lax.scan(step, state, jax.random.split(key, problem.steps_per_epoch))


state = problem.init(jax.random.key(0))
for epoch in range(1, 7):
    state, losses = run_epoch(state, jax.random.key(epoch), 0.1 * 0.7**epoch)
    print(f"epoch {epoch}: loss {losses.mean():.3f}")
vectors = jaxvec.WordVectors(problem.words, problem.vectors(state.tables))
print("mean:", *(word for word, _ in vectors.most_similar("mean")))
