"""Compile a task's programs for NVIDIA H100s without a GPU, and measure the compiled code.

It needs JAX's CUDA plugin and NVIDIA's compiler, from `.ci/install-cuda-compiler`. Nothing is autotuned.
"""

import math
import re
from typing import NamedTuple

import jax
from jax.experimental import topologies

from jaxvec.training.composition import SUBWORD_TABLE
from jaxvec.training.layout import create_layout
from jaxvec.training.mesh import create_mesh
from jaxvec.training.mesh_programs import create_mesh_specs, trace_programs
from jaxvec.training.plan import create_accelerator_plan
from jaxvec.training.schedule import partition_data
from jaxvec.training.task import starting_tables

# XLA's description of an H100 SXM, as a text protocol buffer.
H100_TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84929347584  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
METADATA_OPCODES = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple"}  # These launch nothing.
IN_PLACE_OPCODES = {"scatter", "dynamic-update-slice"}
COLLECTIVE_OPCODES = {"all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter"}


class Instruction(NamedTuple):
    name: str
    opcode: str
    outputs: list  # The bits of an element and the shape, for each output array.
    callees: list  # The names of the computations that it calls.

    @property
    def output_bytes(self):
        return sum(bits * math.prod(shape) for bits, shape in self.outputs) // 8


class LoopProfile(NamedTuple):
    """The costs of one iteration of the training loop on one device."""

    kernel_count: int
    intermediate_bytes: int  # The outputs of all kernels but those that update an array in place.
    exchanged_bytes: int  # The outputs of the collectives.
    table_copies: list  # The names of the kernels that write a new array with a row for each row of a table.


def compile_for_h100(task, device_count, programs=None):
    """Return the compiled programs by name, and the `Layout`. Build `task` with `JAXVEC_ACCELERATED=1`."""
    topology = topologies.get_topology_desc(
        "h100", "cuda", topology=f"1x1x{device_count}", target_config=H100_TARGET
    )
    mesh, tables = create_mesh(topology.devices), starting_tables(task)
    tables.pop(SUBWORD_TABLE if task.composition else None, None)
    plan = create_accelerator_plan(task, 0, "H100")._replace(devices=device_count)
    block = partition_data(task, plan, 0)[0]()
    layout = create_layout(task, tables, block, device_count, allows_bfloat16=True)
    specs = create_mesh_specs(task, plan, layout, mesh, block)
    tracers = trace_programs(task, layout, mesh, specs, layout.parameters)
    with jax.numpy_dtype_promotion("standard"):
        return {name: tracers[name]().lower().compile() for name in programs or tracers}, layout


def parse_computations(compiled):
    """Return the instructions of each HLO computation by name. The entry computation is named `ENTRY`."""
    computations = {}
    for line in compiled.as_text().splitlines():
        if header := re.match(r"(ENTRY )?%([\w.-]+) \(", line):
            instructions = computations["ENTRY" if header[1] else header[2]] = []
        elif match := re.match(r"\s+(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\(", line):
            outputs = [
                (int(bits or 8), tuple(map(int, re.findall(r"\d+", shape))))
                for bits, shape in re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", match[2])
            ]
            callees = re.findall(r"(?:calls|body|to_apply)=%([\w.-]+)", line)
            instructions.append(Instruction(match[1], match[3], outputs, callees))
    return computations


def get_opcodes(computations, instruction):
    """Return the opcodes of `instruction` and of everything that it calls."""
    inner = (inner for callee in instruction.callees for inner in computations[callee])
    return {instruction.opcode}.union(
        *(get_opcodes(computations, callee_instruction) for callee_instruction in inner)
    )


def list_kernels(computations, name):
    """Return a computation's kernels. Those of a nested loop count once, as does an asynchronous pair."""
    kernels = []
    for instruction in computations[name]:
        if instruction.opcode in ("while", "call"):
            kernels += list_kernels(computations, instruction.callees[0])
        elif instruction.opcode not in METADATA_OPCODES and not instruction.opcode.endswith("-start"):
            kernels.append(instruction)
    return kernels


def list_collectives(computations, name="ENTRY"):
    """Return the collectives of a computation and of everything that it calls."""
    collectives = []
    for instruction in computations[name]:
        if instruction.opcode.removesuffix("-done") in COLLECTIVE_OPCODES:
            collectives.append(instruction)
        for callee in instruction.callees:
            collectives += list_collectives(computations, callee)
    return collectives


def find_training_loop(computations):
    """Return the name of the body of the entry computation's loop that has the most kernels."""
    bodies = [
        instruction.callees[0] for instruction in computations["ENTRY"] if instruction.opcode == "while"
    ]
    return max(bodies, key=lambda body: len(list_kernels(computations, body)))


def has_table_rows(instruction, row_counts):
    return any(len(shape) > 1 and shape[0] in row_counts for _, shape in instruction.outputs)


def profile_loop(compiled, layout):
    computations = parse_computations(compiled)
    body = find_training_loop(computations)
    kernels = list_kernels(computations, body)
    writers = [kernel for kernel in kernels if not get_opcodes(computations, kernel) & IN_PLACE_OPCODES]
    row_counts = {layout.host_shapes[name].shape[0] for name in layout.row_tables}
    # A table that is read whole has a dense gradient, which no shape can distinguish from a copy.
    dense_names = set(layout.parameters) - layout.row_tables.keys()
    row_counts -= {layout.host_shapes[name].shape[0] for name in dense_names}
    return LoopProfile(
        len(kernels),
        sum(kernel.output_bytes for kernel in writers),
        sum(collective.output_bytes for collective in list_collectives(computations, body)),
        [kernel.name for kernel in writers if has_table_rows(kernel, row_counts)],
    )
