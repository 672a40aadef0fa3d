"""Which checks are compiled into kernels: none, unless `SPARSUM_CHECK` or a test asks for them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sparsum.loops.bounds import check_bounds
from sparsum.loops.statements import Kernel

Check = Callable[[Kernel], Kernel]

_DEFAULT = () if os.environ.get("SPARSUM_CHECK", "").strip() in ("", "0") else (check_bounds,)
checks: ContextVar[tuple[Check, ...]] = ContextVar("checks", default=_DEFAULT)


@contextmanager
def checking(*passes: Check) -> Iterator[None]:
    token = checks.set(passes)
    try:
        yield
    finally:
        checks.reset(token)
