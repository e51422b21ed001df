"""Several processes that train one model, through `jax.distributed`. A single process does not import JAX."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy

from jaxvec.core.errors import InputError, LostProcessError

_HEARTBEAT_SECONDS = 60  # A process with no heartbeat for this long is considered dead.
_ARRIVAL_TIMEOUT_SECONDS = 24 * 3600  # A process that dies sooner is detected by its heartbeat.
_PEER_ERROR_KEYWORDS = "gloo", "nccl", "peer", "barrier"
_MAX_MESSAGE_BYTES = 1 << 26  # The maximum size that a process sends through its device at once.


def initialize_distributed(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other processes. JAX reads omitted arguments from SLURM, Open MPI or a TPU pod."""
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # It would intercept SIGTERM.
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            get_slurm_device_ids(),
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, IndexError, jax.errors.JaxRuntimeError) as error:
        raise InputError(
            f"cannot connect to the other processes: {error} Outside SLURM, give --coordinator HOST:PORT, "
            "--num-processes and --process-id."
        ) from None


def get_slurm_device_ids() -> list[int] | None:
    """Return all visible GPU ids if this is its node's only process. JAX would assign only one."""
    tasks, nodes = os.environ.get("SLURM_NTASKS"), os.environ.get("SLURM_STEP_NUM_NODES")
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        list(range(len(visible_devices.split(",")))) if visible_devices and tasks and tasks == nodes else None
    )


def is_distributed() -> bool:
    return (
        "jax" in sys.modules
        and _import_jax().distributed.is_initialized()
        and _import_jax().process_count() > 1
    )


def is_primary_process() -> bool:
    """Whether this is process 0, the only one that writes files."""
    return not is_distributed() or _import_jax().process_index() == 0


def get_local_worker_ids(worker_count: int) -> range:
    """Return the ids of this process's workers."""
    if not is_distributed():
        return range(worker_count)
    workers_per_process = worker_count // _import_jax().process_count()
    return range(
        workers_per_process * _import_jax().process_index(),
        workers_per_process * (_import_jax().process_index() + 1),
    )


def all_gather_json(value: Any) -> list[Any]:
    """Return every process's JSON-serializable `value`, in process order."""
    return [json.loads(data) for data in _all_gather_bytes(json.dumps(value).encode())]


def broadcast_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the `arrays` of process 0 in every process."""
    return all_gather_worker_arrays([arrays])[0]


def all_gather_worker_arrays(local_arrays: list[dict[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
    """Return all workers' arrays in order, given the `local_arrays` of this process."""
    if not is_distributed():
        return local_arrays
    serialized = (
        safetensors.numpy.save({n: np.require(a, None, "C") for n, a in arrays.items()})
        for arrays in local_arrays
    )
    by_process = zip(*map(_all_gather_bytes, serialized), strict=True)
    return [safetensors.numpy.load(data) for process in by_process for data in process]


def check_process_consistency(describe: Callable[[], dict[str, Any]]) -> None:
    """Raise `InputError` in every process unless `describe` returns equal values in all."""
    first, *others = all_gather_json(describe()) if is_distributed() else [{}]
    for process_index, other in enumerate(others, 1):
        if change := describe_difference(first, other):
            raise InputError(
                f"between processes 0 and {process_index}, {change}. Give them all the same input."
            )


def describe_difference(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Describe the first entry that differs, or return "" if none does."""
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            old_value, new_value = (
                "unset" if values.get(name) is None else values[name] for values in (before, after)
            )
            return f"{name} has changed from {old_value} to {new_value}"
    return ""


@contextmanager
def translate_peer_errors() -> Iterator[None]:
    """Wait for the other processes. Raise `LostProcessError` if an exchange fails because one exited."""
    try:
        _wait_for_processes()
        yield
    except (RuntimeError, ValueError) as error:
        if not is_distributed() or not any(word in str(error).lower() for word in _PEER_ERROR_KEYWORDS):
            raise
        raise LostProcessError(
            "another process stopped, so this one exits too. See its error message, and restart all "
            "processes with --resume."
        ) from error


def _wait_for_processes() -> None:
    """Block until every process arrives, since Gloo's first exchange waits only 30 seconds to connect.

    JAX's public barrier is itself such an exchange, so this uses its coordination service.
    """
    if is_distributed():
        from jax._src.distributed import global_state

        assert global_state.client
        global_state.client.wait_at_barrier("jaxvec", 1000 * _ARRIVAL_TIMEOUT_SECONDS)


def _all_gather_bytes(data: bytes) -> list[bytes]:
    """Return every process's `data`. It is padded to a few lengths, to limit recompilation."""
    if not is_distributed():
        return [data]
    from jax.experimental.multihost_utils import process_allgather

    lengths = process_allgather(np.array([len(data)], np.uint64).view(np.uint32)).view(np.uint64).ravel()
    alignment = 1 << max(int(lengths.max()).bit_length() - 3, 0)
    padded = np.frombuffer(data.ljust(-(-int(lengths.max()) // alignment) * alignment), np.uint8)
    chunks = [
        process_allgather(padded[start : start + _MAX_MESSAGE_BYTES])
        for start in range(0, len(padded), _MAX_MESSAGE_BYTES)
    ]
    return [row[:length].tobytes() for row, length in zip(np.hstack(chunks), lengths, strict=True)]


def _import_jax() -> Any:
    import jax

    return jax
