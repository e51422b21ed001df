"""The devices that training may use."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax

from jaxvec.core.limits import count_usable_cores
from jaxvec.core.types import Machine

CPU_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Splitting a step's small loops between threads costs more than it saves.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # The library that makes products fast would also take the sums, and wake other threads for them.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


def get_local_devices() -> list[Any]:
    """Return the user's default device if set, and otherwise all accelerators or one CPU."""
    default_device = jax.default_device.value
    if default_device is not None and not isinstance(default_device, str):
        return [default_device]
    devices = jax.local_devices(backend=default_device)
    return devices if _is_accelerator(devices[0]) else devices[:1]


def is_accelerated() -> bool:
    """Whether to use the accelerator code path. `JAXVEC_ACCELERATED=1` forces it on a CPU."""
    return _is_accelerator(get_local_devices()[0])


def detect_machine() -> Machine:
    """Return the `Machine`. A CPU has a worker per core, since XLA's gather and scatter are serial."""
    workers_per_process = len(get_local_devices()) if is_accelerated() else count_usable_cores()
    return Machine(workers_per_process * jax.process_count(), jax.process_count(), is_accelerated())


def select_mesh_devices(device_count: int) -> list[Any]:
    """Return `device_count` devices, an equal number from each process, ordered by process."""
    if jax.process_count() == 1:
        return get_local_devices()[:device_count]
    backend = get_local_devices()[0].platform
    per_process = device_count // jax.process_count()
    return [
        device
        for process_index in range(jax.process_count())
        for device in jax.local_devices(process_index, backend)[:per_process]
    ]


def allows_bfloat16() -> bool:
    """Whether `jax.default_matmul_precision` permits products of bfloat16 rows. A CPU's default does not."""
    precision = jax.default_matmul_precision.value
    if precision is None:
        return get_local_devices()[0].platform != "cpu"
    return is_accelerated() and precision in ("default", "bfloat16")


def get_device_name() -> str:
    device = get_local_devices()[0]
    if device.platform == "cpu":
        return "CPU (as an accelerator)" if is_accelerated() else "CPU"
    return f"{device.platform.upper()} ({device.device_kind})"


def get_device_memory() -> int | None:
    """Return JAX's memory limit in bytes on an accelerator (by default 75% of a GPU's), or None on a CPU."""
    return (get_local_devices()[0].memory_stats() or {}).get("bytes_limit")


def compiler_options() -> dict[str, Any]:
    """The `compiler_options` for `jax.jit` that make a loop of small steps faster on a CPU."""
    return get_compiler_options(get_local_devices()[0].platform)


def get_compiler_options(platform: str) -> dict[str, Any]:
    if platform != "cpu":
        return {}
    if _is_supported(*CPU_COMPILER_OPTIONS.items()):
        return dict(CPU_COMPILER_OPTIONS)
    return {name: value for name, value in CPU_COMPILER_OPTIONS.items() if _is_supported((name, value))}


@cache
def _is_supported(*options: tuple[str, Any]) -> bool:
    """Whether this jaxlib's CPU compiler accepts the `options`. It raises an error for an unknown one."""
    with create_thread_pool(1, jax.local_devices(backend="cpu")[0]) as pool:
        compilation = pool.submit(lambda: jax.jit(lambda: 0).lower().compile(dict(options)))
        return compilation.exception() is None


@contextmanager
def create_thread_pool(threads: int, device: Any = None) -> Iterator[ThreadPoolExecutor]:
    """Yield a thread pool for JAX calls. Of the caller's contexts, it inherits only the matmul precision.

    So the caller's mesh and float64 contexts have no effect. The default `device` is the first of
    `get_local_devices`.
    """
    precision = jax.default_matmul_precision.value
    device = device or get_local_devices()[0]

    def enter_contexts() -> None:
        jax.default_matmul_precision(precision).__enter__()
        jax.default_device(device).__enter__()
        jax.numpy_dtype_promotion("standard").__enter__()  # Optax requires it.

    pool = ThreadPoolExecutor(threads, initializer=enter_contexts)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _is_accelerator(device: Any) -> bool:
    return device.platform != "cpu" or os.environ.get("JAXVEC_ACCELERATED") == "1"
