"""Accelerators, several devices and several processes, emulated on one CPU."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from harness import flags

import jaxvec
from jaxvec import CBOW, GloVe, SkipGram
from jaxvec.training import hosts, mesh_trainer

METHODS = [
    GloVe,
    *(partial(m, objective=o) for m in (SkipGram, CBOW) for o in ("negative", "hierarchical", "softmax")),
    partial(SkipGram, ngrams=(2, 3), window_kind="whole"),
    partial(jaxvec.RNN, epochs=10),
]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_mesh_programs_lower_for_tpu_and_learn(method, draw_topics, separation, monkeypatch):
    lowered = {}

    def trace_and_lower(*arguments, trace_programs=mesh_trainer.trace_programs):
        tracers = trace_programs(*arguments)
        lowered.update({name: trace().lower(lowering_platforms=("tpu",)) for name, trace in tracers.items()})
        return tracers

    monkeypatch.setenv("JAXVEC_ACCELERATED", "1")
    monkeypatch.setattr(mesh_trainer, "trace_programs", trace_and_lower)
    model = jaxvec.train(draw_topics(7200), method(dim=16, workers=1), quiet=True)
    assert "stablehlo.while" in lowered["train"].as_text()
    assert separation(model.vectors) > 0.97


def start_training(stack, *arguments, devices=1, **variables):
    """Start `jaxvec train` in a subprocess, which is killed when `stack` exits."""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)} | variables
    command = [sys.executable, "-m", "jaxvec", "train", *map(str, arguments)]
    child = stack.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True))
    stack.callback(child.kill)
    return child


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.slow
def test_multiprocess_mesh_resumes_from_checkpoint(topics_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXVEC_ACCELERATED", "1")
    settings = {"dim": 9, "epochs": 60, "batch_size": 512, "ngrams": (2, 2)}
    job = ["skipgram", topics_file, *flags(settings), "-o", "model", "--resume"]

    def start_processes(stack, devices):
        cluster = ["--num-processes=2", "--coordinator", find_free_address(), "--checkpoint-seconds=0"]
        return [start_training(stack, *job, *cluster, f"--process-id={n}", devices=devices) for n in range(2)]

    with ExitStack() as stack:
        children = start_processes(stack, devices=2)
        while not Path("model.checkpoint").exists() and children[0].poll() is None:
            time.sleep(0.01)
        children[1].terminate()
        for child in children:
            assert re.search("(?s)devices: 4.*Stopped, and saved", child.communicate(timeout=100)[1])
        for child in start_processes(stack, devices=1):
            assert "Resuming" in child.communicate(timeout=100)[1]
            assert child.returncode == 0
    actual, expected = (
        jaxvec.load_model("model"),
        jaxvec.train(topics_file, SkipGram(workers=1, **settings), quiet=True),
    )
    assert actual.plan["devices"] == 2
    for name, table in expected.tables.items():
        np.testing.assert_allclose(actual.tables[name], table, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_processes_trace_identical_programs_and_follow_primary_callback():
    code = """
import sys, zlib, jax, jaxvec, numpy as np
from jaxvec.training import mesh_trainer
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]))
texts, compile_program = [], mesh_trainer._compile_program
mesh_trainer._compile_program = lambda trace: texts.append(str(trace().jaxpr)) or compile_program(trace)
text, on_epoch = np.random.default_rng(0).integers(20, size=(99, 9)), lambda model: len(model.losses) == 2
model = jaxvec.train(text, jaxvec.SkipGram(dim=4), on_epoch=on_epoch if jax.process_index() == 0 else None)
checksums = [zlib.crc32(data) for data in [model.vectors.matrix, *sorted(map(str.encode, texts))]]
print("result", len(model.losses), checksums)
"""
    address, environment = (
        find_free_address(),
        os.environ | {"JAXVEC_ACCELERATED": "1", "JAX_PLATFORMS": "cpu"},
    )
    with ExitStack() as stack:
        children = []
        for index in "01":
            command, env = (
                [sys.executable, "-c", code, address, index],
                environment | {"PYTHONHASHSEED": index},
            )
            children.append(
                stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
            )
            stack.callback(children[-1].kill)
        first, second = (child.communicate(timeout=100)[0].partition("result ")[2] for child in children)
    assert first == second
    assert first.startswith("2 ")


def test_single_process_on_slurm_node_uses_all_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,5")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    for tasks, devices in [("2", [0, 1, 2]), ("6", None)]:
        monkeypatch.setenv("SLURM_NTASKS", tasks)
        assert hosts.get_slurm_device_ids() == devices


@pytest.mark.slow
@pytest.mark.parametrize(("method", "devices", "accelerated"), [(SkipGram, 4, "0"), (GloVe, 1, "1")])
def test_training_resumes_on_different_devices(
    method, devices, accelerated, draw_topics, separation, tmp_path
):
    (tmp_path / "text").write_text("\n".join(map(" ".join, draw_topics(20_000))))
    job = [method.name, tmp_path / "text", "-o", tmp_path / "model", "--dim=33", "--epochs=20", "--resume"]
    with ExitStack() as stack:
        child = start_training(
            stack, *job, "--checkpoint-seconds=0", devices=devices, JAXVEC_ACCELERATED=accelerated
        )
        while not (tmp_path / "model.checkpoint").exists() and child.poll() is None:
            time.sleep(0.01)
        child.terminate()
        assert "Stopped, and saved" in child.communicate(timeout=100)[1]
        assert "Resuming" in start_training(stack, *job, "--workers=2").communicate(timeout=100)[1]
    model = jaxvec.load_model(tmp_path / "model")
    assert (model.settings["workers"], len(model.losses), separation(model.vectors)) == (2, 20, 1)


@pytest.mark.slow
def test_multiprocess_training_resumes_after_process_failure(topics_file, separation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = ["skipgram", topics_file, "--dim=8", "--epochs=60", "--optimizer=adagrad", "--resume"]

    with ExitStack() as stack:
        flags = [
            "-o",
            "model",
            "--checkpoint-seconds=0",
            "--num-processes=2",
            "--coordinator",
            find_free_address(),
        ]
        first, second = (start_training(stack, *job, *flags, f"--process-id={n}") for n in range(2))
        while not Path("model.checkpoint").exists() and first.poll() is None:
            time.sleep(0.01)
        second.kill()
        assert "another process stopped" in first.communicate(timeout=100)[1]
        assert first.returncode == 1

        # Resume with SLURM's environment variables. The second process's output has no checkpoint.
        port = find_free_address().split(":")[1]
        slurm = {
            "SLURM_JOB_ID": "1",
            "SLURM_STEP_NODELIST": "127.0.0.1",
            "SLURM_NTASKS": "2",
            "JAX_COORDINATOR_PORT": port,
        }
        children = [
            start_training(stack, *job, "-o", name, "--distributed", **slurm, SLURM_PROCID=n, SLURM_LOCALID=n)
            for n, name in zip("01", ["model", "elsewhere"], strict=True)
        ]
        children.append(start_training(stack, *job, "-o", "whole", "--workers=2"))
        stderr_outputs = [child.communicate(timeout=100)[1] for child in children]
    assert [child.returncode for child in children] == [0, 0, 0]
    assert ["Resuming" in stderr for stderr in stderr_outputs] == [True, True, False]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "whole"]
    assert Path("model").read_bytes() == Path("whole").read_bytes()
    assert separation(jaxvec.load("model")) == 1


@pytest.mark.slow
def test_training_supports_caller_device_mesh_and_dtype_settings():
    code = """
import jax, jaxvec, numpy as np
text = np.random.default_rng(0).integers(20, size=(99, 9))
methods = [
    jaxvec.SkipGram(dim=4, workers=2),
    jaxvec.CBOW(dim=4, objective="hierarchical", window_kind="whole", optimizer="adam"),
    jaxvec.SkipGram(dim=4, objective="hierarchical", ngrams=(2, 2)),
    jaxvec.GloVe(dim=4, epochs=3),
    jaxvec.RNN(dim=4, objective="negative"),
]
plain = jaxvec.train(text, methods[0]).vectors.matrix
with jax.default_device(jax.devices()[1]):
    assert (jaxvec.train(text, methods[0]).vectors.matrix == plain).all()
jax.config.update("jax_numpy_dtype_promotion", "strict")
with jax.set_mesh(jax.make_mesh((2,), ["data"])):
    models = [jaxvec.train(text, method) for method in methods]
    jaxvec.held_out_loss(models[0], text)
assert (models[0].vectors.matrix == plain).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})


def test_count_based_methods_do_not_import_jax(tmp_path):
    code = (
        "import sys, jaxvec; text = [list('abcab'), list('cdce')] * 9\n"
        "for name in 'PPMI LSA HAL COALS Hellinger'.split():\n"
        "    jaxvec.train(text, getattr(jaxvec, name)(dim=2), output=sys.argv[1])\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model"], check=True)


@pytest.mark.slow
def test_corrupt_or_unwritable_cache_does_not_affect_model(topics_file, tmp_path):
    def train_with_cache(cache_directory):
        with ExitStack() as stack:
            child = start_training(
                stack,
                "cbow",
                topics_file,
                "-o",
                tmp_path / "model",
                "--quiet",
                XDG_CACHE_HOME=str(cache_directory),
            )
            assert (child.communicate(timeout=100)[1], child.returncode) == ("", 0)
        return (tmp_path / "model").read_bytes()

    expected, entries = train_with_cache(tmp_path), list(tmp_path.glob("jaxvec-compiled/*-cache"))
    assert entries
    assert train_with_cache(tmp_path) == expected
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    assert (
        train_with_cache(tmp_path) == train_with_cache(topics_file) == expected
    )  # A regular file cannot contain the cache directory.


def test_import_and_training_preserve_jax_config():
    code = (
        "import jax, os; before = dict(jax.config.values), dict(os.environ); import jaxvec; "
        "jaxvec.train([list('ab')] * 9, jaxvec.SkipGram(workers=2)); "
        "assert (dict(jax.config.values), os.environ.get('XLA_FLAGS')) == (before[0], "
        "before[1].get('XLA_FLAGS'))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
