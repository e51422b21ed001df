"""Plot GloVe's loss under five optimizers, each at the best of seven learning rates run in parallel."""

import numpy as np
from matplotlib.figure import Figure

import jaxvec
from jaxvec import docstring_paragraphs
from jaxvec.experiments import Problem, sweep

EPOCHS, RATES = 30, np.logspace(-3, 0, 7)
counts = jaxvec.cooccur(docstring_paragraphs(["numpy"]), jaxvec.Counting(max_vocab=300), quiet=True)
figure = Figure(layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "epoch", "ylabel": "loss", "yscale": "log"})
for name in ["full-batch descent", "sgd", "momentum", "adagrad", "adam"]:
    full_batch = name == "full-batch descent"
    problem = Problem(
        counts, jaxvec.GloVe(dim=15, optimizer="sgd" if full_batch else name), full_batch=full_batch
    )
    runs = sweep(problem, EPOCHS * problem.steps_per_epoch, learning_rate=RATES)
    curves = runs.losses.reshape(len(RATES), EPOCHS, -1).mean(axis=2)
    index = np.argmin(np.where(runs.diverged, np.inf, curves[:, -1]))
    print(f"{name}: loss {curves[index, -1]:.4f} at rate {RATES[index]:.3f}; {runs.diverged.sum()} diverged")
    axes.plot(np.arange(EPOCHS) + 1, curves[index], label=f"{name}, rate {RATES[index]:.2g}")
axes.legend()
figure.savefig("optimizers.png")
