"""Train a Flax NNX module on jaxvec's batches, and resume it from an Orbax checkpoint."""

import tempfile
from itertools import islice
from pathlib import Path

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from flax import nnx

import jaxvec
from jaxvec import functional

DIM, CHUNK_STEPS = 32, 256
task = functional.build(jaxvec.docstring_paragraphs(), jaxvec.SkipGram(dim=DIM, epochs=6, batch_size=2048))


class SkipGram(nnx.Module):
    def __init__(self, rngs):
        self.inputs = nnx.Embed(len(task.words), DIM, embedding_init=nnx.initializers.normal(0.01), rngs=rngs)
        self.outputs = nnx.Embed(len(task.words), DIM, embedding_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, batch):
        # `Embed` gives NaN for `PADDING`. The loss gives that id no weight, so any valid id can replace it.
        ids = jax.tree.map(lambda ids: jnp.where(ids == functional.PADDING, 0, ids), task.ids(batch))
        return task.loss({name: jax.tree.map(getattr(self, name), ids[name]) for name in ids}, batch)


def create_state():
    module = SkipGram(nnx.Rngs(0))
    return nnx.split((module, nnx.Optimizer(module, jaxvec.row_adagrad(0.05, 300), wrt=nnx.Param)))


def take_step(state, batch):
    module, optimizer = nnx.merge(graph, state)
    loss, gradients = nnx.value_and_grad(lambda module: module(batch))(module)
    optimizer.update(module, gradients)
    return nnx.state((module, optimizer)), loss


graph, state = create_state()
scan = jax.jit(lambda state, batches: jax.lax.scan(take_step, state, batches))
with tempfile.TemporaryDirectory() as directory, ocp.StandardCheckpointer() as checkpointer:
    for chunk in islice(functional.chunks(task, CHUNK_STEPS), 2):
        state, _ = scan(state, chunk.batches)
    checkpointer.save(Path(directory, "state"), state)
    checkpointer.wait_until_finished()
    state = checkpointer.restore(Path(directory, "state"), create_state()[1])

module, optimizer = nnx.merge(graph, state)
print("resuming at step", step_count := int(optimizer.step[...]))
for chunk in functional.chunks(task, CHUNK_STEPS, start=step_count):
    state, _ = scan(state, chunk.batches)

vectors = jaxvec.WordVectors(task.words, nnx.merge(graph, state)[0].inputs.embedding[...])
print("matrix:", *(word for word, _ in vectors.most_similar("matrix")))
