"""Prints a module as `mlir-opt` does, but with the names that the text gave its values."""

from collections.abc import Mapping
from io import StringIO

from xdsl.dialects.builtin import AffineMapAttr, ModuleOp, UnregisteredOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove

from sparsum.mlir.syntax.affine import map_text
from sparsum.mlir.syntax.elements import MOST_LITERALS
from sparsum.mlir.syntax.encoding_text import EncodingAttr


def show(module: ModuleOp, most_literals: int = MOST_LITERALS) -> str:
    """Constants with more than `most_literals` elements are in hex."""
    body = StringIO()
    printer = _Printer(body, most_literals)
    printer.print_op(module)
    aliases = (
        f"{name} = {_in_full(attr)}\n"
        for names in printer.aliases.values()
        for attr, name in names.items()
    )
    return f"{''.join(aliases)}{body.getvalue()}\n"


def _in_full(attr: Attribute) -> str:
    return f"affine_map<{map_text(attr.data)}>" if isinstance(attr, AffineMapAttr) else str(attr)


class _Printer(Printer):
    def __init__(self, stream: StringIO, most_literals: int) -> None:
        super().__init__(stream)
        self.most_literals = most_literals
        self.aliases: dict[str, dict[Attribute, str]] = {"#map": {}, "#sparse": {}}

    def print_attribute(self, attribute: Attribute) -> None:
        if not isinstance(attribute, AffineMapAttr | EncodingAttr):
            super().print_attribute(attribute)
            return
        prefix = "#map" if isinstance(attribute, AffineMapAttr) else "#sparse"
        names = self.aliases[prefix]
        self.print_string(names.setdefault(attribute, f"{prefix}{len(names) or ''}"))

    def print_attr_dict(self, attr_dict: Mapping[str, Attribute]) -> None:
        super().print_attr_dict(dict(sorted(attr_dict.items())))

    def print_ssa_value(self, value: SSAValue) -> str:
        if value not in self._ssa_values and (hint := value.name_hint):
            # xDSL may number one name into another.
            name, taken = hint, self.ssa_names
            while name in taken:
                taken[hint] += 1
                name = f"{hint}_{taken[hint]}"
            self._ssa_values[value], taken[name] = name, 0
        return super().print_ssa_value(value)

    def _populate_block_name(self, block: Block, block_index: int | None = None) -> None:
        self._blocks[block] = f"bb{block_index}"

    def print_block(
        self, block: Block, print_block_args: bool = True, print_block_terminator: bool = True
    ) -> None:
        last = block.last_op  # MLIR cannot read this one without operands, but supplies it.
        is_implied = last is not None and last.name == "sparse_tensor.yield" and not last.operands
        super().print_block(block, print_block_args, print_block_terminator and not is_implied)

    def print_op(self, op: Operation) -> None:
        if isinstance(op, UnregisteredOp) or type(op).print is Operation.print:
            super().print_op(op)
            return
        self._print_results(op)
        parent = op.parent_op()
        in_function = parent is not None and parent.name == "func.func"
        self.print_string(op.name.removeprefix("func." if in_function else "builtin."))
        if is_isolated := op.has_trait(IsolatedFromAbove):
            self.enter_scope()
        op.print(self)
        if is_isolated:
            self.exit_scope()

    def _print_results(self, op: Operation) -> None:
        """Several results that go by one name print as `%name:2`."""
        hints = {result.name_hint for result in op.results}
        is_named = any(result in self._ssa_values for result in op.results)
        if len(op.results) < 2 or len(hints) > 1 or is_named:
            super()._print_results(op)
            return
        name = self.print_ssa_value(op.results[0])
        self.print_string(f":{len(op.results)} = ")
        numbered: dict[SSAValue, str] = {r: f"{name}#{n}" for n, r in enumerate(op.results)}
        self._ssa_values.update(numbered)
