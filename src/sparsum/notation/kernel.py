"""`ss.kernel`: a statement in index notation, with formats and a schedule."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparsum.array import functions
from sparsum.array.jit import Explained
from sparsum.array.results import deliver
from sparsum.array.tensor import Result, Tensor, lazy_of
from sparsum.errors import ArgumentError, FormatError, ScheduleError, UnsupportedTypeError
from sparsum.formats.format import FormatLike, as_format
from sparsum.lazy.base import Lazy, Leaf
from sparsum.lazy.elementwise import cast
from sparsum.lazy.patterns import Everywhere
from sparsum.lazy.scheduled import compute_whole
from sparsum.notation import meaning, syntax
from sparsum.scalar.dtypes import DType
from sparsum.schedule import commands


class IndexKernel(Explained):
    """Call it with its operands by name. Make one with `kernel`."""

    def __init__(
        self, expression: str, formats: Mapping[str, FormatLike], schedule: Sequence[str] | str
    ) -> None:
        self.statement = syntax.statement(expression)
        self.names = list(dict.fromkeys(e.name for e in syntax.elements(self.statement.value)))
        self.formats = {name: as_format(format) for name, format in formats.items()}
        if unknown := self.formats.keys() - {*self.names, self.statement.name}:
            raise ArgumentError(f"{expression!r} has no tensor {', '.join(sorted(unknown))}")
        given = commands.read(schedule)
        indices = [*self.statement.indices, *syntax.indices_of(self.statement.value)]
        self.precomputed = {self._precomputed(c) for c in given if c.name == "precompute"}
        self.schedule = commands.apply(given, list(dict.fromkeys(indices))) if given else None

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Result:
        if unnamed or operands.keys() != {*self.names}:
            raise ArgumentError(
                f"the kernel takes exactly these operands, by name: {', '.join(self.names)}"
            )
        return deliver(self.run(operands, {}), list(operands.values()))

    def run(self, operands: Mapping[str, Any], extents: Mapping[str, int]) -> Tensor:
        """`extents` are those that no operand gives."""
        lazies = {name: self._operand(name, value) for name, value in operands.items()}
        value = self._build(lazies, extents, lambda part: part.evaluated())
        format = self.formats.get(self.statement.name)
        if self.schedule is not None:
            content = compute_whole(value, self.statement.indices, self.schedule, format)
        else:
            content = value.evaluated().content if format is None else value.compute_as(format)
        tensor = Tensor(content, fill=value.fill)
        return tensor if format is None else tensor.asformat(format)

    def in_kernels_only(
        self, operands: Mapping[str, Lazy], extents: Mapping[str, int], dtype: DType
    ) -> None:
        """Launches the statement with none of it left to NumPy, so that it can be written as C."""

        def precompute(part: Lazy) -> Lazy:
            return Leaf(compute_whole(part, part.labels, None, None), part.fill)

        value = cast(self._build(operands, extents, precompute), dtype)
        name, indices, _ = self.statement
        if value.fill:
            if not self.formats[name].is_dense:
                raise FormatError(f"{name} would have the fill {value.fill}: make it dense")
            value = Everywhere(value)
        compute_whole(value, indices, self.schedule, self.formats[name])

    def _build(
        self,
        operands: Mapping[str, Lazy],
        extents: Mapping[str, int],
        precompute: Callable[[Lazy], Lazy],
    ) -> Lazy:
        for name, operand in operands.items():
            if isinstance(operand, Leaf):
                operand.name = name
        shapes = {name: operand.shape for name, operand in operands.items()}
        extents = meaning.extents_of(self.statement, shapes, extents)
        # The whole right side needs no temporary: it gets a workspace wherever one is needed.
        parts = dict.fromkeys(self.precomputed - {self.statement.value}, precompute)
        return meaning.build(self.statement, operands, extents, parts)

    def _operand(self, name: str, value: Any) -> Lazy:
        format = self.formats.get(name)
        return lazy_of(value if format is None else functions.asarray(value, format=format))

    def _precomputed(self, command: commands.Command) -> syntax.Term:
        term = syntax.expression(command.args[0])
        if term not in syntax.terms(value := self.statement.value):
            self.statement = self.statement._replace(value=syntax.grouped(value, term))
        if term not in syntax.terms(self.statement.value):
            raise ScheduleError(f"{command}: {command.args[0]} is not part of the expression")
        if command.args[1] not in syntax.indices_of(term):
            raise ScheduleError(f"{command}: {command.args[0]} has no index {command.args[1]}")
        return term


def kernel(
    expression: str,
    *,
    formats: Mapping[str, FormatLike] | None = None,
    schedule: Sequence[str] | str | None = None,
) -> IndexKernel:
    """Compiles index notation, such as `"A(i,j) = B(i,k) * C(k,j)"`.

    `formats` maps names to formats; other operands are used as they come. `schedule` lists
    commands such as `"split(i,i0,i1,32)"`.
    """
    if not isinstance(expression, str):
        raise UnsupportedTypeError(f"index notation is a str, not {expression!r}")
    if not isinstance(formats, Mapping | None):
        raise UnsupportedTypeError(f"formats maps the names of tensors to formats, not {formats!r}")
    return IndexKernel(expression, formats or {}, schedule or ())
