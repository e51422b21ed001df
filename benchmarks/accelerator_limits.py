"""Measure one job of the table `accelerator` without an accelerator. Print a JSON row for each device count.

The arguments are a method's name, its settings as JSON, and a corpus.
"""

import json
import os
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import patch

import jax
from cuda_compilation import compile_for_h100, profile_loop

from jaxvec.core.progress import Progress
from jaxvec.methods.registry import build_task, find_settings_class, read_data
from jaxvec.methods.warm_start import load_warm_start
from jaxvec.training import loop, mesh_programs
from jaxvec.training.mesh_trainer import MeshTrainer

DEVICE_COUNTS = 1, 2, 8


def measure_host_bound(task):
    """Return the items per second after the first round, if the device programs take no time.

    The host still dispatches a compiled program for each call, which returns its arguments.
    """
    reports, samples, sample_block = [], [], MeshTrainer._sample_block

    def record_progress(item_count, *_):
        reports.append((time.perf_counter(), item_count))
        return ""

    def sample_once(*arguments):
        if not samples:
            samples.append(jax.block_until_ready(sample_block(*arguments)))
        return samples[0]

    with (
        patch.object(mesh_programs, "train_fixed_length", lambda task, layout, length, carry, *_: carry),
        patch.object(mesh_programs, "update_subwords_on_device", lambda dim, *arguments: arguments),
        patch.object(MeshTrainer, "_sample_block", sample_once),
        patch("jaxvec.core.progress.format_progress", record_progress),
    ):
        loop.run_training(task, Progress(quiet=True))
    (start_time, start_items), (end_time, end_items) = reports[0], reports[-1]
    return (end_items - start_items) / (end_time - start_time)


def main():
    os.environ["JAXVEC_ACCELERATED"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(DEVICE_COUNTS))
    name, settings, corpus = sys.argv[1:]
    method = find_settings_class(name)(**json.loads(settings))
    data = read_data(corpus, method, Progress(quiet=True))
    for device_count in DEVICE_COUNTS:
        task = build_task(replace(method, workers=device_count), data, load_warm_start())
        row = [device_count, task.settings.batch_size, measure_host_bound(task) / 1e6, None, None, None]
        if find_spec("jax_cuda13_plugin"):
            programs, layout = compile_for_h100(task, device_count, ["train"])
            profile = profile_loop(programs["train"], layout)
            row[3:] = profile.kernel_count, profile.intermediate_bytes / 1e6, profile.exchanged_bytes / 1e6
        print(json.dumps(row))


if __name__ == "__main__":
    main()
