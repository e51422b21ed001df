"""Transform a task for a user's options: a penalty on the word vectors, or tied tables."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxvec.core.errors import InputError
from jaxvec.core.types import PADDING, Ids, Tables
from jaxvec.training.task import Task


def add_penalty(
    task: Task, penalty: Callable[[Array, Array], Array], table: str, to_vectors: Callable[[Array], Array]
) -> Task:
    """Add `penalty(vector, id)` each time that a step reads a row of `table`.

    `to_vectors` converts a matrix of such rows to the words' vectors.
    """

    def sum_penalties(ids: Array, rows: Array) -> Array:
        ids = ids.ravel()
        penalties = jax.vmap(penalty)(
            to_vectors(rows.reshape(len(ids), -1)), jnp.where(ids == PADDING, 0, ids)
        )
        return jnp.sum(penalties, where=ids != PADDING)

    def loss(rows: dict[str, Any], batch: Any) -> Array:
        penalties = jax.tree.map(sum_penalties, task.ids(batch)[table], rows[table])
        return sum(jax.tree.leaves(penalties), task.loss(rows, batch))

    return task._replace(loss=loss)


def is_tied(settings: Any) -> bool:
    return getattr(settings.objective, "outputs", None) == "tied"


def tie_tables_if_requested(task: Task, output_width: int) -> Task:
    """If the objective has `outputs="tied"`, return a task that reads its output rows from `inputs`."""
    settings = task.settings
    if not is_tied(settings):
        return task
    if settings.tagged or getattr(settings, "ngrams", None) or output_width != settings.dim:
        raise InputError(
            "outputs='tied' needs one input row of the output rows' width for each word, which "
            f"{settings.name}{' with ngrams' if getattr(settings, 'ngrams', None) else ''} does not have"
        )

    def remove_outputs(tables: Any) -> Tables:
        return {name: table for name, table in tables.items() if name != "outputs"}

    def get_row_ids(batch: Any) -> Ids:
        ids = task.ids(batch)
        return remove_outputs(ids) | {"inputs": [ids["inputs"], ids["outputs"]]}

    def loss(rows: dict[str, Any], batch: Any) -> Array:
        inputs, outputs = rows["inputs"]
        return task.loss(rows | {"inputs": inputs, "outputs": outputs}, batch)

    def to_model(tables: Tables) -> Any:
        model = task.to_model(tables | {"outputs": tables["inputs"]})
        model.tables["outputs"] = model.tables["inputs"]
        return model

    return task._replace(
        init=lambda uniform: remove_outputs(task.init(uniform)),
        ids=get_row_ids,
        loss=loss,
        to_model=to_model,
        from_model=lambda model: remove_outputs(task.from_model(model)),
        frozen=remove_outputs(task.frozen),
    )
