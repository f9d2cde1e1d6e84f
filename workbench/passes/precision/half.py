"""Converting a float model to f16. Its inputs and outputs keep their types."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.ir import Constant, DType, Graph, Module, Node, Value
from workbench.ops.elementwise import Elementwise
from workbench.ops.nn.normalization import Normalization
from workbench.ops.nn.pooling import Pool
from workbench.ops.reduction import Reduction
from workbench.ops.shapes import Movement
from workbench.passes.algebra import merge_converts
from workbench.passes.facts import is_pure
from workbench.passes.folding import folded
from workbench.passes.precision.lossy import LossyPass
from workbench.rewrite import RulePass

_HEAVY = (ops.Convolution, ops.ConvolutionTranspose, ops.MatMul, ops.Gemm, ops.Attention)
_CONVERTED = (*_HEAVY, Elementwise, Normalization, Pool, Reduction, Movement, ops.Split)
# What these give is of the size of the model's data, even where an operand is not.
_BOUNDING = (*_HEAVY, Normalization, ops.Softmax, ops.Sigmoid, ops.Tanh, ops.Sin, ops.Cos, ops.Log)


class ConvertToF16(LossyPass):
    """Makes f32 nodes and their weights f16, but for the nodes named in `keep`.

    Arithmetic on shapes stays too. So do the nodes that read a constant which f16 cannot hold, or
    a value made from one, down to the first that brings it back into range, such as a Softmax.
    """

    name = "convert_to_f16"
    description = "Computes in f16 and stores the weights in it."

    def run(self, module: Module) -> None:
        graph = module.snapshot()
        kept = self.kept(graph)
        halves: dict[int, int] = {}  # of constants, by id
        for node in (node for node in convertible(graph) if node.id not in kept):
            call = module.call(node.id)
            with module.edit(self.name, "The node computes in f16.") as edit:
                operands = []
                for x in call.inputs:
                    if x.dtype is DType.f32 and x.is_constant:
                        if x.node.id not in halves:
                            half = folded(ops.convert(x, "f16")).op(name=x.name)
                            halves[x.node.id] = edit.add(half, node.scope).id
                        x = module.call(halves[x.node.id]).output
                    operands.append(ops.convert(x, "f16") if x.dtype is DType.f32 else x)
                narrow = node.op.apply(*operands, name=node.name)
                for old, new in zip(call.outputs, narrow.outputs, strict=True):
                    edit.replace(old, ops.Convert(DType.f32)(new, name=f"{node.name}/to_f32"))
        RulePass(self.name, [merge_converts]).run(module)


def convertible(graph: Graph) -> list[Node]:
    """The nodes that become f16 unless they are kept."""
    from_data = _computed_from_data(graph)
    wide = _beyond_f16(graph, from_data)
    return [
        node
        for node in graph.order
        if node.id in from_data
        and not any(ref.node in wide for ref in node.inputs)
        and _can_convert(Value(graph.call(node.id)))
    ]


def _computed_from_data(graph: Graph) -> set[int]:
    found: set[int] = set()
    for node in graph.order:
        reads = not node.op.reads_shapes_only and any(ref.node in found for ref in node.inputs)
        if reads or node.op.effectful:  # an input, with a default or not, or a random op
            found.add(node.id)
    return found


def _can_convert(y: Value) -> bool:
    if not isinstance(y.op, _CONVERTED) or not is_pure(y.op) or "dtype" in y.op.attributes:
        return False
    floats = [x for x in y.inputs if x.dtype.is_float]
    types = [*(x.type for x in floats), *y.call.types]
    return bool(floats) and all(type.dtype is DType.f32 for type in types)


def _beyond_f16(graph: Graph, from_data: set[int]) -> set[int]:
    """The nodes whose values f16 may not hold, whatever the range of the model's data."""
    found: set[int] = set()
    for node in graph.order:
        if not any(type.dtype.is_float for type in node.types):
            continue
        op, marked = node.op, [ref.node in found for ref in node.inputs]
        if isinstance(op, Constant):
            is_wide = node.type.dtype.bits > 16 and not _fits(op.tensor.array)
        elif isinstance(op, ops.Convert) and graph.type_of(node.inputs[0]).dtype.is_integer:
            is_wide = _counts_elements(graph, node, from_data)
        elif isinstance(op, ops.Divide):  # a floor or a count in the divisor has done its work
            is_wide = marked[0] or (marked[1] and node.inputs[0].node not in from_data)
        else:
            is_wide = any(marked) and not isinstance(op, _BOUNDING)
        if is_wide:
            found.add(node.id)
    return found


def _counts_elements(graph: Graph, conversion: Node, from_data: set[int]) -> bool:
    """Whether it makes floats of extents or positions, which f16 holds only up to 2,048."""
    return conversion.id not in from_data and not graph.call(conversion.id).inputs[0].is_constant


def _fits(data: np.ndarray) -> bool:
    largest = np.abs(data).max(where=np.isfinite(data), initial=0)
    limits = np.finfo(np.float16)
    return bool(largest == 0 or limits.smallest_normal / 16 <= largest <= limits.max)
