"""Converting a float model to f16. Its inputs and outputs keep their types."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.ir import DType, Graph, Module, Parameter, Value
from workbench.ops.elementwise import Elementwise
from workbench.ops.normalization import Normalization
from workbench.ops.pooling import Pool
from workbench.ops.reduction import Reduction
from workbench.ops.shapes import Movement
from workbench.passes.algebra import merge_converts
from workbench.passes.facts import is_pure
from workbench.passes.folding import folded
from workbench.passes.lossy import LossyPass
from workbench.rewrite import RulePass

_HEAVY = (ops.Convolution, ops.ConvolutionTranspose, ops.MatMul, ops.Gemm, ops.Attention)
_CONVERTED = (*_HEAVY, Elementwise, Normalization, Pool, Reduction, Movement, ops.Split)


class ConvertToF16(LossyPass):
    """Makes f32 nodes and their weights f16, but for the nodes named in `keep`.

    A node with a constant that f16 cannot hold stays too, as does arithmetic on shapes.
    """

    name = "convert_to_f16"
    description = "Computes in f16 and stores the weights in it."

    def run(self, module: Module) -> None:
        graph = module.snapshot()
        from_data = _computed_from_data(graph)
        halves: dict[int, int] = {}  # of constants, by id
        for node in self.candidates(graph):
            call = module.call(node.id)
            if node.id not in from_data or not _can_convert(Value(call)):
                continue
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


def _computed_from_data(graph: Graph) -> set[int]:
    found: set[int] = set()
    for node in graph.order:
        reads = not node.op.reads_shapes_only and any(ref.node in found for ref in node.inputs)
        if reads or isinstance(node.op, Parameter):
            found.add(node.id)
    return found


def _can_convert(y: Value) -> bool:
    if not isinstance(y.op, _CONVERTED) or not is_pure(y.op) or "dtype" in y.op.attributes:
        return False
    floats = [x for x in y.inputs if x.dtype.is_float]
    types = [*(x.type for x in floats), *y.call.types]
    is_f32 = bool(floats) and all(type.dtype is DType.f32 for type in types)
    return is_f32 and all(_fits(x.array) for x in floats if x.is_constant)


def _fits(data: np.ndarray) -> bool:
    largest = np.abs(data).max(where=np.isfinite(data), initial=0)
    limits = np.finfo(np.float16)
    return bool(largest == 0 or limits.smallest_normal / 16 <= largest <= limits.max)
