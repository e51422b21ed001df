"""Train with the defaults on each kind of planted data, and compare jaxvec's precision with a peer's.

The peer is gensim, with the same architecture, objective and window. It has no full softmax or GloVe, so
their baselines are its negative sampling and its skip-gram, respectively.
"""

import sys

import gensim
import numpy as np
from harness import CORE_COUNT
from planted import KINDS, precision

import jaxvec

OBJECTIVES = ["negative", "hierarchical", "softmax"]
JOBS = [*(f"{method}-{objective}" for method in ("skipgram", "cbow") for objective in OBJECTIVES), "glove"]
TITLES = (
    "Skip-gram",
    "Hierarchical skip-gram",
    "Softmax skip-gram",
    "CBOW",
    "Hierarchical CBOW",
    "Softmax CBOW",
    "GloVe",
)
WORKER_COUNTS = 1, 2, 8
MARGIN = 0.05
SOFTMAX_GROUPS = 20  # The full softmax's time grows with the vocabulary, so it gets less data.
SMALL_KINDS = ["ten_items", "little_text"]  # These have at most `SOFTMAX_GROUPS` groups by default.


def jaxvec_score(data, job, workers, seed):
    method, _, objective = job.partition("-")
    if method == "glove":
        window = {name: value for name, value in data.settings.items() if name == "window"}
        settings = jaxvec.GloVe(workers=workers, seed=seed, **window)
    else:
        settings_class = {"skipgram": jaxvec.SkipGram, "cbow": jaxvec.CBOW}[method]
        settings = settings_class(objective=objective, workers=workers, seed=seed, **data.settings)
    try:
        return precision(jaxvec.train(data.lines, settings, quiet=True).vectors, data.size)
    except jaxvec.DivergenceError:
        return 0.0


def get_peer_job(job):
    return "skipgram-negative" if job == "glove" else job.replace("softmax", "negative")


def gensim_score(data, job, seed):
    is_whole_window, hierarchical = data.settings.get("window_kind") == "whole", job.endswith("hierarchical")
    trained = gensim.models.Word2Vec(
        [list(map(str, line)) for line in data.lines],  # gensim can treat an integer as a row index.
        sg=int(job.startswith("skipgram")),
        hs=int(hierarchical),
        negative=0 if hierarchical else 5,
        window=max(map(len, data.lines)) if is_whole_window else data.settings.get("window", 5),
        shrink_windows=not is_whole_window,
        epochs=data.settings.get("epochs", 5),
        workers=CORE_COUNT,
        seed=seed,
    ).wv
    return precision(jaxvec.WordVectors(trained.index_to_key, trained.vectors), data.size)


def planted(context):
    """Each cell is jaxvec's minimum score over `WORKER_COUNTS`, and the peer's. A failure is bold."""
    yield {"Data": ""} | dict.fromkeys(TITLES, "s")
    failures = []
    for kind in filter(context.is_selected, KINDS):
        cells, peer_scores = [], {}
        for job in JOBS:
            groups = (SOFTMAX_GROUPS,) if job.endswith("softmax") and kind not in SMALL_KINDS else ()
            data, peer_key = KINDS[kind](np.random.default_rng(0), *groups), (get_peer_job(job), groups)
            if peer_key not in peer_scores:
                peer_scores[peer_key] = gensim_score(data, get_peer_job(job), seed=0)
            minimum_score = min(jaxvec_score(data, job, workers, seed=0) for workers in WORKER_COUNTS)
            cells.append(f"{minimum_score:.2f} / {peer_scores[peer_key]:.2f}")
            if minimum_score < peer_scores[peer_key] - MARGIN:
                cells[-1] = f"**{cells[-1]}**"
                failures.append(f"{job} on {kind}")
        yield f"`{kind}`", *cells
    if failures:
        sys.exit(f"More than {MARGIN} below the peer: {', '.join(failures)}.")
