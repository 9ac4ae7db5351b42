"""Runs pytest with the kernels 16 lanes wide, as on AVX-512, on a CPU that needs only AVX2.

    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma python -m tests.kernels.wide_lanes [--vnni] ...

LLVM splits wide vectors over narrow registers by itself, so only the three AVX-512 instructions that the
kernels name have to be written another way. The last line of output tells the width, and which were used.
"""

import sys

import pytest
from llvmlite import ir
from numba.core.caching import NullCache

from somstream.kernels import jit
from somstream.kernels.vectors import compiler

AVX2_HALVES = {"pmaddubs": "llvm.x86.avx2.pmadd.ub.sw", "pmaddw": "llvm.x86.avx2.pmadd.wd"}
call_natively = compiler.Emitter.call
emulated = set()


def call(emitter, name, result, *values):
    if not name.startswith("llvm.x86.avx512."):
        return call_natively(emitter, name, result, *values)
    instruction = name.split(".")[3]
    emulated.add(instruction)
    if instruction == "vpdpbusd":
        return add_dots_of_four_bytes(emitter, *values)
    half = ir.VectorType(result.element, result.count // 2)
    halves = zip(*map(emitter.halves, values), strict=True)
    low, high = (call_natively(emitter, AVX2_HALVES[instruction], half, *each) for each in halves)
    return emitter.pick(low, range(result.count), high)


def add_dots_of_four_bytes(emitter, sums, unsigned, signed):
    builder, narrow, wide = emitter.builder, *(ir.VectorType(ir.IntType(size), 64) for size in (8, 32))
    left = builder.zext(builder.bitcast(unsigned, narrow), wide)
    right = builder.sext(builder.bitcast(signed, narrow), wide)
    products = builder.mul(left, right)
    for byte in range(4):
        sums = builder.add(sums, emitter.pick(products, range(byte, 64, 4)))
    return sums


def main(arguments):
    # Numba files code under the CPU that it was compiled for, so a real AVX2 machine would load these.
    jit._Cache = lambda _: NullCache()
    compiler.Emitter.call = call
    compiler.CPU_FEATURES |= {"+avx512bw", "+avx512vnni"} if "--vnni" in arguments else {"+avx512bw"}
    from somstream.kernels.vectors.lanes import WIDTH  # which is worked out from the features

    status = pytest.main([argument for argument in arguments if argument != "--vnni"])
    print(f"{WIDTH} lanes, with", *sorted(emulated))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
