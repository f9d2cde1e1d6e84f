"""The Python code that builds a graph."""

from __future__ import annotations

import json
import keyword
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import (
    Constant,
    DType,
    Graph,
    Layout,
    MultiOutputOp,
    Node,
    Op,
    Parameter,
    Ref,
    Result,
    SymbolicDim,
    Tensor,
    TensorType,
    Terminal,
    dims,
)
from workbench.ops.foreign import Foreign
from workbench.ui.builder.fields import Fill, values_text

_OPERATORS = {"Add": "+", "Subtract": "-", "Multiply": "*", "MatMul": "@"}
_RESERVED = {"np", "wb", "ops", "ir", "graph", "weights", "float", *keyword.kwlist}
_LONGEST_VARIABLE = 48


class Code:
    """`text` leaves the graph in `graph`. It reads large constants from the dict `weights`."""

    def __init__(self, graph: Graph, fills: Mapping[Tensor, Fill]) -> None:
        self.weights: dict[str, np.ndarray] = {}
        self._fills = fills
        self._taken = set(_RESERVED)
        self._modules: set[str] = set()
        self._functions: list[str] = []
        lines, expression = self._graph(graph)
        self._body = "\n\n\n".join([*self._functions, "\n".join([*lines, f"graph = {expression}"])])

    def text(self, weights_file: str | None = None) -> str:
        """With `weights_file`, the code loads its weights from that .npz file beside it."""
        preamble, modules = "", set(self._modules)
        if self.weights and weights_file:
            preamble = f"weights = np.load(Path(__file__).with_name({_string(weights_file)}))\n"
            modules |= {"np", "Path"}
        elif self.weights:
            preamble = "# Needs: weights = builder.weights\n"
        ours = ", ".join(sorted(modules & {"ir", "ops"}))
        blocks = [
            "from pathlib import Path" * ("Path" in modules),
            "import numpy as np" * ("np" in modules),
            "import workbench as wb" + f"\nfrom workbench import {ours}" * bool(ours),
            preamble + self._body,
        ]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _graph(self, graph: Graph) -> tuple[list[str], str]:
        """The statements, and the expression that makes the graph of their values."""
        variables: dict[Ref, str] = {}
        lines = []
        for node in graph.order:
            if not isinstance(node.op, Result):
                variables |= {ref: self._variable(node) for ref in node.outputs}
                targets = ", ".join(variables[ref] for ref in node.outputs)
                is_tuple = isinstance(node.op, MultiOutputOp) or len(node.types) > 1
                targets = f"[{targets}]" if is_tuple else targets
                lines.append(f"{targets} = {self._node(node, variables)}")
        return lines, f"wb.Graph({', '.join(self._graph_arguments(graph, variables))})"

    def _graph_arguments(self, graph: Graph, variables: Mapping[Ref, str]) -> Iterator[str]:
        yield f"[{', '.join(variables[Ref(node.id)] for node in graph.parameters)}]"
        outputs = [variables[node.inputs[0]] for node in graph.results]
        names = [_string(name) for name in graph.output_names]
        is_dict = len(set(names)) == len(names)
        pairs = ", ".join(f"{name}: {output}" for name, output in zip(names, outputs, strict=True))
        yield f"{{{pairs}}}" if is_dict else f"[{', '.join(outputs)}]"
        if graph.name != "graph":
            yield _string(graph.name)
        if not is_dict:
            yield f"output_names=[{', '.join(names)}]"
        work = (node for node in graph.order if not isinstance(node.op, Terminal))
        if kept := [variables[Ref(n.id)] for n in work if n.op.keep_alive and not graph.is_used(n)]:
            yield f"keep=[{', '.join(kept)}]"

    def _node(self, node: Node, variables: Mapping[Ref, str]) -> str:
        op, name = node.op, _string(node.name)
        is_named = node.name != f"{op.label}_{node.id}"
        if isinstance(op, Parameter):
            return f"wb.parameter({name}, {self._type_arguments(op.type)})"
        if isinstance(op, Constant) and not node.after:
            return f"wb.constant({self._data(op.tensor, node.name)}{f', {name}' * is_named})"
        operands = [variables[ref] for ref in node.inputs]
        options = [f"name={name}"] * is_named + [f"scope={_string(node.scope)}"] * bool(node.scope)
        if node.after:
            options.append(f"after=[{', '.join(variables[Ref(id)] for id in node.after)}]")
        if type(op).__name__ in _OPERATORS and not options and not op.stated_attributes:
            return f" {_OPERATORS[type(op).__name__]} ".join(operands)
        call = f"({', '.join([*operands, *options])})"
        is_odd = len(node.types) > 1 and not isinstance(op, MultiOutputOp)
        return self._value(op) + (f".apply{call}.outputs" if is_odd else call)

    def _variable(self, node: Node) -> str:
        name = re.sub(r"^([A-Z][A-Za-z]+)_\d+(?=$|\.)", r"\1", node.name)  # a generated name's id
        name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name.replace("MatMul", "matmul"))
        stem = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).lower().strip("_")
        if len(stem) > _LONGEST_VARIABLE:  # the end of a path says most; it starts at a whole word
            stem = re.sub(r"^[^_]*_[\d_]*", "", stem[-_LONGEST_VARIABLE:])
        return self._unique(stem if stem.isidentifier() else f"value_{stem}".rstrip("_"))

    def _unique(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._taken:
            # Counting on from the total keeps thousands of equal names linear.
            number = number + 1 if number < 20 else max(number + 1, len(self._taken))
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name

    def _data(self, tensor: Tensor, name: str) -> str:
        """The `data` and `dtype` arguments of `wb.constant`."""
        dtype, shape = tensor.type.dtype, tensor.type.static_shape
        if fill := self._fills.get(tensor):
            data = self._using("np", fill.code)
        elif not math.prod(shape):
            data = self._using("np", f"np.zeros({shape})")
        elif literal := values_text(tensor):
            data = re.sub(r"inf|nan", r'float("\g<0>")', literal)
        else:
            key = name if name not in self.weights else f"{name}#{len(self.weights)}"
            self.weights[key] = tensor.array
            data = f"weights[{_string(key)}]"
        return f'{data}, "{dtype}"'

    def _type_arguments(self, type: TensorType) -> str:
        named = (dims.symbol_name(dim) or dim for dim in type.dims or ())
        extents = None if type.dims is None else tuple(named)
        return f'"{type.dtype}", {self._value(extents)}'

    def _value(self, value: Any) -> str:
        """An expression for an attribute."""
        match value:
            case str():
                return _string(value)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case tuple():
                return f"({', '.join(map(self._value, value))}{',' * (len(value) == 1)})"
            case Op():
                return self._op(value)
            case Graph():
                return self._function(value)
            case DType():
                return self._using("ir", f"ir.DType.{value.name}")
            case SymbolicDim():
                return self._using("ir", self._dim(value))
            case Tensor():
                return f"wb.constant({self._data(value, 'attribute')}).op.tensor"
            case Layout():
                return self._using(
                    "ir", f"ir.Layout{self._value((value.name, value.order, value.blocks))}"
                )
            case TensorType():
                parts = (value.dtype, value.dims, value.content, value.layout)
                return self._using("ir", f"ir.TensorType{self._value(parts)}")
        return repr(value)

    def _op(self, op: Op) -> str:
        name = type(op).__name__
        if getattr(ops, name, None) is type(op):
            kind = self._using("ops", f"ops.{name}")
        else:
            kind = self._using("ir", f"ir.Op.registry[{_string(name)}]")
        # A foreign op states the attributes of its file, which are not its constructor's.
        attributes = op.attributes if isinstance(op, Foreign) else op.stated_attributes
        stated = (
            f"{key}={_string(value.name) if isinstance(value, DType) else self._value(value)}"
            for key, value in attributes.items()
        )
        return f"{kind}({', '.join(stated)})"

    def _function(self, body: Graph) -> str:
        name = self._unique("body")
        lines, expression = self._graph(body)
        statements = textwrap.indent("\n".join([*lines, f"return {expression}"]), "    ")
        self._functions.append(f"def {name}():\n{statements}")
        return f"{name}()"

    def _dim(self, dim: SymbolicDim) -> str:
        def factor(atom: dims.Atom) -> str:
            if not atom.arguments:
                return f"ir.dims.symbol({_string(atom.name)})"
            arguments = ", ".join(map(self._value, atom.arguments))
            return f"ir.dims.{dims.FUNCTIONS[atom.name].__name__}({arguments})"

        products = (
            [str(coefficient)] * (coefficient != 1 or not atoms) + list(map(factor, atoms))
            for atoms, coefficient in dim.terms
        )
        return " + ".join(map(" * ".join, products))

    def _using(self, module: str, expression: str) -> str:
        self._modules.add(module)
        return expression


def _string(text: str) -> str:
    """A literal in double quotes where that is safe; `ascii` copes with any name at all."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
