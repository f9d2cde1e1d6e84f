"""Quantizing a float model to 8 bits, with ranges measured on the user's data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import (
    DType,
    Graph,
    InputError,
    Module,
    Node,
    Ref,
    Value,
    constant,
    evaluate_graph,
    evaluate_node,
)
from workbench.ir.evaluation import Arrays
from workbench.passes.lossy import LossyPass
from workbench.runtime.inputs import given_inputs

_SENTENCE = "The layer reads 8-bit data, over its calibrated range, and 8-bit weights."


class QuantizeInt8(LossyPass):
    """Puts Quantize and Dequantize before each convolution and product with constant weights.

    Data becomes u8 over the range seen in `calibration`, a list of inputs, each a list or a dict
    of arrays; by default that is the `inputs` of `optimize`. Weights become i8, symmetric, with a
    scale for each output channel. The nodes named in `keep` stay as they are.
    """

    name = "quantize_int8"
    description = "Quantizes convolutions and products to 8 bits, calibrated on your inputs."

    def __init__(self, calibration: Iterable[Any] = (), keep: str | Iterable[str] = ()) -> None:
        super().__init__(keep)
        if isinstance(calibration, dict | np.ndarray):
            raise InputError("`calibration` is a list of inputs; put a single one in a list.")
        self.calibration = list(calibration)

    def with_inputs(self, inputs: Any) -> QuantizeInt8:
        if not self.calibration and inputs is None:
            raise InputError(
                "quantize_int8 measures ranges on real data: give `inputs`, or use "
                "`QuantizeInt8(calibration=[...])`."
            )
        return QuantizeInt8(self.calibration or [inputs], self.keep)

    def run(self, module: Module) -> None:
        graph = module.snapshot()
        layers = [node for node in self.candidates(graph) if _channel_axis(graph, node) is not None]
        ranges = _ranges(graph, {node.inputs[0] for node in layers}, self.calibration)
        rounded: dict[tuple[Ref, int | None], Ref] = {}  # so that layers share what they both read
        for node in layers:
            y, axis = module.call(node.id).output, _channel_axis(graph, node)
            x, weights, *bias = y.inputs
            with module.edit(self.name, _SENTENCE) as edit:
                if (key := (node.inputs[0], None)) not in rounded:
                    rounded[key] = edit.ref(_rounded_data(x, *ranges[key[0]]), node.scope)
                if (weights.ref, axis) not in rounded:
                    rounded[weights.ref, axis] = edit.ref(
                        _rounded_weights(weights, axis), node.scope
                    )
                operands = (module.value(rounded[at]) for at in (key, (weights.ref, axis)))
                edit.replace(y, node.op(*operands, *bias))


def _channel_axis(graph: Graph, node: Node) -> Any:
    """Where the weights have their output channels; None if this is no layer to quantize."""
    op = node.op
    if (
        not isinstance(op, ops.Convolution | ops.MatMul | ops.Gemm)
        or node.type.dtype is not DType.f32
    ):
        return None
    x, weights = graph.call(node.id).inputs[:2]
    if not weights.is_constant or weights.type.size == 0 or isinstance(x.op, ops.Dequantize):
        return None
    if isinstance(op, ops.Convolution):
        return 0
    return int(not op.transpose_b) if weights.rank == 2 else None


def _ranges(
    graph: Graph, wanted: set[Ref], samples: Sequence[Any]
) -> dict[Ref, tuple[float, float]]:
    ranges = dict.fromkeys(wanted, (0.0, 0.0))  # zero must be exact, as it is the padding

    def measuring(node: Node, operands: Arrays) -> Arrays:
        if node.inputs and (ref := node.inputs[0]) in wanted:
            low, high = float(operands[0].min(initial=0)), float(operands[0].max(initial=0))
            if not np.isfinite([low, high]).all():
                raise InputError(f"On the calibration inputs, {node} reads NaN or infinity.")
            ranges[ref] = min(ranges[ref][0], low), max(ranges[ref][1], high)
        return evaluate_node(node, operands)

    for sample in samples:
        evaluate_graph(graph, given_inputs(graph, sample), measuring)
    return ranges


def _rounded_data(x: Value, low: float, high: float) -> Value:
    step = (high - low) / 255 or 1.0
    scale, zero = constant(step, "f32"), constant(round(-low / step), "u8")
    return ops.dequantize(ops.quantize(x, scale, zero), scale, zero)


def _rounded_weights(weights: Value, axis: int) -> Value:
    data = weights.array
    peaks = np.abs(data).max(tuple(a for a in range(data.ndim) if a != axis), keepdims=True)
    if not np.isfinite(peaks).all():
        raise InputError(f"The weights {weights} hold NaN or infinity, so cannot be quantized.")
    scales = np.where(peaks > 1e-30, peaks / 127, np.float32(1))
    integers = constant(np.rint(data / scales), "i8", name=weights.name)
    return ops.dequantize(integers, scales.ravel(), np.zeros(scales.size, np.int8), axis=axis)
