"""Compare training with gensim, pWord2Vec, fastText and Stanford GloVe. Each run is a separate process."""

from shlex import quote
from typing import NamedTuple

import numpy as np
from harness import (
    BASELINE_SETTINGS,
    CORE_COUNT,
    JAXVEC_COMMAND,
    create_python_command,
    flags,
    measure_process,
)

import jaxvec

OUTPUT_NAME = "vectors.safetensors"


class Job(NamedTuple):
    name: str
    method: str
    peers: list[str]
    settings: dict
    corpus: str = "english"
    uses_defaults: bool = False  # If true, jaxvec uses its defaults and `settings` apply only to the peer.


HIERARCHICAL_SETTINGS, SUBWORD_SETTINGS = (
    BASELINE_SETTINGS | {"objective": "hierarchical"},
    BASELINE_SETTINGS | {"subsample": 1e-4, "ngrams": (3, 6)},
)
TUNED_SETTINGS = BASELINE_SETTINGS | {"subsample": 1e-4, "learning_rate": 0.05}
JOBS = [
    Job("Skip-gram", "skipgram", ["pWord2Vec", "gensim"], BASELINE_SETTINGS),
    Job("CBOW", "cbow", ["gensim"], BASELINE_SETTINGS),
    Job("Hierarchical skip-gram", "skipgram", ["gensim"], HIERARCHICAL_SETTINGS),
    Job("Hierarchical CBOW", "cbow", ["gensim"], HIERARCHICAL_SETTINGS),
    Job("Skip-gram with subwords", "skipgram", ["gensim"], SUBWORD_SETTINGS),
    Job("CBOW with subwords", "cbow", ["gensim"], SUBWORD_SETTINGS),
    Job("GloVe", "glove", ["Stanford"], {"dim": 50, "window": 15, "x_max": 10}),
    Job("The defaults, against a tuned peer", "skipgram", ["pWord2Vec"], TUNED_SETTINGS, uses_defaults=True),
    Job("300 dimensions, 1 epoch", "skipgram", ["pWord2Vec"], BASELINE_SETTINGS | {"dim": 300, "epochs": 1}),
    Job("Korean", "skipgram", ["pWord2Vec"], BASELINE_SETTINGS, "korean"),
    Job("Korean with subwords", "skipgram", ["fastText"], SUBWORD_SETTINGS | {"ngrams": (2, 4)}, "korean"),
    Job("A million distinct words", "skipgram", ["pWord2Vec"], BASELINE_SETTINGS | {"epochs": 2}, "wide"),
    Job("1 MB of text", "skipgram", ["pWord2Vec", "gensim"], BASELINE_SETTINGS, "tiny"),
]
COLUMNS = {"Job": "", "Tool": "", "Seconds": ".1f", "Ratio": ".1f", "Peak MB": ",.0f"}
COLUMNS |= {"Similarity": ".3f", "Analogy": ".3f"}


def peers(context):
    """Interleave the tools, with a new seed in each round. Skip a peer whose executable is not specified."""
    yield COLUMNS
    for job in (job for job in JOBS if context.is_selected(job.name)):
        runs = {}
        for seed in range(context.rounds):
            for tool in ["jaxvec", *job.peers]:
                if command := COMMAND_BUILDERS[tool](
                    context, job, str(context.prepare_corpus(job.corpus)), seed
                ):
                    (context.temporary_directory / OUTPUT_NAME).unlink(missing_ok=True)
                    seconds, megabytes = measure_process(command, context.temporary_directory)
                    ratio = np.nan if tool == "jaxvec" else seconds / runs["jaxvec"][seed][0]
                    scores = np.nan, np.nan
                    if job.corpus != "wide":
                        scores = context.compute_scores(
                            jaxvec.load(context.temporary_directory / OUTPUT_NAME), job.corpus == "korean"
                        )
                    runs.setdefault(tool, []).append((seconds, ratio, megabytes, *scores))
        for tool, rounds in runs.items():
            medians = [None if np.isnan(value) else value for value in np.median(rounds, axis=0)]
            yield job.name if tool == "jaxvec" else "", tool, *medians


def rename_settings(settings, **peer_names):
    """Return the entries of `settings` that are in `peer_names`, keyed by the peer's name."""
    return {peer_name: settings[name] for name, peer_name in peer_names.items() if name in settings}


def create_jaxvec_command(context, job, corpus, seed):
    settings = {} if job.uses_defaults else job.settings
    return [
        *JAXVEC_COMMAND,
        "train",
        job.method,
        corpus,
        "-o",
        OUTPUT_NAME,
        *flags(settings | {"seed": seed}),
    ]


def create_gensim_command(context, job, corpus, seed):
    settings = rename_settings(job.settings, dim="vector_size", negatives="negative", subsample="sample")
    settings |= {name: job.settings[name] for name in ("window", "min_count", "epochs")}
    settings |= {
        "corpus_file": corpus,
        "sg": int(job.method == "skipgram"),
        "workers": CORE_COUNT,
        "seed": seed,
    }
    if job.settings.get("objective") == "hierarchical":
        settings |= {"hs": 1, "negative": 0}
    code = f"m.Word2Vec(**{settings}).wv.save_word2vec_format({OUTPUT_NAME!r}, binary=True)"
    if ngrams := job.settings.get("ngrams"):  # gensim scores higher with fastText's rate.
        settings |= {"min_n": ngrams[0], "max_n": ngrams[1], "alpha": 0.05}
        code = f"m.fasttext.save_facebook_model(m.FastText(**{settings}), {OUTPUT_NAME!r})"
    return create_python_command(f"import gensim.models as m; {code}")


def create_fasttext_command(context, job, corpus, seed):
    names = {"window": "ws", "negatives": "neg", "min_count": "minCount", "subsample": "t", "epochs": "epoch"}
    settings = rename_settings(job.settings, dim="dim", **names) | {"model": job.method, "thread": CORE_COUNT}
    settings["minn"], settings["maxn"] = job.settings["ngrams"]
    return create_python_command(
        f"import fasttext as f; f.train_unsupervised({corpus!r}, **{settings}).save_model({OUTPUT_NAME!r})"
    )


def format_word2vec_arguments(settings, corpus, **overrides):
    """Return the arguments for a program with word2vec.c's flags. `overrides` is keyed by flag name."""
    names = {"negatives": "negative", "min_count": "min-count", "subsample": "sample", "epochs": "iter"}
    values = rename_settings(settings, dim="size", window="window", learning_rate="alpha", **names)
    values |= {"train": corpus, "output": OUTPUT_NAME, "binary": 1, "threads": CORE_COUNT} | overrides
    return [part for name, value in values.items() for part in (f"-{name}", value)]


def create_pword2vec_command(context, job, corpus, seed):
    arguments = format_word2vec_arguments(job.settings, corpus)
    return context.pword2vec and ["env", "OPENBLAS_NUM_THREADS=1", context.pword2vec, *arguments]


def create_stanford_command(context, job, corpus, seed):
    """Return a command that runs Stanford GloVe's four programs, with the 15 epochs of its demo script."""
    steps = [
        f"vocab_count -min-count 5 < {quote(corpus)} > vocab.txt",
        f"cooccur -window-size {job.settings['window']} < {quote(corpus)} > cooccurrence.bin",
        f"shuffle -seed {seed + 1} < cooccurrence.bin > cooccurrence.shuf.bin",
        f"glove -threads {CORE_COUNT} -iter 15 -x-max {job.settings['x_max']} "
        f"-vector-size {job.settings['dim']} -seed {seed + 1} -binary 0",
    ]
    script = " && ".join(f"{quote(str(context.stanford))}/{step}" for step in steps)
    return context.stanford and ["sh", "-c", f"{script} && mv vectors.txt {OUTPUT_NAME}"]


COMMAND_BUILDERS = {
    "jaxvec": create_jaxvec_command,
    "gensim": create_gensim_command,
    "fastText": create_fasttext_command,
    "pWord2Vec": create_pword2vec_command,
    "Stanford": create_stanford_command,
}
