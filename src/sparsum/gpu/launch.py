"""Compiles a job for the GPU, and runs its script."""

from collections.abc import Sequence
from functools import lru_cache, partial

from sparsum import loops as ir
from sparsum.backend import ptx
from sparsum.errors import DeviceError
from sparsum.gpu import driver
from sparsum.gpu.arrays import DeviceArray
from sparsum.gpu.mapping import Layout
from sparsum.gpu.split import Accumulate, Fetch, Launch, Name, Refuse, Reserve, Script, split
from sparsum.gpu.sweep import GridTeam, lower_nest
from sparsum.lower.kernel import lower
from sparsum.runtime.code import KEPT_KERNELS, compiling
from sparsum.scalar.dtypes import INDEX
from sparsum.schedule.nest import Job

_MOST_BLOCKS = 2**31 - 1


def script_for(job: Job, layout: Layout) -> Script:
    return split(lower(job, GridTeam, partial(lower_nest, layout)), layout)


def ptx_of(script: Script) -> str:
    with compiling:
        return ptx.assembly(ptx.emit(script.functions))


class Executable:
    def __init__(self, script: Script) -> None:
        self.script, text = script, ptx_of(script)
        if missing := ptx.missing_functions(text):
            raise DeviceError(
                f"{', '.join(missing)} on a GPU needs NVIDIA's libdevice: "
                "pip install 'sparsum[gpu]', or set CUDA_HOME"
            )
        kernels = driver.load(text, [function.name for function in script.functions])
        self.kernels = dict(zip(script.functions, kernels, strict=True))
        self.params: Sequence[Name] = script.kernel.params[2:]  # Less the CPU's threads and grain.

    def __call__(self, words: Sequence[int], purpose: str) -> list[DeviceArray]:
        """Queues the kernel's work, and gives its results. `purpose` names it in errors."""
        script, known = self.script, dict(zip(self.params, words, strict=True))
        buffers: dict[ir.Memory, DeviceArray] = {}

        def reserve(memory: ir.Memory, count: int, zeroed: bool) -> None:
            array = DeviceArray.empty([count], memory.dtype, zeroed, f"{purpose} ({memory.name})")
            buffers[memory], known[memory] = array, array.address

        if script.state_words:
            reserve(script.state, script.state_words, True)
        for step in script.steps:
            match step:
                case Launch(function, blocks) if count := blocks(known):
                    if count > _MOST_BLOCKS:
                        raise DeviceError(f"{purpose} needs more threads than a grid can have")
                    arguments = tuple([known[name] for name in function.params])
                    self.kernels[function]((count,), (function.threads,), arguments)
                case Reserve(memory, elements, zeroed):
                    reserve(memory, elements(known), bool(zeroed(known)))
                case Accumulate(memory, elements):
                    driver.scan(buffers[memory].as_cupy(INDEX)[: elements(known) + 1], purpose)
                case Refuse(condition, failure) if condition(known):
                    raise failure.error(failure.message)
                case Fetch(wanted):
                    state = buffers[script.state].download().tolist()
                    if state[0]:
                        failure = script.failures[state[0] - 1]
                        raise failure.error(failure.message)
                    known |= {var: state[word] for var, word in wanted.items()}
        return [buffers[memory] for memory in script.kernel.results]


@lru_cache(KEPT_KERNELS)
def executable(job: Job, layout: Layout = Layout()) -> Executable:  # noqa: B008
    with compiling:
        return Executable(script_for(job, layout))
