"""Compare accelerator training with FULL-W2V. On a CPU, report the host's bound and the compiled costs."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import BASELINE_SETTINGS, JAXVEC_COMMAND, create_python_command, flags, measure_with_output
from peers import OUTPUT_NAME, format_word2vec_arguments

import jaxvec


class Job(NamedTuple):
    method: str
    settings: dict
    corpus: str = "english"
    corpus_copies: int = 1
    has_peer: bool = False


BASE_SETTINGS = BASELINE_SETTINGS | {"dim": 128}  # FULL-W2V's kernel needs a multiple of 32 dimensions.
HIERARCHICAL_SETTINGS = BASE_SETTINGS | {"objective": "hierarchical"}
SUBWORD_SETTINGS = BASE_SETTINGS | {"subsample": 1e-4, "ngrams": (3, 6)}
JOBS = {
    "Skip-gram": Job("skipgram", BASE_SETTINGS, has_peer=True),
    "Skip-gram, ten times the text": Job(
        "skipgram", BASE_SETTINGS | {"min_count": 50}, corpus_copies=10, has_peer=True
    ),
    "CBOW": Job("cbow", BASE_SETTINGS),
    "Hierarchical skip-gram": Job("skipgram", HIERARCHICAL_SETTINGS),
    "Hierarchical CBOW": Job("cbow", HIERARCHICAL_SETTINGS),
    "Skip-gram with subwords": Job("skipgram", SUBWORD_SETTINGS),
    "CBOW with subwords": Job("cbow", SUBWORD_SETTINGS),
    "GloVe": Job("glove", {"dim": 50, "x_max": 10}),
    "Doc2Vec": Job("doc2vec", BASE_SETTINGS),
    "Classifier": Job("classifier", {"dim": 128, "min_count": 5}, "labelled"),
    "NNLM": Job("nnlm", {}),
    "HLBL": Job("hlbl", {}),
    "RNN": Job("rnn", {}),
}


def accelerator(context):
    """Run every job in a subprocess, since a process that uses JAX reserves most of a GPU's memory."""
    backend = subprocess.check_output(
        create_python_command("import jax; print(jax.default_backend())"), text=True
    ).strip()
    jobs = {name: job for name, job in JOBS.items() if context.is_selected(name)}
    return measure_limits(context, jobs) if backend == "cpu" else measure_training(context, jobs)


def measure_training(context, jobs):
    """Yield each tool's reported throughput, in corpus words or cells per second, excluding compilation."""
    yield {
        "Job": "",
        "Tool": "",
        "Seconds": ".1f",
        "Millions a second": ",.0f",
        "Similarity": ".3f",
        "Analogy": ".3f",
    }
    for name, job in jobs.items():
        corpus = context.prepare_corpus(job.corpus)
        if job.corpus_copies > 1:
            text, corpus = corpus.read_bytes(), context.temporary_directory / "repeated.txt"
            corpus.write_bytes(text * job.corpus_copies)
        tools = {"jaxvec": run_jaxvec} | (
            {"FULL-W2V": run_full_w2v} if job.has_peer and context.full_w2v else {}
        )
        results = {tool: [] for tool in tools}
        for seed in range(context.rounds):
            for tool, run_tool in tools.items():
                (context.temporary_directory / OUTPUT_NAME).unlink(missing_ok=True)
                seconds, throughput = run_tool(context, job, corpus, seed)
                results[tool].append(
                    (
                        seconds,
                        throughput / 1e6,
                        *context.compute_scores(jaxvec.load(context.temporary_directory / OUTPUT_NAME)),
                    )
                )
        for tool, rounds in results.items():
            yield name if tool == "jaxvec" else "", tool, *np.median(rounds, axis=0)


def run_jaxvec(context, job, corpus, seed):
    command = [
        *JAXVEC_COMMAND,
        "train",
        job.method,
        corpus,
        "-o",
        OUTPUT_NAME,
        *flags(job.settings | {"seed": seed}),
    ]
    seconds, _, output = measure_with_output(command, context.temporary_directory)
    throughput, suffix = re.search(r"Training 100%  ([\d.,]+)(M?) ", output).groups()
    return seconds, float(throughput.replace(",", "")) * (1e6 if suffix else 1)


def run_full_w2v(context, job, corpus, seed):
    """Run FULL-W2V, which takes no seed. Its fixed window of 3 has as many pairs as a random one of 5."""
    window = (job.settings["window"] + 1) // 2
    arguments = format_word2vec_arguments(job.settings, corpus, window=window, streams=4, debug=0)
    seconds, _, output = measure_with_output([context.full_w2v, *arguments], context.temporary_directory)
    return seconds, float(re.search(r"Overall Words Per Second: ([\d.]+)", output)[1])


def measure_limits(context, jobs):
    """Yield the host's upper bound on throughput, and the costs of a step compiled for H100s."""
    yield {
        "Job": "",
        "Devices": "d",
        "Batch size": ",d",
        "Host's bound, millions a second": ",.0f",
        "Kernels": "d",
        "Intermediates, MB": ".0f",
        "Exchanged, MB": ".1f",
    }
    script = Path(__file__).with_name("accelerator_limits.py")
    for name, job in jobs.items():
        if job.corpus_copies == 1:
            settings = json.dumps(job.settings)
            command = [sys.executable, script, job.method, settings, context.prepare_corpus(job.corpus)]
            for line in subprocess.check_output(command).splitlines():
                yield name, *json.loads(line)
