"""The kernels as MLIR text, which Sparsum and MLIR's sparsifier both compile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.sparse import coo_array

_LEVELS = {
    "CSR": "(i, j) -> (i : dense, j : compressed)",
    "CSC": "(i, j) -> (j : dense, i : compressed)",
    "CSF": "(i, j, k) -> (i : compressed, j : compressed, k : compressed)",
    "COO": "(i, j) -> (i : compressed(nonunique, nonordered), j : singleton(nonordered))",
}
_ENCODINGS = "".join(
    f"#{name} = #sparse_tensor.encoding<{{map = {levels}, posWidth = 32, crdWidth = 32}}>\n"
    for name, levels in _LEVELS.items()
)


@dataclass(frozen=True)
class Program:
    """`op` of the operands, summed as in `einsum`. `encodings` has one for each tensor, or `-`."""

    subscripts: str
    encodings: str
    element: str = "f64"
    op: str = "mulf"

    @property
    def terms(self) -> list[str]:
        return self.subscripts.replace("->", ",").split(",")

    def operands(self, given: Sequence[Any]) -> list[Any]:
        """One for each argument, from what the benchmark gives a library."""
        if self.encodings.startswith("COO"):
            coords, values, shape = given
            return [coo_array((values, tuple(coords)), shape)]
        return [*given] * ((len(self.terms) - 1) // len(given))

    def shapes(self, operands: Sequence[Any]) -> list[tuple[int, ...]]:
        """Those of the operands and of the result."""
        sizes = {
            index: size
            for term, operand in zip(self.terms, operands, strict=False)
            for index, size in zip(term, operand.shape, strict=True)
        }
        return [tuple(sizes[index] for index in term) for term in self.terms]

    def text(self, operands: Sequence[Any]) -> str:
        """One function, `kernel`. Shapes are static, as MLIR needs to take buffers from outside."""
        *types, result = (
            f"tensor<{''.join(f'{size}x' for size in shape)}{self.element}"
            + (">" if encoding == "-" else f", #{encoding}>")
            for shape, encoding in zip(self.shapes(operands), self.encodings.split(), strict=True)
        )
        params = ", ".join(f"%in{number}: {type}" for number, type in enumerate(types))
        if self.subscripts == "ij->ij":
            body = [f"%result = sparse_tensor.convert %in0 : {types[0]} to {result}"]
        else:
            body = self._generic(types, result)
        head = f"func.func @kernel({params}) -> {result} attributes {{llvm.emit_c_interface}} {{"
        return _ENCODINGS + "\n  ".join([head, *body, f"return %result : {result}"]) + "\n}\n"

    def _generic(self, types: Sequence[str], result: str) -> list[str]:
        loops, element, out = dict.fromkeys("".join(self.terms[:-1])), self.element, "%empty"
        body = [f"%empty = tensor.empty() : {result}"]
        if "#" not in result:
            fill = f"linalg.fill ins(%zero : {element}) outs(%empty : {result}) -> {result}"
            body += [f"%zero = arith.constant 0.0 : {element}", f"{(out := '%zeros')} = {fill}"]
        maps = (f"affine_map<({', '.join(loops)}) -> ({', '.join(term)})>" for term in self.terms)
        kinds = ['"parallel"' if index in self.terms[-1] else '"reduction"' for index in loops]
        numbers = range(len(types))
        body += [
            f"%result = linalg.generic {{indexing_maps = [{', '.join(maps)}],",
            f"    iterator_types = [{', '.join(kinds)}]}}",
            f"    ins({', '.join(f'%in{n}' for n in numbers)} : {', '.join(types)})",
            f"    outs({out} : {result}) {{",
            f"^bb0({', '.join(f'%a{n}: {element}' for n in numbers)}, %old: {element}):",
        ]
        steps = [(self.op, f"%a{number}") for number in numbers[1:]]
        value = "%a0"
        for number, (op, other) in enumerate(steps + [("addf", "%old")] * ('"reduction"' in kinds)):
            body.append(f"  %t{number} = arith.{op} {value}, {other} : {element}")
            value = f"%t{number}"
        return [*body, f"  linalg.yield {value} : {element}", f"}} -> {result}"]


PROGRAMS = {
    "spmv": Program("ij,j->i", "CSR - -"),
    "spmv_t": Program("ij,i->j", "CSR - -"),
    "spmm": Program("ij,jk->ik", "CSR - -", "f32"),
    "sddmm": Program("ij,ik,jk->ij", "CSR - - CSR", "f32"),
    "spgemm": Program("ij,jk->ik", "CSR CSR CSR"),
    "triangles": Program("ij,jk,ik->", "CSR CSR CSR -"),
    "add": Program("ij,ij->ij", "CSR CSR CSR", op="addf"),
    "add3": Program("ij,ij,ij->ij", "CSR CSR CSR CSR", op="addf"),
    "multiply": Program("ij,ij->ij", "CSR CSR CSR"),
    "row_sum": Program("ij->i", "CSR -"),
    "column_sum": Program("ij->j", "CSR -"),
    "coo_to_csr": Program("ij->ij", "COO CSR"),
    "csr_to_csc": Program("ij->ij", "CSR CSC"),
    "mttkrp": Program("ijk,jr,kr->ir", "CSF - - -"),
}
