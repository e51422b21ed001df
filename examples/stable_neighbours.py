"""Train with four seeds in parallel, and find the words whose neighbors depend on the seed."""

import numpy as np

import jaxvec
from jaxvec import docstring_paragraphs
from jaxvec.experiments import Problem, sweep

problem = Problem(docstring_paragraphs(["numpy"]), jaxvec.SkipGram(dim=24, min_count=15))
runs = sweep(problem, 10 * problem.steps_per_epoch, seed=range(4))
overlaps = jaxvec.stability(runs.vectors, topn=10)
print(f"Two seeds share {np.mean(list(overlaps.values())):.0%} of a word's 10 nearest words.")
ranked = sorted(overlaps, key=overlaps.get)
for name, words in [("least stable", ranked[:8]), ("most stable", ranked[-8:])]:
    print(f"{name}:", ", ".join(f"{word} {overlaps[word]:.0%}" for word in words))
