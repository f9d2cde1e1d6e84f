"""Quantizing a float model to 8 bits, with ranges measured on the user's data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.ir import (
    DType,
    Graph,
    InputError,
    Module,
    Node,
    Op,
    Ref,
    Value,
    constant,
    evaluate_graph,
    evaluate_node,
    postorder,
)
from workbench.ir.evaluation import Arrays
from workbench.ir.module import Edit
from workbench.passes.facts import only_user, same_shape
from workbench.passes.precision.lossy import LossyPass
from workbench.passes.reshapes import VIEWS
from workbench.runtime.inputs import given_inputs

_LAYER = "The layer reads 8-bit data, over its calibrated range, and 8-bit weights."
_BETWEEN = "Between quantized layers, this node gives 8-bit data too."
_MOVES = (*VIEWS, ops.Transpose, ops.Slice, ops.MaxPool)  # which keep their operand's grid
_MIXES = (ops.Add, ops.Concat, ops.AvgPool, ops.Mean)
_LARGEST_BIAS = 2**30  # in steps; the rest of i32 is for the sum of products


class QuantizeInt8(LossyPass):
    """Puts Quantize and Dequantize around each convolution and product with constant weights.

    Data becomes u8 over the range seen in `calibration`, a list of inputs, each a list or a dict
    of arrays; by default that is the `inputs` of `optimize`. Weights become i8, symmetric, with a
    scale for each output channel. The nodes named in `keep` stay as they are.

    Engines run a convolution on integers only if its bias and its result are quantized too. So
    they are, as are the sums and poolings between convolutions. A product gives floats.

    `reduce_range` keeps weights within 64, so that no pair of products overflows 16 bits, as it
    may in ONNX Runtime on x86 without VNNI.
    """

    name = "quantize_int8"
    description = "Quantizes convolutions and products to 8 bits, calibrated on your inputs."

    def __init__(
        self,
        calibration: Iterable[Any] = (),
        keep: str | Iterable[str] = (),
        reduce_range: bool = False,
    ) -> None:
        super().__init__(keep)
        if isinstance(calibration, dict | np.ndarray):
            raise InputError("`calibration` is a list of inputs; put a single one in a list.")
        self.calibration, self.reduce_range = list(calibration), reduce_range

    def with_inputs(self, inputs: Any) -> QuantizeInt8:
        if not self.calibration and inputs is None:
            raise InputError(
                "quantize_int8 measures ranges on real data: give `inputs`, or use "
                "`QuantizeInt8(calibration=[...])`."
            )
        return QuantizeInt8(self.calibration or [inputs], self.keep, self.reduce_range)

    def run(self, module: Module) -> None:
        graph = module.snapshot()
        candidates = [graph.value(Ref(node.id)) for node in self.candidates(graph) if node.types]
        layers = {y for y in candidates if _is_layer(y)}
        ends = _rounded_results(candidates, layers)
        wanted = {x.ref for x in (*ends.values(), *(y.inputs[0] for y in layers))}
        grids = {
            ref: _Grid.over(*span) for ref, span in _ranges(graph, wanted, self.calibration).items()
        }
        rounding = _Rounding(module, 64 if self.reduce_range else 127)
        for y in (y for y in candidates if y in layers or y in ends):
            x, end, now = y.inputs[0].ref, ends.get(y), module.value(y.ref)
            with module.edit(self.name, _LAYER if y in layers else _BETWEEN) as edit:
                if y in layers:
                    new = rounding.layer(edit, now, grids[x])
                else:
                    new = y.op(*now.inputs, name=y.name)
                if end is None:
                    edit.replace(now, new)
                    continue
                if isinstance(y.op, _MOVES):
                    grids[end.ref] = grids[x]
                rounding.replace(edit, now, new, module.value(end.ref), grids[end.ref])


class _Grid(NamedTuple):
    """The real numbers that u8 stands for."""

    scale: np.float32
    zero: int

    @staticmethod
    def over(low: float, high: float) -> _Grid:
        step = (high - low) / 255
        return (
            _Grid(np.float32(step), round(-low / step)) if step > 1e-30 else _Grid(np.float32(1), 0)
        )

    def rounded(self, x: Value) -> Value:
        scale, zero = constant(self.scale, "f32"), constant(self.zero, "u8")
        return ops.dequantize(ops.quantize(x, scale, zero), scale, zero)


class _Rounding:
    """Builds the quantized layers, which share the data and the weights that they both read."""

    def __init__(self, module: Module, largest_weight: int) -> None:
        self._module, self._largest_weight = module, largest_weight
        self._data: dict[Ref, Ref] = {}
        self._weights: dict[tuple[Ref, int, bytes], Ref] = {}

    def layer(self, edit: Edit, y: Value, grid: _Grid) -> Value:
        (x, weights, *rest), op, scope = y.inputs, y.op, y.node.scope
        data = weights.array
        if isinstance(op, ops.MatMul) and op.transpose_b:  # a Transpose would hide the pattern
            op, data = dataclasses.replace(op, transpose_b=False), data.T
        axis = 0 if isinstance(op, ops.Convolution) else int(not op.attributes["transpose_b"])
        adder = _bias_adder(y)
        terms = rest if adder is None else [x for x in adder.inputs if x != y]
        bias = _bias_vector(op, terms, data.shape[axis])
        scales = _scales(_peaks(weights, data, axis) / self._largest_weight, bias, grid)
        if x.ref not in self._data:
            self._data[x.ref] = edit.ref(grid.rounded(x), scope)
        key = (weights.ref, axis + 2 * (op != y.op), scales.tobytes())
        if key not in self._weights:
            self._weights[key] = edit.ref(
                _on_integers(data, scales, axis, "i8", weights.name), scope
            )
        if bias is not None:
            rounded = _on_integers(bias, scales * grid.scale, 0, "i32", terms[0].name)
            if adder is None:
                rest = [rounded]
            else:
                edit.update(adder.node.id, inputs=[x if x == y else rounded for x in adder.inputs])
        operands = map(self._module.value, (self._data[x.ref], self._weights[key]))
        return op(*operands, *rest, name=y.name)

    def replace(self, edit: Edit, old: Value, new: Value, end: Value, grid: _Grid) -> None:
        """Put `new` for `old`, and round `end`, which is `old` or the activation after it."""
        if end != old:
            edit.replace(old, new)
            new = end.op(new, *end.inputs[1:], name=end.name)
        rounded = grid.rounded(new)
        rounded.call.name = f"{end.name}/dequantized"
        edit.replace(self._module.value(end.ref), rounded)
        ref = edit.ref(rounded)
        self._data[ref] = ref


def _is_layer(y: Value) -> bool:
    if not isinstance(y.op, ops.Convolution | ops.MatMul | ops.Gemm) or y.dtype is not DType.f32:
        return False
    x, weights = y.inputs[:2]
    if not weights.is_constant or weights.type.size == 0 or isinstance(x.op, ops.Dequantize):
        return False
    return isinstance(y.op, ops.Convolution) or weights.rank == 2


def _rounded_results(candidates: Sequence[Value], layers: set[Value]) -> dict[Value, Value]:
    """The nodes whose results become 8-bit for all that read them, and the value to round."""
    before_layers = set(postorder([y.inputs[0] for y in layers], lambda x: x.inputs))
    ends: dict[Value, Value] = {}
    rounded: set[Value] = set()
    for y in candidates:
        if y in layers:
            is_wanted = isinstance(y.op, ops.Convolution)
        else:
            data = y.inputs[:1] if isinstance(y.op, _MOVES) else y.inputs
            is_between = y in before_layers and rounded.issuperset(data)
            is_wanted = is_between and isinstance(y.op, _MOVES + _MIXES)
        end = y if not is_wanted or isinstance(y.op, _MOVES) else _after_activation(y)
        is_left_to_layers = isinstance(y.op, _MIXES) and layers.issuperset(map(Value, end.users))
        if is_wanted and not is_left_to_layers:
            ends[y] = end
            rounded.add(end)
    return ends


def _after_activation(y: Value) -> Value:
    """Engines leave a Relu or a Clamp to the saturation of the Quantize that follows it."""
    user = only_user(y)
    if user is None or not isinstance(user.op, ops.Relu | ops.Clamp):
        return y
    return user if all(bound.is_constant for bound in user.inputs[1:]) else y


def _ranges(
    graph: Graph, wanted: set[Ref], samples: Sequence[Any]
) -> dict[Ref, tuple[float, float]]:
    ranges = dict.fromkeys(wanted, (0.0, 0.0))  # zero must be exact, as it is the padding
    unread = {ref for ref in wanted if graph.nodes[ref.node].inputs == ()}

    def measure(ref: Ref, array: np.ndarray) -> None:
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        if not np.isfinite([low, high]).all():
            node = graph.nodes[ref.node]
            raise InputError(f"On the calibration inputs, {node} gives NaN or infinity.")
        ranges[ref] = min(ranges[ref][0], low), max(ranges[ref][1], high)

    def measuring(node: Node, operands: Arrays) -> Arrays:
        results = evaluate_node(node, operands)
        for ref, array in zip(node.inputs, operands, strict=True):
            if ref in unread:  # an input or a constant, which no node computes
                measure(ref, array)
        for ref, array in zip(node.outputs, results, strict=True):
            if ref in wanted:
                measure(ref, array)
        return results

    for sample in samples:
        evaluate_graph(graph, given_inputs(graph, sample), measuring)
    return ranges


def _bias_adder(y: Value) -> Value | None:
    """The Add after a MatMul. ONNX Runtime makes a Gemm of the two, which needs an integer bias."""
    user = only_user(y) if isinstance(y.op, ops.MatMul) else None
    return (
        user if user is not None and isinstance(user.op, ops.Add) and same_shape(user, y) else None
    )


def _bias_vector(op: Op, terms: Sequence[Value], channels: int) -> np.ndarray | None:
    """The layer's bias, if it can be added to the integer sums."""
    is_scaled = isinstance(op, ops.Gemm) and (op.alpha != 1 or op.beta != 1)
    for bias in () if is_scaled else terms:
        if bias.is_constant and bias.shape in ((channels,), (1, channels)):
            return bias.array.ravel() if np.isfinite(bias.array).all() else None
    return None


def _peaks(weights: Value, data: np.ndarray, axis: int) -> np.ndarray:
    peaks = np.abs(data).max(tuple(a for a in range(data.ndim) if a != axis))
    if not np.isfinite(peaks).all():
        raise InputError(f"The weights {weights} hold NaN or infinity, so cannot be quantized.")
    return peaks


def _scales(scales: np.ndarray, bias: np.ndarray | None, grid: _Grid) -> np.ndarray:
    if bias is not None:  # a channel with next to no weights still has to hold its bias
        scales = np.maximum(scales, np.abs(bias) / grid.scale / _LARGEST_BIAS)
    return np.where(scales > 1e-30, scales, 1).astype(np.float32)


def _on_integers(data: np.ndarray, scales: np.ndarray, axis: int, dtype: str, name: str) -> Value:
    steps = scales.reshape(-1, *[1] * (data.ndim - axis - 1))
    whole = np.rint(np.divide(data, steps, out=np.zeros(data.shape, np.float32), where=steps > 0))
    integers = constant(whole, dtype, name=name)
    zeros = np.zeros(scales.size, np.int8) if dtype == "i8" else None
    return ops.dequantize(integers, scales, zeros, axis=axis)
