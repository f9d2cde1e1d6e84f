"""Epilogue fusion: chains of elementwise ops as generated code, at any vector width.

An epilogue is what a kernel applies to each result before it stores it, such as a bias and an
activation. A kernel of elementwise ops alone is an epilogue with nothing before it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.backends.opencl.codegen import element_types
from workbench.backends.opencl.codegen.addressing import Coordinates, lane_stride, offset_expression
from workbench.backends.opencl.codegen.expressions import Term, expression
from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.requantizing import with_levels
from workbench.backends.opencl.codegen.sizes import always_divides, always_equal
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.ir import DType, Op


class ElementwiseStep(NamedTuple):
    """`operands` are positions among the epilogue's operands, followed by its earlier steps."""

    op: Op
    operands: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Epilogue:
    """What is computed from each element before it is stored; the last value is the result.

    An operand is a tensor, a scalar constant, or the type of the value that the kernel passes in.
    """

    operands: tuple[TensorView | np.ndarray | DType, ...]
    steps: tuple[ElementwiseStep, ...] = ()

    @property
    def tensors(self) -> list[TensorView]:
        return [operand for operand in self.operands if isinstance(operand, TensorView)]

    def reading(self, tensor: TensorView) -> Epilogue:
        """The same steps, loading from `tensor` what a kernel would have passed in."""
        operands = (tensor if isinstance(each, DType) else each for each in self.operands)
        return Epilogue(tuple(operands), self.steps)

    def store(
        self,
        name: str,
        output: TensorView,
        coordinates: Coordinates,
        along: str | None = None,
        width: int = 1,
        *,
        aligned: bool = False,
        ragged: bool = False,
        expressions: Mapping[type[Op], str] | None = None,
    ) -> Code:
        """Define `name(value, coordinate, ...)`, which runs the steps and stores into `output`.

        A vector's lanes run `along` one coordinate. `aligned` promises that this coordinate is a
        multiple of `width`, and `ragged` drops the lanes that pass its end.
        """
        code = Code(writes={"result": output})
        axes = {f"at_{coordinate}": tuple(axes) for coordinate, axes in coordinates.items()}
        lanes, function = f"at_{along}", name.lower()
        writer = _Writer(self._reduced(), code, output, axes, lanes, aligned)
        guard = []
        if ragged and width > 1:
            extent = math.prod(output.shape[axis] for axis in axes[lanes])
            if not (aligned and always_divides(width, extent)):
                writer.function(f"{function}_lane", 1, {})
                end = code.size(f"{function}_end", extent)
                guard = writer.lane_by_lane(f"{function}_lane", width, end)
        writer.function(function, width, expressions or {}, guard)
        names = ", ".join(["value"] * (writer.passed is not None) + list(axes))
        code.text += f"#define {name}({names}) {function}(ARGUMENTS, {names})\n"
        return code

    def _reduced(self) -> Epilogue:
        """The same values from cheaper steps, without those that nothing reads any more."""
        first = len(self.operands)
        steps = dict(enumerate(with_levels(self.operands, self.steps), first))
        read = {first + len(steps) - 1}
        for position in reversed(steps):
            read.update(steps[position].operands if position in read else ())
        kept = [position for position in steps if position in read]
        place = {old: new for new, old in enumerate([*range(first), *kept])}.__getitem__
        moved = (steps[at]._replace(operands=tuple(map(place, steps[at].operands))) for at in kept)
        return Epilogue(self.operands, tuple(moved))


def as_operand(tensor: TensorView) -> TensorView | np.ndarray:
    """A constant of one element is written into the code, and anything else is loaded."""
    value = tensor.value if tensor.is_constant and always_equal(tensor.size, 1) else None
    return tensor if value is None else value.reshape(())


@dataclass
class _Writer:
    epilogue: Epilogue
    code: Code
    output: TensorView
    axes: dict[str, tuple[int, ...]]
    along: str
    aligned: bool

    @property
    def passed(self) -> DType | None:
        return next((each for each in self.epilogue.operands if isinstance(each, DType)), None)

    def function(
        self,
        name: str,
        width: int,
        expressions: Mapping[type[Op], str],
        opening: Sequence[str] = (),
    ) -> None:
        """Append a function that computes and stores `width` elements."""
        lines = list(opening)
        terms: list[Term] = []

        def define(dtype: DType, meaning: str, constant: np.ndarray | None = None) -> None:
            terms.append(Term(f"term{len(terms)}", dtype, constant))
            vector = element_types.computing_type(dtype, width)
            lines.append(f"const {vector} {terms[-1].text} = {meaning};")

        for position, operand in enumerate(self.epilogue.operands):
            if isinstance(operand, DType):
                terms.append(Term("value", operand))
            elif isinstance(operand, np.ndarray):
                dtype = DType.of(operand.dtype)
                define(dtype, element_types.literal(operand, dtype), operand)
            else:
                define(operand.dtype, self._load(name, f"operand{position}", operand, width))
        for step in self.epilogue.steps:
            op, arguments = step.op, [terms[position] for position in step.operands]
            # Storing rounds to a narrow type, so the last step need not.
            dtype = step.dtype.widened if step is self.epilogue.steps[-1] else step.dtype
            define(dtype, expression(op, arguments, dtype, width, self.code, expressions))
        lines += self._store(name, terms[-1].text, width)
        parameters = ["PARAMETERS", *(f"const INDEX {coordinate}" for coordinate in self.axes)]
        if self.passed:
            parameters.insert(1, f"const {element_types.computing_type(self.passed, width)} value")
        body = "".join(f"    {line}\n" for line in lines)
        self.code.text += f"INLINE void {name}({', '.join(parameters)}) {{\n{body}}}\n"

    def lane_by_lane(self, scalar_function: str, width: int, end: str) -> list[str]:
        """Lines that hand a vector which passes `end` to `scalar_function`, and return."""
        coordinates = [name + " + lane" * (name == self.along) for name in self.axes]
        spill = []
        if self.passed:
            scalar = element_types.computing_type(self.passed)
            spill = [f"    {scalar} lanes[{width}];", f"    vstore{width}(value, 0, lanes);"]
            coordinates.insert(0, "lanes[lane]")
        return [
            f"if ({self.along} + {width} > {end}) {{",
            *spill,
            f"    for (int lane = 0; {self.along} + lane < {end}; lane++)",
            f"        {scalar_function}(ARGUMENTS, {', '.join(coordinates)});",
            "    return;",
            "}",
        ]

    def _load(self, function: str, pointer: str, operand: TensorView, width: int) -> str:
        self.code.reads[pointer] = operand
        tensor = operand.broadcast_to(self.output.shape)
        first, *others = self._offsets(f"{function}_{pointer}", tensor, width)
        scalar = element_types.computing_type(tensor.dtype)
        if others:
            loads = [element_types.load(tensor.dtype, pointer, at) for at in (first, *others)]
            return element_types.from_lanes(scalar, width, loads.__getitem__)
        is_shared = width == 1 or self._lane_stride(tensor, width) == 0
        return element_types.load(tensor.dtype, pointer, first, 1 if is_shared else width)

    def _store(self, function: str, value: str, width: int) -> list[str]:
        dtype, offsets = self.output.dtype, self._offsets(f"{function}_result", self.output, width)
        if len(offsets) == 1:
            return [element_types.store(dtype, "result", offsets[0], value, width) + ";"]
        return [
            element_types.store(dtype, "result", at, element_types.lane(value, index, width)) + ";"
            for index, at in enumerate(offsets)
        ]

    def _offsets(self, prefix: str, tensor: TensorView, width: int) -> list[str]:
        """One offset if the lanes are adjacent or all the same element, or else one a lane."""
        first = offset_expression(self.code, prefix, tensor, self.axes)
        stride = self._lane_stride(tensor, width) if width > 1 else 0
        if stride is None:
            return [self._offset_of_lane(prefix, tensor, index) for index in range(width)]
        if always_equal(stride, 0) or always_equal(stride, 1):
            return [first]
        step = self.code.size(f"{prefix}_lane_stride", stride)
        return [f"{first} + {index} * {step}" for index in range(width)]

    def _offset_of_lane(self, prefix: str, tensor: TensorView, index: int) -> str:
        moved = {
            f"({name} + {index})" if name == self.along else name: axes
            for name, axes in self.axes.items()
        }
        return offset_expression(self.code, prefix, tensor, moved)

    def _lane_stride(self, tensor: TensorView, width: int) -> int | None:
        return lane_stride(tensor, self.axes[self.along], width, self.aligned)
