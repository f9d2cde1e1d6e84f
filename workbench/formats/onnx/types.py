"""Element types and tensor types, as ONNX spells them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import TypeProto

from workbench.ir import DType, FormatError, TensorType
from workbench.ir.limits import MAX_ELEMENTS, MAX_RANK

_NAMES = {
    DType.bool: "BOOL",
    DType.i2: "INT2",
    DType.i4: "INT4",
    DType.i8: "INT8",
    DType.i16: "INT16",
    DType.i32: "INT32",
    DType.i64: "INT64",
    DType.u2: "UINT2",
    DType.u4: "UINT4",
    DType.u8: "UINT8",
    DType.u16: "UINT16",
    DType.u32: "UINT32",
    DType.u64: "UINT64",
    DType.f4e2m1: "FLOAT4E2M1",
    DType.f6e2m3: "FLOAT6E2M3",
    DType.f6e3m2: "FLOAT6E3M2",
    DType.f8e4m3fn: "FLOAT8E4M3FN",
    DType.f8e4m3fnuz: "FLOAT8E4M3FNUZ",
    DType.f8e5m2: "FLOAT8E5M2",
    DType.f8e5m2fnuz: "FLOAT8E5M2FNUZ",
    DType.f8e8m0: "FLOAT8E8M0",
    DType.bf16: "BFLOAT16",
    DType.f16: "FLOAT16",
    DType.f32: "FLOAT",
    DType.f64: "DOUBLE",
    DType.unknown: "UNDEFINED",
}
# An older onnx package lacks the newest types.
CODES: dict[DType, int] = {
    dtype: getattr(onnx.TensorProto, name)
    for dtype, name in _NAMES.items()
    if hasattr(onnx.TensorProto, name)
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}

# What exporters write for "any extent". Two of these are not the same extent.
_ANONYMOUS = {"", "?", "*", "-1", "None", "none", "null", "unk", "unknown", "dynamic"}


def dtype_of(code: int) -> DType:
    """Strings and complex numbers are `unknown` to us."""
    return _DTYPES.get(code, DType.unknown)


def schema_name(dtype: DType) -> str:
    """How an op's schema lists this type."""
    return f"tensor({_NAMES[dtype].lower()})"


def declared_shape(proto: TypeProto) -> tuple[int | str | None, ...] | None:
    if not proto.tensor_type.HasField("shape"):
        return None
    return tuple(map(_extent, proto.tensor_type.shape.dim))


def _extent(dim: Any) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in _ANONYMOUS else dim.dim_param


def read_type(proto: TypeProto, name: str) -> TensorType:
    shape = declared_shape(proto)
    check_size(shape or (), name)
    return TensorType.of(dtype_of(proto.tensor_type.elem_type), shape)


def check_size(shape: Sequence[Any], name: str) -> int:
    """The product of the fixed extents, if they are within our limits."""
    if len(shape) > MAX_RANK:
        raise FormatError(f"Tensor {name!r} has rank {len(shape)}; the limit is {MAX_RANK}.")
    count = reach = 1
    for extent in shape:
        if isinstance(extent, int):
            if extent < 0:
                raise FormatError(f"Tensor {name!r} has a negative extent: {list(shape)}.")
            count, reach = count * extent, reach * max(extent, 1)
    if reach > MAX_ELEMENTS:
        raise FormatError(
            f"Tensor {name!r} is declared with the shape {list(shape)}, "
            f"which is over the limit of {MAX_ELEMENTS:,} elements."
        )
    return count


def type_proto(dtype: DType, shape: Sequence[Any] | None) -> TypeProto:
    """An extent is an int, a name, or anything else if it is unknown."""
    proto = TypeProto()
    if dtype is not DType.unknown:
        extents = shape and [n if isinstance(n, int | str) else None for n in shape]
        proto = onnx.helper.make_tensor_type_proto(CODES[dtype], extents)
    return proto


def first_opset_with(dtype: DType) -> int:
    if dtype is DType.f8e8m0:
        return 24
    return ({8: 19, 6: 28, 4: 23} if dtype.is_float else {4: 21, 2: 25}).get(dtype.bits, 1)
