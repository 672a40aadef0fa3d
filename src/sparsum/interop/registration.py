"""Makes Sparsum known to the libraries that keep a registry."""

from typing import Any

from sparsum.array.tensor import Tensor
from sparsum.interop.imports import when_imported
from sparsum.runtime import threads
from sparsum.runtime.state import MAX_THREADS


@when_imported("threadpoolctl")
def _register_pool(threadpoolctl: Any) -> None:
    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "sparsum"
        # A pool must belong to a shared library. Ours is generated code, which this one loads.
        filename_prefixes = ("libllvmlite", "llvmlite")

        def get_num_threads(self) -> int:
            return threads.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            threads.set_num_threads(min(max(num_threads, 1), MAX_THREADS))

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


@when_imported("dask.array")
def _register_chunk_type(dask_array: Any) -> None:
    dask_array.register_chunk_type(Tensor)


@when_imported("dask.sizeof")
def _register_size(module: Any) -> None:
    """Workers go by this in deciding what to move, and when to spill to disk."""
    module.sizeof.register(Tensor, lambda tensor: tensor.nbytes)
