"""From one job to each form of its code.

nest -> loops -> vector -> llvm -> asm, or from loops to c, or from vector to mlir
"""

from sparsum.backend import c, llvm, machine, mlir
from sparsum.backend.target import Target
from sparsum.loops import printer
from sparsum.loops.statements import Kernel
from sparsum.loops.verify import verify
from sparsum.lower.kernel import lower
from sparsum.plan.steps import Relayout, Settle
from sparsum.runtime.code import compiling
from sparsum.schedule.nest import Job, Nest, Sort
from sparsum.vectorize import vectorize


def vector_loops(job: Job, target: Target) -> Kernel:
    kernel = vectorize(lower(job), target.masked_memory)
    verify(kernel)
    return kernel


def mlir_loops(job: Job, target: Target) -> Kernel:
    kernel = lower(job)
    return vectorize(kernel, target.masked_memory) if mlir.has_vectors_for(kernel) else kernel


def show(job: Nest | Sort | Settle | Relayout, stage: str, target: Target) -> str:
    if stage == "nest":
        return str(job)
    if isinstance(job, Relayout):
        return ""
    if isinstance(job, Settle):
        return show(job.merge, stage, target)
    if stage == "c":
        return c.PRELUDE + "\n" + c.function("kernel", lower(job))
    if stage == "mlir":
        return "module {\n" + mlir.function("kernel", mlir_loops(job, target)) + "\n}"
    if stage == "loops":
        return printer.show(lower(job))
    kernel = vector_loops(job, target)
    if stage == "vector":
        return printer.show(kernel)
    text = llvm.emit_kernel(kernel).text
    if stage == "llvm":
        return text
    with compiling:
        return machine.assembly(text, target)
