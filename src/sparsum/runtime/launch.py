"""Calls a kernel, and gives it the buffers that it asks for."""

from collections.abc import Sequence

import numpy as np

from sparsum.formats.storage import Data
from sparsum.loops.statements import Kernel
from sparsum.runtime import memory
from sparsum.runtime.code import compiling, function_for
from sparsum.runtime.listing import Listing
from sparsum.scalar.dtypes import Array


class Executable:
    """A kernel, to be called once its `code` is loaded. It trusts the types of its arguments."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._allocations = [(name, np.dtype(dtype)) for name, dtype in listing.allocations]
        self.enter, self.code = function_for(listing.text)
        # Such a kernel needs no allocator and has no status, so it can be entered directly.
        self.is_simple = not listing.allocations and not listing.failures

    def __call__(self, arguments: Sequence[bytes | Data], purpose: str) -> list[Array]:
        """Runs the kernel and returns its results. `purpose` names the operation in errors."""
        buffers: dict[int, Array] = {}

        def allocate(number: int, count: int, zeroed: bool) -> Array:
            name, dtype = self._allocations[number]
            buffers[number] = array = memory.buffer(count, dtype, zeroed, purpose, name)
            return array

        if status := self.enter(allocate, *arguments):
            raise self._listing.failure(status)
        results = self._listing.results
        return [buffers[n] if n in buffers else allocate(n, 0, False) for n in results]


def loaded(kernel: Kernel) -> Executable:
    with compiling:
        executable = Executable(Listing.of(kernel))
        executable.code.load()
    return executable
