"""Give each word a vector for each year, with a penalty on the difference between adjacent years."""

import jax.numpy as jnp
import numpy as np

import jaxvec
from jaxvec import functional

YEARS, DIM = 4, 32
text = list(jaxvec.docstring_paragraphs())
years = np.arange(len(text)) % YEARS
swap = {"file": "matrix", "matrix": "file"}  # From year 2 on, these two words are swapped.
text = [[swap.get(w, w) for w in line] if year >= 2 else line for line, year in zip(text, years, strict=True)]

task = functional.build(text, jaxvec.SkipGram(dim=DIM, min_count=50), tags=years)
word_count = len(task.words)


def init(uniform):
    """The input row of a word in a year is `year * word_count + word`."""
    tables = task.init(uniform)
    return tables | {"inputs": np.tile(tables["inputs"], (YEARS, 1))}


def get_row_ids(batch):
    """Return each center's row ids for its year, the previous year and the following year."""
    centers, year = batch.tiles.centers, batch.tiles.tags
    rows = [jnp.clip(year + shift, 0, YEARS - 1) * word_count + centers for shift in (0, -1, 1)]
    mask = centers != functional.PADDING
    return task.ids(batch) | {"inputs": [jnp.where(mask, row_ids, functional.PADDING) for row_ids in rows]}


def loss(rows, batch):
    current, previous, following = rows["inputs"]
    drift = jnp.sum((current - previous) ** 2 + (current - following) ** 2, axis=-1)
    mask = batch.tiles.centers != functional.PADDING
    return task.loss(rows | {"inputs": current}, batch) + 0.05 * jnp.sum(drift, where=mask)


tables = functional.fit(task._replace(init=init, ids=get_row_ids, loss=loss), quiet=True).tables
by_year = [jaxvec.WordVectors(task.words, table) for table in np.split(tables["inputs"], YEARS)]
for year, vectors in enumerate(by_year):
    print(f"matrix in year {year}:", *(word for word, _ in vectors.most_similar("matrix", topn=5)))
for word in ("matrix", "array"):
    print(f"{word}: cosine {by_year[0].similarity(word, by_year[-1][word]):.2f} from first year to last")
