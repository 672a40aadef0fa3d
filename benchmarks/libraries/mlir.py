"""MLIR 22's sparsifier, without its runtime library.

`mlir-opt-22` lowers each kernel for its operands' shapes, and LLVM optimizes it for this processor.
The paths are its choices of threads and vector length.
"""

import ctypes
import math
import re
import subprocess
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from scipy.sparse import csc_array, csr_array

from benchmarks.libraries import Paths
from benchmarks.mlir_programs import PROGRAMS


def tool(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


VERSION = re.findall(r"version (\S+)", tool("mlir-opt-22", "--version"))[0]
LIBRARY_FOLDER = Path("/usr/lib/llvm-22/lib")

# The passes of `--sparsifier`, which has no place for OpenMP, after its first.
_LOWERING = """
    canonicalize sparse-storage-specifier-to-llvm convert-linalg-to-loops convert-vector-to-scf
    expand-realloc convert-scf-to-openmp canonicalize convert-scf-to-cf expand-strided-metadata
    lower-affine convert-vector-to-llvm=reassociate-fp-reductions finalize-memref-to-llvm
    convert-math-to-llvm convert-func-to-llvm convert-arith-to-llvm convert-cf-to-llvm
    convert-openmp-to-llvm convert-ub-to-llvm reconcile-unrealized-casts
"""

_openmp = ctypes.CDLL(str(LIBRARY_FOLDER / "libomp.so"), ctypes.RTLD_GLOBAL)
_runner = ctypes.CDLL(str(LIBRARY_FOLDER / "libmlir_c_runner_utils.so"), ctypes.RTLD_GLOBAL)
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))
_engines = []
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def set_threads(count: int) -> None:
    _openmp.omp_set_num_threads(count)


def export(result: Any) -> Any:
    if isinstance(result, np.ndarray):
        return result
    kind, shape, (positions, coordinates, values) = result
    return kind((values, coordinates, positions), shape=shape)


def compiled(text: str, threaded: bool, lanes: int) -> Callable[..., None]:
    """It takes a pointer to the results' descriptors, then one to that of each buffer."""
    strategy = "any-storage-outer-loop" if threaded else "none"
    first = f"sparsification-and-bufferization=parallelization-strategy={strategy} vl={lanes}"
    passes = ["sparse-assembler=direct-out", first, *_LOWERING.split()]
    lowered = tool("mlir-opt-22", *(f"--{name}" for name in passes), text=_assembling_coo(text))
    module = llvm.parse_assembly(tool("mlir-translate-22", "--mlir-to-llvmir", text=lowered))
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=3
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    _engines.append(engine := llvm.create_mcjit_compiler(module, machine))
    engine.finalize_object()
    return ctypes.CFUNCTYPE(None)(engine.get_function_address("_mlir_ciface_kernel"))


def _assembling_coo(text: str) -> str:
    """`sparse-assembler` gives the coordinates of COO the wrong rank, so that is done here."""
    buffers = "%positions: tensor<2xi32>, %entries: tensor<?x2xi32>, %values: tensor<?xf64>"
    assemble = (
        "%in0 = sparse_tensor.assemble (%positions, %entries), %values"
        " : (tensor<2xi32>, tensor<?x2xi32>), tensor<?xf64> to"
    )
    return re.sub(r"%in0: (tensor<\w+, #COO>)(.*)", rf"{buffers}\2\n  {assemble} \1", text)


def _buffers(operand: Any) -> list[np.ndarray]:
    if isinstance(operand, np.ndarray):
        return [np.ascontiguousarray(operand)]
    if isinstance(operand, csr_array):
        return [operand.indptr.astype(np.int32), operand.indices.astype(np.int32), operand.data]
    if operand.ndim == 2:
        entries = np.stack(operand.coords, 1).astype(np.int32)
        return [np.array([0, operand.nnz], np.int32), entries, operand.data]
    order = np.lexsort(operand.coords[::-1])
    buffers, parents, new = [], np.zeros(1, int), np.arange(operand.nnz) == 0
    for coordinates in (axis[order] for axis in operand.coords):
        new[1:] |= coordinates[1:] != coordinates[:-1]
        starts = np.flatnonzero(new)
        buffers += [np.append(np.searchsorted(starts, parents), len(starts)), coordinates[starts]]
        parents = starts
    return [*(buffer.astype(np.int32) for buffer in buffers), operand.data[order]]


def _descriptor(array: np.ndarray) -> ctypes.Array:
    strides = (stride // array.itemsize for stride in array.strides)
    words = (array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides)
    descriptor = (ctypes.c_int64 * len(words))(*words)
    descriptor.array = array
    return descriptor


def _adopted(words: Sequence[int], rank: int, dtype: np.dtype) -> np.ndarray:
    """The array that a descriptor of MLIR's describes. It is freed when it is dropped."""
    allocated, aligned, _, *shape = words[: 3 + rank]
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(aligned)
    weakref.finalize(memory, _free, allocated)
    return np.ndarray(shape, dtype, memory)


def paths(name: str, *given: Any) -> Paths:
    program = PROGRAMS[name]
    operands = program.operands(given)
    text, shape = program.text(operands), program.shapes(operands)[-1]
    kind = {"CSR": csr_array, "CSC": csc_array}.get(program.encodings.split()[-1])
    descriptors = [_descriptor(buffer) for operand in operands for buffer in _buffers(operand)]
    sorts = program.encodings.startswith("COO")
    dtypes = [np.dtype(np.int32)] * 2 + [operands[0].dtype]

    def call(function: Callable[..., None]) -> Any:
        words = (ctypes.c_int64 * 15)()
        # It sorts COO in place, which must neither change the input nor help the next call.
        function(
            words, *([_descriptor(d.array.copy()) for d in descriptors] if sorts else descriptors)
        )
        if kind is None:
            return _adopted(words, len(shape), dtypes[-1])
        return kind, shape, [_adopted(words[5 * n :], 1, dtype) for n, dtype in enumerate(dtypes)]

    # It has no threads for a sparse result, and around an outer sum they race or crash it.
    in_rows = not kind and program.terms[0][0] in program.terms[-1]
    threads = {"serial": False} | ({"openmp": True} if in_rows else {})
    return {
        f"{how}, vl={lanes}": partial(call, compiled(text, threaded, lanes))
        for how, threaded in threads.items()
        for lanes in (0, 16)
    }


globals().update({name: partial(paths, name) for name in PROGRAMS})
