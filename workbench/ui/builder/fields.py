"""Between the text in the builder's fields and attributes, shapes and constants."""

from __future__ import annotations

import ast
import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import DType, FormatError, InputError, Op, Shape, Tensor, TensorType, dims, parse

FILLS = ("random", "zeros", "ones")
LARGEST_LITERAL = 32  # elements
_LARGEST_FILL = 1 << 28  # elements; a slip of the finger must not take all the memory
_SCALARS: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "str": (str,),
}
_EDITABLE = re.compile(
    r"(?:(bool|int|float|str|DType)|tuple\[(bool|int|float), \.\.\.\])( \| None)?"
)


def annotation_of(field: dataclasses.Field[Any]) -> str:
    """As it is written, whether or not the op's module postpones annotations."""
    return field.type.__name__ if type(field.type) is type else str(field.type)


def is_editable(field: dataclasses.Field[Any]) -> bool:
    return bool(_EDITABLE.fullmatch(annotation_of(field)))


def attribute_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(attribute_text, value))
    return "" if value is None else str(value)


def read_attribute(op: type[Op], name: str, given: Any) -> Any:
    """`given` is a value, or the text of one."""
    field = op.__dataclass_fields__[name]
    if not (match := _EDITABLE.fullmatch(annotation_of(field))):
        if isinstance(given, str):
            raise InputError(f"The attribute {name} of {op.__name__} can only be set from Python.")
        return given
    scalar, item, may_be_none = match.groups()
    if may_be_none and (given is None or (isinstance(given, str) and not given.strip())):
        return None
    if scalar == "DType":
        return DType.of(given)
    if item and isinstance(given, str):  # as the graph shows strides, such as 2x2
        given = re.sub(r"(?<=\d) ?[x×] ?(?=\d)", ",", given)
    value = (
        read_literal(given or "()", name) if isinstance(given, str) and scalar != "str" else given
    )
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    items = value if item and isinstance(value, list | tuple) else [value]
    if not all(type(each) in _SCALARS[scalar or item] for each in items):
        wanted = f"one {scalar}" if scalar else f"{item}s, separated by commas"
        raise InputError(f"{name} takes {wanted}; got {given!r:.80}.")
    converted = tuple(map(_SCALARS[scalar or item][-1], items))
    return converted if item else converted[0]


def read_literal(text: str, what: str) -> Any:
    """Numbers and nested lists of them. The text is never executed."""
    try:
        tree = ast.parse(text.strip(), mode="eval")
        return ast.literal_eval(_Floats().visit(tree))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{what} takes numbers, such as 2 or [1, -1]; got {text!r:.80}.") from None


class _Floats(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(float(node.id)) if node.id in ("inf", "nan") else node


def shape_text(shape: Shape | None) -> str:
    return "..." if shape is None else ", ".join(map(repr, shape))


def read_shape(given: Any) -> Shape | None:
    """From "batch, 3, 224" or "1x3x224". "?" is an unknown extent, and "..." an unknown rank."""
    if not isinstance(given, str):
        return TensorType.of(DType.f32, given).dims
    text = given.strip()
    text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    text = re.sub(r"×|(?<![\w'\"])(\d+) ?x(?= ?\w)", r"\1,", re.sub(r"(?<=\d)x(?=\d)", ",", text))
    text = re.sub(r"(?<![\w'\"])\?(?![\w'\"])", lambda _: repr(dims.unknown_dim()), text)
    try:
        return parse(f"x: f32[{' '.join(text.split()) or '()'}]\nreturn x").parameters[0].type.dims
    except FormatError:
        raise InputError(f"A shape is like batch, 3, 224, 224; got {given!r:.80}.") from None


@dataclasses.dataclass(frozen=True)
class Fill:
    """A constant that a line of code makes: one of `FILLS`, in some shape."""

    kind: str
    shape: tuple[int, ...]
    dtype: DType
    seed: int = 0

    @property
    def tensor(self) -> Tensor:
        _check_constant_shape(self.shape)
        generator = np.random.default_rng(self.seed)
        if self.kind != "random":
            array = np.full(self.shape, self.kind == "ones")
        elif self.dtype.is_float:
            array = generator.normal(0, self._deviation, self.shape)
        else:
            array = generator.integers(0, 2, self.shape)
        return Tensor(np.asarray(array).astype(self.dtype.numpy))

    @property
    def code(self) -> str:
        """An expression for the same numbers, before they are converted to `dtype`."""
        if self.kind != "random":
            return f"np.{self.kind}({self.shape})"
        draw = f"normal(0, {self._deviation}," if self.dtype.is_float else "integers(0, 2,"
        return f"np.random.default_rng({self.seed}).{draw} {self.shape})"

    @property
    def _deviation(self) -> float:
        """Keeps a layer's outputs about as large as its inputs: filters lie the other way round."""
        summed = math.prod(self.shape[1:] if len(self.shape) > 2 else self.shape[:1])
        return float(f"{max(summed, 1) ** -0.5:.2g}")


def values_text(tensor: Tensor) -> str | None:
    """None for a tensor that is too large to write out. Floats get their shortest exact digits."""
    if not 0 < math.prod(tensor.type.static_shape) <= LARGEST_LITERAL:
        return None

    def text(item: Any) -> str:
        return f"[{', '.join(map(text, item))}]" if np.ndim(item) else str(item)

    return text(tensor.array.astype(tensor.type.dtype.widened.numpy))


def literal_tensor(data: Any, dtype: DType | None, beside: Sequence[TensorType] = ()) -> Tensor:
    """With no `dtype`, plain numbers take the type of the first of `beside`, if they can."""
    try:
        array = np.asarray(data)
        own = DType.of(array.dtype)
    except (ValueError, InputError):
        raise InputError(f"{data!r:.80} is not a number or an array of numbers.") from None
    if dtype is None and not hasattr(data, "dtype"):
        fitting = (t.dtype for t in beside if t.dtype.is_float or t.dtype.kind == own.kind)
        dtype = next(fitting, DType.f32 if own.is_float else own)
    with np.errstate(all="ignore"):
        converted = array.astype((dtype or own).numpy)
    if dtype and not dtype.is_float and not np.array_equal(converted, array):
        raise InputError(f"The values do not fit in {dtype}.")
    return Tensor(converted)


def reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The same elements in another shape, or a single one repeated."""
    _check_constant_shape(shape)
    array = tensor.array
    if array.size not in (1, math.prod(shape)):
        raise InputError(
            f"{array.size:,} values cannot fill the shape {shape_text(shape)}. "
            f"First set the values to one number, or to {', '.join(FILLS)}."
        )
    return Tensor(np.resize(array, shape))


def _check_constant_shape(shape: Shape) -> None:
    if not isinstance(size := dims.product(shape), int):
        raise InputError(f"A constant needs a fixed shape; got {shape_text(shape)}.")
    if size > _LARGEST_FILL:
        raise InputError(f"The shape {shape_text(shape)} is too large to fill.")
