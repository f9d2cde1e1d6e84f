"""The text form: a graph as lines that read like Python. `parse` never executes them.

x: f32[batch, 784]
hidden = Relu(MatMul(x, weights))
return hidden
"""

from __future__ import annotations

import ast
import keyword
import operator
import re
import textwrap
from collections.abc import Callable
from typing import Any

from workbench.common.errors import FormatError, InputError, WorkbenchError, suggest
from workbench.ir import dims
from workbench.ir.dtypes import DType
from workbench.ir.graph import Graph, require_graph
from workbench.ir.limits import check_node_count
from workbench.ir.node import Node, Ref
from workbench.ir.op import Op
from workbench.ir.terminals import Constant, Parameter, Result
from workbench.ir.types import TensorType
from workbench.ir.value import Call, Value, constant

_LARGEST_LITERAL = 16  # elements; a larger constant is written as its type alone
# Python has no empty subscript, so `f32[]` is read as `f32[()]`. Strings stay as they are.
_STRING_OR_SCALAR = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|(?<=\w)(\[ *\])""")
_FLOATS = {"inf": float("inf"), "nan": float("nan")}


def to_text(graph: Graph, names: bool = True, types: bool = True) -> str:
    """With `names` off, values are numbered, so graphs of the same structure read the same."""
    identifiers = _identifiers(require_graph(graph), names)
    lines = []
    for node in graph.order:
        if isinstance(node.op, Parameter):
            lines.append(f"{identifiers[Ref(node.id)]}: {node.type}")
        elif not isinstance(node.op, Result):
            targets = ", ".join(identifiers[ref] for ref in node.outputs)
            typed = types and not isinstance(node.op, Constant)
            comment = f"  # {', '.join(map(repr, node.types))}" if typed else ""
            lines.append(f"{targets} = {_expression(node, identifiers)}{comment}")
            for role, body in node.op.bodies.items():
                lines.append(textwrap.indent(f"{role}:\n{to_text(body, names, types)}", "#   "))
    returned = ", ".join(identifiers[node.inputs[0]] for node in graph.results)
    return "\n".join([*lines, f"return {returned}"])


def _identifiers(graph: Graph, names: bool) -> dict[Ref, str]:
    taken = {*DType.__members__, *Op.registry, *_FLOATS, *keyword.kwlist}
    identifiers = {}
    for position, node in enumerate(n for n in graph.order if not isinstance(n.op, Result)):
        stem = re.sub(r"\W+", "_", node.name, flags=re.ASCII).strip("_") if names else ""
        stem = stem if stem.isidentifier() else f"v{stem or position}"
        for ref in node.outputs:
            name = stem if len(node.types) == 1 else f"{stem}_{ref.output}"
            while name in taken:
                name += f"_{position}"
            taken.add(name)
            identifiers[ref] = name
    return identifiers


def _expression(node: Node, identifiers: dict[Ref, str]) -> str:
    if isinstance(node.op, Constant):
        size = node.type.size
        if (
            not isinstance(size, int)
            or size > _LARGEST_LITERAL
            or (size == 0 and node.type.rank > 1)
        ):
            return f"Constant({node.type.plain()})"
        dtype = node.type.dtype
        return f"{dtype}({node.op.tensor.array.astype(dtype.widened.numpy).tolist()})"
    arguments = [identifiers[ref] for ref in node.inputs]
    for name, value in node.op.constructor_arguments.items():
        arguments.append(f"{name}={'...' if isinstance(value, Graph) else _attribute(value)}")
    if node.after:
        arguments.append(f"after=[{', '.join(identifiers[Ref(id)] for id in node.after)}]")
    return f"{type(node.op).__name__}({', '.join(arguments)})"


def _attribute(value: Any) -> str:
    return f"[{', '.join(map(_attribute, value))}]" if type(value) is tuple else repr(value)


def parse(text: str, **arrays: Any) -> Graph:
    """Read the text form. `arrays` supplies constants by name.

    With no `return` line, the last value assigned is the output. Bodies have no text to read.
    """
    if not isinstance(text, str):
        raise InputError(f"`parse` takes a graph's text; got {type(text).__name__}.")
    check_node_count(text.count("\n"))
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n")
    lines = _STRING_OR_SCALAR.sub(lambda found: "[()]" if found[1] else found[0], lines)
    reader = _Reader(arrays)
    line = 1
    try:
        for statement in ast.parse(textwrap.dedent(lines)).body:
            line = statement.lineno
            reader.read(statement)
        if reader.outputs is None:
            raise FormatError("it computes nothing, and has no `return`")
        return Graph(reader.parameters, reader.outputs)
    except SyntaxError as error:
        raise FormatError(f"Line {error.lineno} of the graph's text: {error.msg}.") from None
    except (RecursionError, MemoryError):
        raise FormatError("The graph's text is nested too deeply.") from None
    except (
        WorkbenchError,
        TypeError,
        ValueError,
        ArithmeticError,
        LookupError,
        AttributeError,
    ) as error:
        raise FormatError(f"Line {line} of the graph's text: {error}") from None


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class _Reader:
    def __init__(self, arrays: dict[str, Any]) -> None:
        self.values = {name: constant(data, name=name) for name, data in arrays.items()}
        self.parameters: list[Value] = []
        self.outputs: list[Value] | None = None

    def read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, None):
                self.values[name] = Parameter(self.type(annotation))(name=name)
                self.parameters.append(self.values[name])
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("Constant"), [declared])):
                given, wanted = self.values.get(name), self.type(declared)
                if given is None or given.type.plain() != wanted:
                    raise FormatError(f"the text leaves out the data of {name!r}; pass a {wanted}")
            case ast.Assign([target], ast.Call() as expression):
                targets = target.elts if isinstance(target, ast.Tuple) else [target]
                names = [ast.unparse(item) for item in targets]
                self.outputs = list(self.call(expression, names[0]).outputs)
                if len(names) != len(self.outputs):
                    raise FormatError(f"{len(self.outputs)} values are given {len(names)} names")
                self.values.update(zip(names, self.outputs, strict=True))
            case ast.Return(returned):
                items = returned.elts if isinstance(returned, ast.Tuple) else [returned]
                self.outputs = [self.operand(item) for item in items if item]
            case _:
                raise FormatError("expected `name: type`, `name = Op(...)` or `return`")

    def call(self, expression: ast.Call, name: str = "") -> Call:
        function = ast.unparse(expression.func)
        if function in DType.__members__:
            (data,) = expression.args
            return constant(self.literal(data), function, name).call
        waits = next((item.value for item in expression.keywords if item.arg == "after"), None)
        after = [self.operand(item) for item in waits.elts] if isinstance(waits, ast.List) else []
        op = self.op(function, expression.keywords)
        return op.apply(*map(self.operand, expression.args), name=name, after=after)

    def op(self, name: str, options: list[ast.keyword]) -> Op:
        if name not in Op.registry or name in ("Parameter", "Result"):
            raise FormatError(f"there is no op {name!r}. {suggest(name, Op.registry)}")
        stated = [option for option in options if option.arg != "after"]
        return Op.registry[name](**{item.arg or "": self.literal(item.value) for item in stated})

    def operand(self, expression: ast.expr) -> Any:
        if isinstance(expression, ast.Call):
            return self.call(expression).output
        if isinstance(expression, ast.Name) and expression.id not in _FLOATS:
            if expression.id not in self.values:
                raise FormatError(f"nothing produces {expression.id!r}")
            return self.values[expression.id]
        return self.literal(expression)

    def type(self, expression: ast.expr) -> TensorType:
        match expression:
            case ast.Subscript(ast.Name(dtype), ast.Constant(value)) if value is ...:
                return TensorType.of(dtype, None)
            case ast.Subscript(ast.Name(dtype), ast.Tuple(extents)):
                return TensorType.of(dtype, map(self.dim, extents))
            case ast.Subscript(ast.Name(dtype), extent):
                return TensorType.of(dtype, [self.dim(extent)])
        raise FormatError("expected a type, such as f32[n, 3]")

    def dim(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Name(name) | ast.Constant(str(name)):
                return dims.symbol(name)
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -self.dim(operand)
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                return _ARITHMETIC[type(operation)](self.dim(left), self.dim(right))
            case ast.Call(ast.Name(function), arguments) if function in dims.FUNCTIONS:
                return dims.FUNCTIONS[function](*map(self.dim, arguments))
        raise FormatError(f"{ast.unparse(expression):.40} is not a dimension")

    def literal(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Constant(value) if value is not ...:
                return value
            case ast.List(items) | ast.Tuple(items):
                return tuple(map(self.literal, items))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.literal(operand)
            case ast.Name(name) if name in _FLOATS:
                return _FLOATS[name]
            case ast.Name(name) if name in DType.__members__:
                return DType[name]
            case ast.Subscript():
                return self.type(expression)
            case ast.Call(ast.Name(name), [], options) if name in Op.registry:
                return self.op(name, options)
        return self.dim(expression)
