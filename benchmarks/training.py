"""Training without a peer: each method, recipes for Korean, and scaling.

Each function yields a table's columns, and then its rows.
"""

import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from harness import BASELINE_SETTINGS, JAXVEC_COMMAND, flags, measure_process, time_call

import jaxvec
from jaxvec import functional
from jaxvec.text.corpus import read_corpus
from jaxvec.text.stream import GUESS, open_stream

train = partial(jaxvec.train, quiet=True)


def train_in_subprocess(context, method, *arguments, cache_directory=None):
    """Train in a subprocess. Return the seconds, the peak megabytes and the model."""
    (output := context.temporary_directory / "model.safetensors").unlink(missing_ok=True)
    resource_usage = measure_process(
        [*JAXVEC_COMMAND, "train", method, *arguments, "-o", output], cache_directory=cache_directory
    )
    return *resource_usage, jaxvec.load_model(output)


def methods(context):
    """Train every word vector method with its defaults on the short corpus."""
    yield {
        "Method": "",
        "Seconds": ".1f",
        "Peak MB": ",.0f",
        "Similarity": ".3f",
        "Analogy": ".3f",
        "Perplexity": ",.0f",
    }
    names = "skipgram", "cbow", "glove", "ppmi", "lsa", "hal", "coals", "hellinger", "nnlm", "hlbl", "rnn"
    for name in filter(context.is_selected, names):
        *resource_usage, model = train_in_subprocess(context, name, context.prepare_corpus("short"))
        yield (
            f"`{name}`",
            *resource_usage,
            *context.compute_scores(model.vectors),
            model.held_out.get("perplexity"),
        )


def korean(context):
    """Train skip-gram on raw Korean text. Morphological analysis is timed in a separate row."""
    yield {"Recipe": "", "Seconds": ".0f", "Similarity": ".3f", "Analogy": ".3f", "Sentiment": ".3f"}
    text, encoded = context.prepare_corpus("korean-raw"), context.temporary_directory / "korean.encoded"
    seconds, _ = measure_process([*JAXVEC_COMMAND, "encode", text, "-o", encoded, "--tokenizer=kiwi"])
    yield "Finding the morphemes, once", seconds, None, None, None
    recipes = {
        "Whole words, with the defaults": [text],
        "Morphemes, with the defaults": [encoded],
        "`configs/korean.toml`": [encoded, "--config", Path(__file__).parents[1] / "configs/korean.toml"],
    }
    for name, arguments in recipes.items():
        seconds, _, model = train_in_subprocess(context, "skipgram", *arguments)
        sentiment = jaxvec.classify(model.vectors, context.data / "korean/nsmc-sentiment.tsv.xz").score
        yield name, seconds, *context.compute_scores(model.vectors, korean=True), sentiment


def workers(context):
    """Train with more workers than cores, which shows their effect on the scores and on the total work."""
    yield {"Workers": "d", "Seconds": ".1f", "Similarity": ".3f", "Analogy": ".3f"}
    for worker_count in (count for count in (1, 2, 8, 16, 32) if context.is_selected(str(count))):
        settings = jaxvec.SkipGram(workers=worker_count, **BASELINE_SETTINGS)
        model, seconds = time_call(train, context.prepare_corpus("english"), settings)
        yield worker_count, seconds, *context.compute_scores(model.vectors)


def reading(context):
    """Time corpus reading. The serial fraction is the calling thread's CPU time over the process's."""
    yield {"Corpus": "", "Seconds": ".1f", "Serial fraction": ".0%"}
    corpora = {"English": "english", "Raw Korean": "korean-raw", "A million distinct words": "wide"}
    for name, path in ((name, context.prepare_corpus(key)) for name, key in corpora.items()):
        start = time.perf_counter(), time.thread_time(), time.process_time()
        read_corpus(open_stream(path, GUESS), min_count=5)
        seconds, serial, total = np.subtract(
            (time.perf_counter(), time.thread_time(), time.process_time()), start
        )
        yield name, seconds, serial / total


def growth(context):
    """Skip-gram on very small and very large inputs."""
    yield {"Job": "", "Seconds": ".1f", "Peak MB": ",.0f"}
    tiny, english, cache_directory = (
        context.prepare_corpus("tiny"),
        context.prepare_corpus("english"),
        context.temporary_directory / "compiled",
    )
    train_in_subprocess(context, "skipgram", tiny, *flags(BASELINE_SETTINGS), cache_directory=cache_directory)
    yield (
        "1 MB of text, with its compiled steps in the cache",
        *train_in_subprocess(
            context, "skipgram", tiny, *flags(BASELINE_SETTINGS), cache_directory=cache_directory
        )[:2],
    )
    jobs = {
        "The English corpus, for one epoch": ([english], {"epochs": 1}),
        "The same ten times over": ([english] * 10, {"epochs": 1, "min_count": 50}),
        "A million distinct words, with eight workers": (
            [context.prepare_corpus("wide")],
            {"epochs": 2, "workers": 8},
        ),
    }
    for name, (files, settings) in jobs.items():
        yield (
            name,
            *train_in_subprocess(context, "skipgram", *files, *flags(BASELINE_SETTINGS | settings))[:2],
        )


def custom_code(context):
    """Time a custom loss and a custom loop that are equivalent to the built-in ones, on one worker."""
    yield {"Dimensions": "d", "`train`, s": ".1f", "Custom loss, s": ".1f", "Custom training loop, s": ".1f"}
    corpus = context.prepare_corpus("english")
    for dim in 100, 128:
        settings = partial(jaxvec.SkipGram, **BASELINE_SETTINGS | {"dim": dim, "workers": 1, "epochs": 1})
        runs = (
            (train, settings()),
            (train, settings(objective=jaxvec.losses.negative_sampling)),
            (_run_custom_loop, settings()),
        )
        seconds = [
            [time_call(function, corpus, method)[1] for function, method in runs]
            for _ in range(context.rounds)
        ]
        yield dim, *np.median(seconds, axis=0)


def _run_custom_loop(corpus, settings):
    task = functional.build(corpus, settings)

    def step(state, chunk):
        return functional.step(task.loss, task.optimizer, state, task.ids(chunk.batches), *chunk)[0], None

    options = functional.compiler_options()
    scan = jax.jit(partial(jax.lax.scan, step), donate_argnums=0, compiler_options=options)
    state = functional.init(functional.starting_tables(task), task.optimizer)
    for chunk in functional.chunks(task):
        state, _ = scan(state, chunk)
    return jax.block_until_ready(state)
