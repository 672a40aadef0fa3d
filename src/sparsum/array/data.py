"""The array through which code written for SciPy changes a tensor's values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsum.scalar.dtypes import Array

_WRITERS = (np.copyto, np.put, np.putmask, np.place)


class Values(np.ndarray[Any, Any]):
    """What `Tensor.data` gives: a copy of the values, whose changes become the tensor's.

    Tensors may share values, so no array can be let write to them. This one and its slices are
    read-only, but for the ways of writing that are below, after which the tensor takes a copy.
    """

    owner: Any = None
    whole: Values | None = None  # What this is a slice of.

    def _change(self, change: Callable[[Array], Any]) -> None:
        whole = self if self.whole is None else self.whole
        tensor = whole.owner and whole.owner()
        if tensor is None or tensor.data is not whole:
            change(self.view(np.ndarray))  # An old copy is only read-only.
            return
        whole.flags.writeable = self.flags.writeable = True
        try:
            change(self.view(np.ndarray))
        finally:
            whole.flags.writeable = self.flags.writeable = False
        tensor.data = whole

    def __setitem__(self, key: Any, value: Any) -> None:
        self._change(lambda array: array.__setitem__(key, value))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not slice or self.flags.writeable:
            return self.view(np.ndarray)[key]
        part = super().__getitem__(key).view(Values)
        part.whole = self if self.whole is None else self.whole
        return part

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        writes = function in _WRITERS or (
            function is np.nan_to_num and not options.get("copy", (*args, True)[1])
        )
        if not (writes and args and args[0] is self):
            return super().__array_function__(function, types, args, options)
        rest = [np.asarray(arg) if isinstance(arg, Values) else arg for arg in args[1:]]
        self._change(lambda array: function(array, *rest, **options))
        return self if function is np.nan_to_num else None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        def plain(items: Any) -> tuple[Any, ...]:
            return tuple(i.view(np.ndarray) if isinstance(i, Values) else i for i in items)

        def call(_: Any = None) -> Any:
            own = options | {"out": plain(outs)} if outs else options
            return getattr(ufunc, method)(*plain(args), **own)

        outs = options.get("out", ())
        if method == "at" and args[0] is self:
            return self._change(call)
        if len(outs) == 1 and isinstance(outs[0], Values):
            outs[0]._change(call)
            return outs[0]
        return call()
