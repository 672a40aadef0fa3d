"""Prints the loop IR as Python-like text."""

from collections import Counter
from collections.abc import Iterator

from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar.operators import Operator


class Names:
    """Gives each variable, memory and label a name of its own, as near its hint as possible."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}
        self._taken: Counter[str] = Counter()

    def __getitem__(self, thing: ex.Var | ex.Memory | st.Label) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(thing.name)
        return self._given[thing]

    def fresh(self, hint: str) -> str:
        self._taken[hint] += 1
        return hint if self._taken[hint] == 1 else f"{hint}.{self._taken[hint]}"


def show(kernel: st.Kernel) -> str:
    printer = _Printer()
    used = set(st.free_names(kernel.body))
    params = ", ".join(printer.declare(param) for param in kernel.params if param in used)
    lines = [f"kernel({params}):", *printer.body(kernel.body)]
    if kernel.results:
        lines.append("  return " + ", ".join(printer.names[r] for r in kernel.results))
    return "\n".join(lines)


class _Printer:
    def __init__(self) -> None:
        self.names = Names()

    def declare(self, name: ex.Var | ex.Memory) -> str:
        if isinstance(name, ex.Memory):
            return f"{self.names[name]}: {name.dtype}[]"
        return f"{self.names[name]}: {name.dtype}" + (f"x{name.lanes}" if name.lanes > 1 else "")

    def body(self, body: st.Body) -> Iterator[str]:
        for statement in body:
            yield "  " + self.statement(statement)
            for number, nested in enumerate(statement.bodies()):
                if number and nested:
                    yield "  else:"
                yield from ("  " + line for line in self.body(nested))

    def statement(self, statement: st.Stmt) -> str:
        name, text = self.names.__getitem__, self.expression
        match statement:
            case st.Let(var, value) if var.mutable:
                return f"var {self.declare(var)} = {text(value)}"
            case st.Let(var, value):
                return f"{name(var)} = {text(value)}"
            case st.Assign(var, value, mask, op):
                return self.assignment(name(var), value, mask, op)
            case st.Store(memory, index, value, mask, op):
                return self.assignment(f"{name(memory)}[{text(index)}]", value, mask, op)
            case st.For(var, start, stop, step, lanes):
                detail = f" step {step}" * (step > 1) + f" in {lanes} lanes" * (lanes > 1)
                return f"for {name(var)} in {text(start)} .. {text(stop)}{detail}:"
            case st.If(condition, unpredictable):
                return f"if {'unpredictably ' * unpredictable}{text(condition)}:"
            case st.Block(label, repeats):
                return f"{'repeat' if repeats else 'block'} {name(label)}:"
            case st.Leave(label):
                return f"leave {name(label)}"
            case st.Parallel(part, worker, parts, workers):
                return f"parallel {name(part)} < {text(parts)}, {name(worker)} < {text(workers)}:"
            case st.Allocate(memory, count, zeroed):
                return f"{self.declare(memory)} = allocate({text(count)}, zeroed={text(zeroed)})"
            case st.Local(memory, count):
                return f"{self.declare(memory)} = stack({count})"
            case st.Fail(error, message):
                return f"raise {error.__name__}({message!r})"
        results = "".join(f"{name(result)} = " for result in statement.defines())
        args = ", ".join(map(text, statement.expressions()))
        return f"{results}{type(statement).__name__.lower()}({args})"

    def assignment(self, target: str, value: ex.Expr, mask: ex.Expr, op: Operator | None) -> str:
        sign = "" if op is None else op.symbol or op.name
        return f"{target} {sign}= {self.expression(value)}{self.mask(mask)}"

    def mask(self, mask: ex.Expr) -> str:
        return "" if ex.is_true(mask) else f" where {self.expression(mask)}"

    def expression(self, node: ex.Expr, nested: bool = False) -> str:
        text = self.expression
        match node:
            case ex.Const():
                return repr(node.value)
            case ex.Var():
                return self.names[node]
            case ex.Load(args=(index, mask)):
                return f"{self.names[node.memory]}[{text(index)}{self.mask(mask)}]"
            case ex.Address(args=(index,)):
                return f"&{self.names[node.memory]}[{text(index)}]"
            case ex.Apply(op=Operator(symbol=str(symbol)), args=(only,)):
                return symbol + text(only, True)
            case ex.Apply(op=Operator(symbol=str(symbol)), args=(left, right)):
                infix = f"{text(left, True)} {symbol} {text(right, True)}"
                return f"({infix})" if nested else infix
            case ex.Apply():
                function = node.op.name
            case ex.Across():
                function = f"{node.op.name}_across"
            case ex.Cast():
                function = str(node.dtype)
            case ex.Splat() | ex.Ramp():
                function = f"{type(node).__name__.lower()}{node.lanes}"
            case _:
                function = type(node).__name__.lower()
        return f"{function}({', '.join(map(text, node.args))})"
