"""Affine expressions, kept as they are written.

xDSL's operators expand products and refuse symbols as factors, so that what it prints is not
always the map that MLIR read.
"""

from collections.abc import Callable, Sequence

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineConstantExpr,
    AffineExpr,
    AffineMap,
)
from xdsl.ir.affine import AffineBinaryOpKind as Kind
from xdsl.parser.affine_parser import AffineParser
from xdsl.utils.mlir_lexer import MLIRToken

_KINDS = {kind.get_token(): kind for kind in Kind}
_MOST_TERMS = 256  # Expressions are walked by recursion.


class ExpressionParser(AffineParser):
    def expression(self, dimensions: Sequence[str], symbols: Sequence[str]) -> AffineExpr:
        return self._parse_affine_expr(self._get_parse_optional_bare_id([*dimensions], [*symbols]))

    def _get_parse_optional_bare_id(
        self, dims: list[str], syms: list[str]
    ) -> Callable[[], AffineExpr | None]:
        def variable() -> AffineExpr | None:
            at, name = self.pos, self.parse_optional_identifier()
            if name is None:
                return None
            if name in dims:
                return AffineExpr.dimension(dims.index(name))
            if name not in syms:
                self.raise_error(f"'{name}' is not declared for this expression", at)
            return AffineExpr.symbol(syms.index(name))

        return variable

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        kind = _KINDS.get(binop.text, Kind.Add)
        if binop.text == "-":
            rhs = -rhs if _number(rhs) is not None else _product(rhs, -1)
        if sum(1 for side in (lhs, rhs) for _ in side.dfs()) > _MOST_TERMS:
            self.raise_error(f"an affine expression has at most {_MOST_TERMS} terms", binop.span)
        if kind not in (Kind.Add, Kind.Mul):
            if rhs.used_dims() or _number(rhs) == 0:
                self.raise_error("a divisor cannot be zero or depend on a dimension", binop.span)
        elif kind == Kind.Mul and lhs.used_dims() and rhs.used_dims():
            self.raise_error("a product of two dimensions is not affine", binop.span)
        elif _number(lhs) is not None:
            lhs, rhs = rhs, lhs
        if _number(lhs) is not None and _number(rhs) is not None:
            return AffineExpr.binary(kind, lhs, rhs)
        if (kind, _number(rhs)) in ((Kind.Add, 0), (Kind.Mul, 1), (Kind.FloorDiv, 1)):
            return lhs
        return AffineBinaryOpExpr(kind, lhs, rhs)


def _number(expression: AffineExpr) -> int | None:
    return expression.value if isinstance(expression, AffineConstantExpr) else None


def _product(expression: AffineExpr, factor: int) -> AffineExpr:
    return AffineBinaryOpExpr(Kind.Mul, expression, AffineConstantExpr(factor))


def expression_text(expression: AffineExpr) -> str:
    match expression:
        case AffineBinaryOpExpr(Kind.Add, lhs, AffineConstantExpr(value)) if value < 0:
            return f"{expression_text(lhs)} - {-value}"
        case AffineBinaryOpExpr(
            Kind.Add, lhs, AffineBinaryOpExpr(Kind.Mul, rhs, AffineConstantExpr(-1))
        ):
            return f"{expression_text(lhs)} - {_term(rhs)}"
        case AffineBinaryOpExpr(Kind.Add, lhs, rhs):
            return f"{expression_text(lhs)} + {_term(rhs)}"
        case AffineBinaryOpExpr(kind, lhs, rhs):
            return f"{_factor(lhs)} {kind.get_token()} {_factor(rhs)}"
    return str(expression)


def _term(expression: AffineExpr) -> str:
    is_sum = isinstance(expression, AffineBinaryOpExpr) and expression.kind == Kind.Add
    return _factor(expression) if is_sum else expression_text(expression)


def _factor(expression: AffineExpr) -> str:
    text = expression_text(expression)
    return f"({text})" if isinstance(expression, AffineBinaryOpExpr) else text


def _variables(prefix: str, count: int) -> str:
    return ", ".join(f"{prefix}{number}" for number in range(count))


def symbols_text(map: AffineMap) -> str:
    return f"[{_variables('s', map.num_symbols)}]" if map.num_symbols else ""


def map_text(map: AffineMap) -> str:
    results = ", ".join(expression_text(result) for result in map.results)
    return f"({_variables('d', map.num_dims)}){symbols_text(map)} -> ({results})"


def is_permutation(map: AffineMap) -> bool:
    dimensions = AffineMap.identity(map.num_dims).results
    return len(map.results) == map.num_dims and set(map.results) == set(dimensions)
