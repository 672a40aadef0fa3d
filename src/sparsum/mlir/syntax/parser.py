"""xDSL's parser, with what it lacks of MLIR's attributes and types, and a place for each error."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.ir.affine import AffineMap
from xdsl.parser import Parser, ParserState
from xdsl.traits import SingleBlockImplicitTerminator, ensure_terminator
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from sparsum.errors import MlirError
from sparsum.mlir import plugins
from sparsum.mlir.syntax import dialects, literals
from sparsum.mlir.syntax.affine import ExpressionParser
from sparsum.mlir.syntax.custom import verify_functions
from sparsum.mlir.syntax.diagnostics import Text, error_in, place, reason, require
from sparsum.mlir.syntax.elements import Spelled, UserType
from sparsum.mlir.syntax.encoding import LevelType, Symbols, encoding_of


def read_module(text: str, name: str, allow_unregistered: bool) -> builtin.ModuleOp:
    source = Text(text, name)
    try:
        return _Parser(_Context(allow_unregistered), source).whole()
    except ParseError as error:
        raise error_in(Span(error.span.start, error.span.end, source), reason(error)) from None


class _Context(Context):
    """Loads a dialect when the text first mentions it."""

    def _get_known_op(self, name: str) -> type[Operation] | None:
        return dialects.find_operation(name) or self._loaded_ops.get(name)

    def get_optional_attr(self, name: str) -> type[Attribute] | None:
        return dialects.find_attribute(name, False) or super().get_optional_attr(name)

    def get_optional_type(self, name: str) -> Any:
        return dialects.find_attribute(name, True) or super().get_optional_type(name)


class _Lexer(MLIRLexer):
    # Without backtracking, which takes exponential time on a string that never ends.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')

    def _form_token(self, kind: MLIRTokenKind, start_pos: int) -> MLIRToken:
        token = super()._form_token(kind, start_pos)
        if kind == MLIRTokenKind.CARET_IDENT and token.text[1].isdigit():
            token.span = _NumberedBlock(start_pos, self.pos, self.input)
        return token


class _NumberedBlock(Span[str]):
    """`^0`, as a name that xDSL takes."""

    @property
    def text(self) -> str:
        return f"^_{self.content[1:]}"


class _Parser(Parser):
    def __init__(self, context: Context, source: Text) -> None:
        super().__init__(context, "")
        self._parser_state = ParserState(_Lexer(source))
        self.attribute_aliases = source.aliases
        # These are checked at the end, since their functions come further down.
        self.custom_levels: list[tuple[LevelType, int]] = []
        self.symbols = Symbols()
        self.first_uses: dict[str, Span[str]] = {}

    def whole(self) -> builtin.ModuleOp:
        ops = []
        while (token := self._current_token).kind != MLIRTokenKind.EOF:
            with self._blaming(token.span):
                if token.kind in (MLIRTokenKind.HASH_IDENT, MLIRTokenKind.EXCLAMATION_IDENT):
                    self._parse_alias_def()  # type: ignore[no-untyped-call]
                else:
                    ops.append(self.expect(self.parse_optional_operation, "expected an operation"))
        for name in self.forward_ssa_references:
            self.raise_error(f"%{name} is not defined here", self.first_uses[name])
        is_whole = len(ops) == 1 and isinstance(ops[0], builtin.ModuleOp)
        module: Any = ops[0] if is_whole else builtin.ModuleOp(ops)
        self._resolve_levels(module)
        return module  # type: ignore[no-any-return]

    def _resolve_levels(self, module: builtin.ModuleOp) -> None:
        functions = (op for op in module.ops if isinstance(op, FuncOp))
        self.symbols.functions.update((op.sym_name.data, op) for op in functions)
        for level, at in self.custom_levels:
            with self._blaming(Span(at, at, self.lexer.input)):
                verify_functions(level)

    @contextmanager
    def _blaming(self, span: Span[str], subject: str = "") -> Iterator[None]:
        """Gives a place to what is raised without one. xDSL asserts much about its input."""
        try:
            yield
        except (ParseError, MlirError, MemoryError):
            raise
        except Exception as error:
            raise ParseError(span, subject + reason(error)) from None

    # Operations

    def parse_operation(self) -> Operation:
        first = self._current_token.span
        names = self._parse_op_result_list()
        token = self._current_token
        is_generic = token.kind != MLIRTokenKind.BARE_IDENT
        if (name := self.parse_optional_identifier_or_str_literal()) is None:
            self.raise_error("expected the name of an operation")
        kind = self._operation_named(name, is_generic, token.span)
        self._parser_state.dialect_stack.append(kind.dialect_name())
        with self._blaming(token.span, f"{name if is_generic else kind.name}: "):
            op = self._parse_generic_operation(kind) if is_generic else kind.parse(self)
            self.parse_optional_location()
            for trait in () if is_generic else op.get_traits_of_type(SingleBlockImplicitTerminator):
                if op.name != "scf.if":  # It may have no else at all.
                    ensure_terminator(op, trait)
        self._parser_state.dialect_stack.pop()
        place(op, token.span)
        self._bind(op, names, first)
        return op

    def _operation_named(self, name: str, is_generic: bool, span: Span[str]) -> type[Operation]:
        kind = self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        if kind is None or (issubclass(kind, builtin.UnregisteredOp) and not is_generic):
            hint = "; --allow-unregistered-dialect lets it pass" * is_generic
            self.raise_error(f"the operation '{name}' is unknown or not supported{hint}", span)
        return kind

    def _bind(self, op: Operation, names: Sequence[tuple[Span[str], int]], at: Span[str]) -> None:
        if (named := sum(count for _, count in names)) != len(op.results) and names:
            self.raise_error(f"{op.name} has {len(op.results)} results, not {named}", at)
        start = 0
        for span, count in names:
            self._register_ssa_definition(span.text[1:], op.results[start : start + count], span)
            start += count

    def resolve_operand(self, operand: Any, type: Any) -> Any:
        values = self.ssa_values.get(operand.operand_name, ())[operand.index :]
        if values and values[0].type != type:
            self.raise_error(
                f"{operand.span.text} is of type {values[0].type}, not {type}", operand.span
            )
        if operand.operand_name not in self.forward_ssa_references:
            self.first_uses[operand.operand_name] = operand.span
        return super().resolve_operand(operand, type)

    def parse_optional_argument(self, expect_type: bool = True) -> Any:
        argument = super().parse_optional_argument(expect_type)
        if argument is not None:
            self.parse_optional_location()
        return argument

    def parse_optional_location(self) -> Any:
        """Skips it: messages point at this text, not at where it came from."""
        if not self.parse_optional_keyword("loc"):
            return None
        self.parse_punctuation("(")
        depth = 1
        while depth:
            if self._current_token.kind == MLIRTokenKind.EOF:
                self.raise_error("the text ends inside a location")
            depth += {"(": 1, ")": -1}.get(self._consume_token().text, 0)
        return builtin.UnknownLoc()

    # Attributes and types

    def parse_optional_attribute(self) -> Attribute | None:
        with self._blaming(self._current_token.span):
            if self.parse_optional_keyword("dense"):
                return literals.read_dense(self)
            if self.parse_optional_keyword("sparse"):
                return literals.read_sparse(self)
            if self.parse_optional_characters("#complex.number"):
                return literals.read_complex(self)
            return super().parse_optional_attribute()

    def parse_optional_type(self) -> TypeAttribute | None:
        token = self._current_token
        with self._blaming(token.span):
            if token.kind == MLIRTokenKind.EXCLAMATION_IDENT and (user := self._user_type()):
                return user
            type = super().parse_optional_type()
            if isinstance(type, builtin.ShapedType):
                require(max(type.get_shape(), default=0) < 2**63, "a size must fit in 63 bits")
            if isinstance(type, builtin.VectorType):
                require(0 not in type.get_shape(), "a vector cannot be empty")
            if isinstance(type, builtin.IntegerType):
                require(type.bitwidth < 2**24, "an integer type has fewer than 2^24 bits")
            if isinstance(type, builtin.TensorType) and (encoding := encoding_of(type)):
                encoding.verify_tensor(type)
            return type

    def _user_type(self) -> UserType | None:
        text = self._current_token.text
        if element := plugins.registered(text[1:]):
            self._consume_token()
            return UserType(Spelled(text, element))
        if not (make := plugins.element_class(text[1:])):
            return None
        self._consume_token()
        numbers = self.parse_optional_comma_separated_list(self.Delimiter.ANGLE, self.parse_number)
        try:
            element = make(*numbers or ())
        except TypeError:
            raise ValueError(f"{text} does not take the numbers {numbers or []}") from None
        return UserType(Spelled(text + f"<{str(numbers)[1:-1]}>" * bool(numbers), element))

    def parse_affine_map(self) -> AffineMap:
        return ExpressionParser(self._parser_state).parse_affine_map()
