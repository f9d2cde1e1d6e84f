"""The ways in which a model may hold a tensor of its reference: reshaped, transposed, quantized."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench import ops
from workbench.comparison.structure import Structure, only_moves
from workbench.ir import DType, Node, Value, constant, evaluate_op
from workbench.ir.evaluation import Arrays

Extents = tuple[int, ...]
_HIGHEST_RANK = 5  # that is tried in every order of its axes
_CHANNEL_BLOCKS = (8, 16)  # of ONNX Runtime's NCHWc layout


class Layout(NamedTuple):
    """Seen with the shape `view` and transposed by `axes`, a tensor is in the reference's order."""

    view: Extents
    axes: Extents

    def applied(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self.view).transpose(self.axes)

    @property
    def inverse(self) -> Layout:
        view = tuple(self.view[axis] for axis in self.axes)
        return Layout(view, tuple(map(int, np.argsort(self.axes))))

    def carried_to(self, shape: Extents, wanted: Extents) -> Layout | None:
        """The layout of this kind in which a tensor of `shape` holds one of the `wanted` shape."""
        same = (x for x in layouts(shape, [wanted]) if x.axes == self.axes)
        return min(same, key=lambda x: x.view[-1] != self.view[-1], default=None)


class Grid(NamedTuple):
    """The scale and the zero point of a quantized tensor, as scalars."""

    scale: np.ndarray
    zero: np.ndarray

    def quantized(self, array: np.ndarray) -> np.ndarray:
        dtype = DType.of(self.zero.dtype)
        return evaluate_op(ops.Quantize(dtype), [array, *self], [dtype])[0]

    def real(self, array: np.ndarray) -> np.ndarray:
        return evaluate_op(ops.Dequantize(DType.f32), [array, *self], [DType.f32])[0]


@dataclass(frozen=True)
class Form:
    """`shape` and `dtype` are the model's.

    With a `grid` it holds quantized numbers; with `rounding`, real ones that went through a grid.
    """

    shape: Extents
    dtype: DType
    layout: Layout | None = None
    grid: Grid | None = None
    rounding: Grid | None = None

    @staticmethod
    def of(array: np.ndarray) -> Form:
        return Form(array.shape, DType.of(array.dtype))

    def to_reference(self, array: np.ndarray, like: np.ndarray) -> np.ndarray:
        """One that does not fit the form stays as it is, and so compares as wrong."""
        if array.shape != self.shape:
            return array
        array = self.grid.real(array) if self.grid else array
        if DType.of(array.dtype).is_float != DType.of(like.dtype).is_float:
            return array
        array = self.layout.applied(array) if self.layout else array
        with np.errstate(all="ignore"):
            return array.reshape(like.shape).astype(like.dtype, copy=False)

    def from_reference(self, array: np.ndarray) -> np.ndarray:
        if self == Form.of(array):
            return array
        array = self.layout.inverse.applied(array) if self.layout else array
        array = self.grid.quantized(array) if self.grid else array
        array = self.rounding.real(self.rounding.quantized(array)) if self.rounding else array
        with np.errstate(all="ignore"):
            return array.reshape(self.shape).astype(self.dtype.numpy, copy=False)

    def nodes_to_reference(self, y: Value, like: np.ndarray) -> Value:
        """As `to_reference`, for a reproducer."""
        if y.type.is_static and y.shape != self.shape:
            return y
        y = ops.Dequantize(DType.f32)(y, *map(constant, self.grid)) if self.grid else y
        y = _laid_out(y, self.shape, self.layout, like.shape)
        return y if y.dtype is DType.unknown else ops.convert(y, like.dtype)

    def nodes_from_reference(self, x: Value) -> Value:
        """As `from_reference`, for a reproducer."""
        x = _laid_out(x, x.type.static_shape, self.layout and self.layout.inverse, self.shape)
        if grid := self.grid or self.rounding:
            scale, zero = map(constant, grid)
            x = ops.Quantize(zero.dtype)(x, scale, zero)
            x = ops.Dequantize(scale.dtype)(x, scale, zero) if self.rounding else x
        return ops.convert(x, self.dtype)


class Pair(NamedTuple):
    """A tensor of the model is the reference's tensor `number`. `by` says how that was found.

    `is_plain` if the two have one form.
    """

    number: int
    form: Form
    by: str
    is_plain: bool


def _laid_out(x: Value, shape: Extents, layout: Layout | None, wanted: Extents) -> Value:
    if layout:
        x = ops.transpose(x if shape == layout.view else ops.reshape(x, layout.view), layout.axes)
        shape = layout.inverse.view
    return x if shape == wanted else ops.reshape(x, wanted)


def layouts(shape: Extents, known: Collection[Extents]) -> Iterator[Layout]:
    """The layouts in which a tensor of this shape could hold one of the `known` shapes."""
    if len(shape) <= _HIGHEST_RANK:
        for axes in itertools.permutations(range(len(shape))):
            moved = [axis for axis in axes if shape[axis] != 1]
            if moved != sorted(moved) and tuple(shape[axis] for axis in axes) in known:
                yield Layout(shape, axes)
    if len(shape) == 4 and shape in known:
        batch, channels, height, width = shape
        for block in (block for block in _CHANNEL_BLOCKS if channels % block == 0):
            yield Layout((batch, channels // block, height, width, block), (0, 1, 4, 2, 3))


def rounding_for_readers(structure: Structure, node: Node) -> Grid | None:
    """The grid of a DequantizeLinear whose readers are all quantized ops.

    Each of them would have the tensor quantized, even if the op before it were left in float.
    So that rounding is part of their own error too.
    """
    graph = structure.graph
    if not isinstance(node.op, ops.Dequantize) or len(node.inputs) != 3:
        return None
    readers = [x for x in graph.dependents(node) if not x.op.reads_shapes_only]
    if not all(structure.is_quantized_unit(x) and not only_moves(x) for x in readers):
        return None
    scale, zero = (graph.value(ref) for ref in node.inputs[1:])
    if not all(x.is_constant and x.type.size == 1 for x in (scale, zero)):
        return None
    return Grid(scale.array.reshape(()), zero.array.reshape(()))


def grid_of(node: Node, operands: Arrays, output: np.ndarray) -> Grid | None:
    """For the output of an op that works on quantized tensors, such as QLinearConv."""
    label = node.op.label
    if not (label.startswith("QLinear") or label in ("QGemm", "Quantize")):
        return None
    found = [
        Grid(scale.reshape(()), zero.reshape(()))
        for scale, zero in itertools.pairwise(operands)
        if scale.size == zero.size == 1 and zero.dtype == output.dtype
        if DType.of(scale.dtype).is_float
    ]
    # The output's own come after those of the operands, except in QLinearConcat.
    return found[0 if label == "QLinearConcat" else -1] if found else None
