"""Training under signals, I/O failures, concurrent runs and resource limits."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import jaxvec
from jaxvec import InputError, SkipGram
from jaxvec.core import limits
from jaxvec.vectors.formats import native

train = partial(jaxvec.train, quiet=True)
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and ulimit -v")


def run_in_shell(prefix, corpus, output, suffix):
    command = f'{prefix} "$0" -m jaxvec train skipgram "$1" -o "$2" {suffix}'
    arguments = ["bash", "-o", "pipefail", "-c", command, sys.executable, corpus, output]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=100)


@pytest.mark.slow
@requires_linux
@pytest.mark.parametrize("redirection", ["2>&1 | head -1", "2>/dev/full", "2>&-"])
def test_training_completes_after_stderr_failure(redirection, topics_file, model, tmp_path):
    assert run_in_shell("", topics_file, tmp_path / "model", f"--dim=8 {redirection}").returncode == 0
    assert_array_equal(jaxvec.load(tmp_path / "model").matrix, model.vectors.matrix)


@pytest.mark.parametrize(
    ("method", "signal_number"), [(SkipGram, signal.SIGINT), (jaxvec.PPMI, signal.SIGTERM)]
)
def test_signals_are_deferred_during_final_save(method, signal_number, topics, tmp_path, monkeypatch):
    def save_with_signals(*arguments, save=native.save_file):
        signal.raise_signal(signal_number)
        signal.raise_signal(signal_number)
        save(*arguments)

    monkeypatch.setattr(native, "save_file", save_with_signals)
    handler = signal.getsignal(signal_number)
    with pytest.raises(KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit):
        train(topics, method(dim=4), output=tmp_path / "model")
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]
    assert len(jaxvec.load(tmp_path / "model")) == 34
    assert signal.getsignal(signal_number) == handler


def test_output_lock_rejects_concurrent_run(topics, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")

    def generate_corpus():
        with pytest.raises(InputError, match="another run is training"):
            train(topics, jaxvec.PPMI(dim=3), output=tmp_path / "link")
        train(topics, jaxvec.PPMI(dim=3), output=tmp_path / "other")
        yield from topics

    for corpus in (generate_corpus(), topics):
        train(corpus, jaxvec.PPMI(dim=2), output=tmp_path / "model")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "model", "other"]


def test_save_removes_stale_temporary_files_for_any_process_id(model, tmp_path):
    code = (
        f"import os, sys, jaxvec.core.files as f; os.getpid = lambda: {os.getpid()}\n"
        "with f.write_atomically(sys.argv[1]) as scratch: scratch.touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model"], check=True)
    assert list(tmp_path.glob("*/new"))
    model.save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_loaded_vectors_are_unaffected_by_file_overwrite(topics, tmp_path):
    model = train(topics, SkipGram(dim=4, ngrams=(2, 3), epochs=1), output=tmp_path / "model")
    vectors, loaded_model = jaxvec.load(tmp_path / "model"), jaxvec.load_model(tmp_path / "model")
    replace(model, tables={name: np.zeros_like(t) for name, t in model.tables.items()}).save(
        tmp_path / "other"
    )
    (tmp_path / "model").write_bytes((tmp_path / "other").read_bytes())  # In place, as `cp` does.
    for loaded in (vectors, loaded_model.vectors):
        assert_array_equal(loaded[["a1", "a1x"]], model.vectors[["a1", "a1x"]])


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/", {"memory.max": 5000, "cpu.max": "250000 100000"}),
        (
            "0::/slurm/job/step",
            {
                "slurm/memory.max": 9000,
                "slurm/job/memory.max": 5000,
                "slurm/job/step/memory.max": "max",
                "slurm/job/cpu.max": "300000 100000",
                "slurm/job/step/cpu.max": "max 100000",
            },
        ),
        (
            "5:memory:/docker/unseen\n4:cpu,cpuacct:/job\n1:name=systemd:/other",
            {
                "memory/memory.limit_in_bytes": 5000,
                "memory/other/memory.limit_in_bytes": 1,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 300000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
            },
        ),
    ],
    ids=["container", "nested", "version 1"],
)
def test_resource_limits_use_minimum_across_cgroups(memberships, files, tmp_path, monkeypatch):
    for name, content in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(limits.pyarrow, "cpu_count", lambda: 64)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(64), raising=False)
    assert (limits.count_usable_cores(), limits.get_usable_memory()) == (3, 5000)


@pytest.mark.parametrize(("thread_count", "maximum"), [(1, 1), (4096, os.cpu_count())])
def test_omp_num_threads_only_reduces_core_count(thread_count, maximum):
    code = "from jaxvec.core.limits import count_usable_cores; print(count_usable_cores())"
    env = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    assert 1 <= int(subprocess.check_output([sys.executable, "-c", code], env=env)) <= maximum


@requires_linux
def test_memory_check_respects_ulimit(topics):
    process = psutil.Process()
    original_limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2 * 10**9, original_limits[1]))
    try:
        with pytest.raises(InputError, match=r"may use [12]\.\d GB.*--dim"):
            train(topics, SkipGram(dim=3 * 10**6))
    finally:
        process.rlimit(psutil.RLIMIT_AS, original_limits)


def test_cli_reports_out_of_memory_error(run, topics_file, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxvec.gradient_training.run_training", lambda *_: jnp.zeros((2**30, 2**20)).block_until_ready()
    )
    status, _, err = run("train", "skipgram", topics_file, "-o", tmp_path / "model")
    assert status == 1
    assert "ran out of memory. Lower --dim" in err
