"""Compile every launch that the GPU backend makes, without a GPU, and print what each one uses.

Exits with an error if a kernel needs more shared memory than the card has.
"""

import itertools
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from probgraph.kernels.contract import LANES, LOOKUP, PLAIN, QUADRATIC, Chains, Evidence
from probgraph.kernels.gpu import launch as gpu
from probgraph.kernels.gpu import sweeps

# Bytes per block. The sm_80 binary's figure is that of sm_86 and sm_89, the smallest cards of its family.
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024, 120: 99 * 1024}
FORMS = PLAIN, QUADRATIC, LOOKUP
POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int64: "*i64", torch.uint8: "*u8", torch.int8: "*i8"}


def distinct_launches():
    launches = {}

    def record(kernel):
        def run(*args, grid, warmup, num_warps, enable_fp_fusion, **named):
            given = dict(zip(kernel.arg_names, args, strict=False)) | named
            constants = {name: value for name, value in given.items() if name.isupper()}
            signature = {
                name: "constexpr" if name in constants else POINTERS[given[name].dtype] if name not in named else "i32"
                for name in kernel.arg_names
            }
            launches[kernel.__name__, *constants.values()] = kernel.__name__, signature, constants, num_warps

        kernel.run = run

    for name in ("filter_tiles", "smooth_tiles", "sum_pairs", "sum_moments", "decode_tiles"):
        record(getattr(sweeps, name))
    for n_states, has_context, form in itertools.product([10, 32, 64], [False, True], FORMS):
        n_slots = n_states + 1 if has_context else 1
        context = torch.ones(1, n_slots, LANES) if has_context else None
        flags = torch.ones(1, LANES, dtype=torch.uint8)
        chains = Chains(torch.tensor([0, 1]), flags, context, torch.zeros(1, n_states, LANES))
        evidence = Evidence(form, torch.ones(1, 1, LANES), torch.ones(1, n_states, 3 if form == QUADRATIC else 1))
        inputs = chains, torch.ones(n_slots, n_states + 1, n_states), evidence
        gpu.forward(*inputs)
        gpu.viterbi(*inputs)
        gpu.forward_backward(*inputs, False)
    return list(launches.values())


def compile_launch(launch, architecture):
    name, signature, constants, num_warps = launch
    aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(signature.values()) if "*" in kind}
    compiled = triton.compile(
        ASTSource(getattr(sweeps, name), signature, constants, aligned),
        target=GPUTarget("cuda", architecture, 32),
        options={"num_warps": num_warps, "enable_fp_fusion": True},
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    shared = compiled.metadata.shared
    line = f"sm_{architecture} {name} {constants}: {registers} registers, {spilled} B stack, {shared} B shared"
    assert shared <= SHARED_MEMORY[architecture], line
    return line


def quick_share(launches):
    """Each launch once, on the architectures in turn, so that every kernel meets several of them."""
    by_kernel_and_size = sorted(launches, key=lambda launch: (launch[0], launch[2]["PADDED"]))
    return list(zip(by_kernel_and_size, itertools.cycle(SHARED_MEMORY)))


if __name__ == "__main__":
    launches = distinct_launches()
    jobs = quick_share(launches) if "--quick" in sys.argv else list(itertools.product(launches, SHARED_MEMORY))
    with ProcessPoolExecutor(min(4, torch.get_num_threads())) as pool:
        print(*pool.map(compile_launch, *zip(*jobs, strict=True)), sep="\n")
