"""A kernel as LLVM text, and its memory on disk, which spares a new process the lowering."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import NamedTuple

from sparsum.backend import llvm
from sparsum.errors import ArgumentError, SparsumError
from sparsum.loops.statements import Kernel
from sparsum.runtime import cache as disk
from sparsum.runtime.checks import checks
from sparsum.runtime.entry import MAX_WORDS
from sparsum.runtime.fingerprint import fingerprint


class Listing(NamedTuple):
    """The text, and what the numbers that it passes back stand for."""

    text: str
    allocations: list[tuple[str, str]]  # The name and dtype of each.
    failures: list[tuple[str, str, str]]  # The module and name of an error, and its message.
    results: list[int]  # Which of the allocations are handed back.

    @classmethod
    def of(cls, kernel: Kernel) -> Listing:
        if len(kernel.params) > MAX_WORDS:
            raise ArgumentError("the expression has too many operands and dimensions to compile")
        for check in checks.get():
            kernel = check(kernel)
        module = llvm.emit_kernel(kernel)
        memories = [allocation.memory for allocation in module.allocations]
        return cls(
            module.text,
            [(memory.name, memory.dtype.name) for memory in memories],
            [(f.error.__module__, f.error.__name__, f.message) for f in module.failures],
            [memories.index(result) for result in kernel.results],
        )

    @classmethod
    def remembered(cls, job: object, lowered: Callable[[], Kernel]) -> Listing:
        """The kernel must follow from the job alone."""
        if checks.get() or (key := fingerprint(job)) is None:
            return cls.of(lowered())
        return cls(
            *json.loads(disk.remembered(key, lambda: json.dumps(cls.of(lowered())).encode()))
        )

    def failure(self, status: int) -> SparsumError:
        module, name, message = self.failures[status - 1]
        error: SparsumError = getattr(sys.modules[module], name)(message)
        return error
