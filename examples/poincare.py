"""Reproduce Poincare embeddings (Nickel and Kiela 2017): a tree in a hyperbolic ball, by Riemannian SGD."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxvec

MAX_NORM = 1 - 1e-4


def compute_distance(u, v):
    """Return the hyperbolic distance between points of the unit ball."""
    conformal_factors = (1 - jnp.sum(u**2, axis=-1)) * (1 - jnp.sum(v**2, axis=-1))
    return jnp.arccosh(1 + 1e-6 + 2 * jnp.sum((u - v) ** 2, axis=-1) / conformal_factors)


def ranking_loss(node, ancestor, negatives):
    """A softmax over negative distances. A negative that is the node itself is ignored."""
    distance = compute_distance(node.vector, ancestor.vector)
    noise_distances = compute_distance(node.vector[None], negatives.vector)
    return distance + jnp.logaddexp(
        -distance, jax.nn.logsumexp(jnp.where(negatives.id == node.id, -99, -noise_distances))
    )


def take_riemannian_step(gradients, points):
    """Rescale by the inverse metric, descend, and project back into the ball."""
    inverse_metric = (1 - jnp.sum(points**2, axis=1, keepdims=True)) ** 2 / 4
    moved = points - 0.01 * inverse_metric * gradients
    return moved * jnp.minimum(1, MAX_NORM / jnp.linalg.norm(moved, axis=1, keepdims=True)) - points


# A node's name is its path from the root of a ternary tree, so its prefixes are its ancestors.
nodes = ["r" + "".join(map(str, path)) for depth in range(5) for path in np.ndindex((3,) * depth)]
edges = [(node, node[:length]) for node in nodes for length in range(1, len(node))]
settings = jaxvec.SkipGram(
    dim=10,
    objective=jaxvec.CustomObjective(ranking_loss, outputs="tied"),
    optimizer=jaxvec.RowSparse(optax.stateless(take_riemannian_step)),
    negatives=10,
    noise_exponent=0,
    epochs=300,
)
vectors = jaxvec.train(jaxvec.Pairs(edges + [edge[::-1] for edge in edges]), settings, quiet=True).vectors

points = vectors[nodes]
nearest = np.argsort(compute_distance(points[:, None], points[None]), axis=1)[:, 1]
are_related = [
    node.startswith(nodes[other]) or nodes[other].startswith(node)
    for node, other in zip(nodes, nearest, strict=True)
]
print(f"The nearest node is an ancestor or a descendant for {np.mean(are_related):.0%} of the nodes.")
depths = np.array([len(node) - 1 for node in nodes])
print(
    "mean norm by depth:",
    *(f"{np.linalg.norm(points[depths == depth], axis=1).mean():.3f}" for depth in range(5)),
)
