"""Common benchmark utilities: data preparation, timing and scoring."""

import lzma
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import jaxvec

CORE_COUNT = len(os.sched_getaffinity(0))
JAXVEC_COMMAND = [sys.executable, "-m", "jaxvec"]
BASELINE_SETTINGS = {"dim": 100, "window": 5, "negatives": 5, "min_count": 5, "subsample": 1e-3, "epochs": 5}
"""The word2vec settings for every tool, unless a job overrides them."""

# These variables restrict OpenBLAS to old kernels, which would slow the peers.
_UNSET_VARIABLES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
# A child process inherits its parent's peak RSS, so a minimal interpreter launches the command.
_WRAPPER_CODE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass
class BenchmarkContext:
    """The inputs of a run of the benchmarks. docs/performance.md lists the files that `data` must contain."""

    data: Path
    temporary_directory: Path
    rounds: int = 1
    only: str = ""  # A regular expression for the names of the jobs to run.
    pword2vec: Path | None = None
    stanford: Path | None = None
    logs: tuple[Path, ...] = ()
    full_w2v: Path | None = None

    def is_selected(self, job):
        return re.search(self.only, job)

    def prepare_corpus(self, name):
        """Return the path of the corpus `name` as a plain text file, which is created on first use."""
        path = self.temporary_directory / f"{name}.txt"
        if not path.exists():
            path.write_text(self._load_text(name), "utf-8")
        return path

    def compute_scores(self, vectors, korean=False):
        """Return the mean Spearman correlation and the analogy accuracy of `vectors`."""
        if korean:
            test_sets = "korean/WS353_korean.csv", "korean/word_analogy_korean.txt"
            return tuple(jaxvec.evaluate(vectors, self.data / name).score for name in test_sets)
        pairs = sorted(self.data.glob("similarity/EN-*"))
        correlation = statistics.mean(jaxvec.evaluate(vectors, path).score for path in pairs)
        return correlation, jaxvec.evaluate(vectors, self.analogies_path, top_words=30_000).score

    @property
    def analogies_path(self):
        return self.data / "analogy/questions-words.txt"

    @cached_property
    def model_path(self):
        """The path of a skip-gram model of the English corpus, with the default settings."""
        jaxvec.train(
            self.prepare_corpus("english"),
            output=self.temporary_directory / "english.safetensors",
            quiet=True,
        )
        return self.temporary_directory / "english.safetensors"

    def _load_text(self, name):
        if name == "wide":
            return _generate_wide_text(1_000_000)
        source = {"raw": "en-wiki-raw", "korean": "ko-wiki", "korean-raw": "ko-wiki"}.get(name, "en-wiki")
        text = lzma.decompress((self.data / f"corpora/{source}.txt.xz").read_bytes()).decode()
        if name == "korean":  # The peers have no tokenizer.
            return re.sub(r"[^\w\s]", " ", text.lower())
        if name == "labelled":  # A line's label indicates whether it contains a frequent word.
            return "".join(f"__label__{' was ' in line} {line}\n" for line in text.splitlines() if line)
        length = {"tiny": 1_000_000, "short": 14_000_000}.get(name)
        return text[: text.rindex("\n", 0, length) + 1]


def _generate_wide_text(vocabulary_size):
    """Return every word five times, shuffled with an equal number of Zipf-distributed tokens."""
    rng = np.random.default_rng(0)
    ids = np.concatenate(
        [np.arange(vocabulary_size).repeat(5), rng.zipf(1.2, 5 * vocabulary_size) % vocabulary_size]
    )
    return "".join(" ".join(map(str, line.tolist())) + "\n" for line in rng.permutation(ids).reshape(-1, 100))


def flags(settings):
    """Return `settings` as arguments of the `jaxvec` command."""
    return [
        part for name, value in settings.items() for part in (f"--{name.replace('_', '-')}", *np.ravel(value))
    ]


def create_python_command(code):
    return [sys.executable, "-c", code]


def measure_process(command, directory=None, cache_directory=None):
    """Return the seconds and peak MB of `command`. `cache_directory` is JAX's compilation cache."""
    return measure_with_output(command, directory, cache_directory)[:2]


def measure_with_output(command, directory=None, cache_directory=None):
    """Like `measure_process`, but also return the process's stdout and stderr as one string."""
    env = {name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES}
    env |= (
        {"JAX_COMPILATION_CACHE_DIR": str(cache_directory)}
        if cache_directory
        else {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    )
    start_time = time.perf_counter()
    wrapped = [sys.executable, "-S", "-c", _WRAPPER_CODE, *map(str, command)]
    process = subprocess.run(wrapped, cwd=directory, env=env, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return time.perf_counter() - start_time, int(process.stdout) * 1024 / 1e6, process.stderr


def time_call(function, *arguments, **keywords):
    """Call `function`, and return its result and the elapsed seconds."""
    start_time = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start_time
