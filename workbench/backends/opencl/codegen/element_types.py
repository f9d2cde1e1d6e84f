"""How each element type is spelt, loaded, stored and converted in OpenCL C, at any vector width.

Narrow floats are stored as they are and computed as `float`. A boolean is a `uchar`, 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.ir import DType

_C_TYPES = {
    DType.bool: "uchar",
    DType.i8: "char",
    DType.i16: "short",
    DType.i32: "int",
    DType.i64: "long",
    DType.u8: "uchar",
    DType.u16: "ushort",
    DType.u32: "uint",
    DType.u64: "ulong",
    DType.f32: "float",
    DType.f64: "double",
}
_MASK_TYPES = {1: "char", 2: "short", 4: "int", 8: "long"}


def computing_type(dtype: DType, width: int = 1) -> str:
    return _C_TYPES[dtype.widened] + _suffix(width)


def stored_type(dtype: DType) -> str:
    if dtype in _C_TYPES:
        return _C_TYPES[dtype]
    return {DType.f16: "half", DType.bf16: "ushort"}.get(dtype, "uchar")


def mask_type(dtype: DType, width: int) -> str:
    """The type of a condition that selects between values of `dtype`."""
    return _MASK_TYPES[dtype.widened.itemsize] + _suffix(width)


def is_narrow_float(dtype: DType) -> bool:
    """Whether converting to `dtype` needs `common/narrow_floats.cl`."""
    return dtype.is_float and dtype.bits < 32


def literal(value: float | np.generic | np.ndarray, dtype: DType) -> str:
    """A scalar of the computing type of `dtype`."""
    name = computing_type(dtype)
    if not dtype.is_float:
        number = int(value)
        if number == -(2**63):
            return "LONG_MIN"
        return f"(({name}){number}{'UL' if number >= 2**63 else ''})"
    with np.errstate(over="ignore"):
        real = dtype.widened.numpy.type(value)
    if np.isfinite(real):
        return f"({real!s}{'' if dtype is DType.f64 else 'f'})"
    return f"(({name}){'NAN' if np.isnan(real) else '-INFINITY' if real < 0 else 'INFINITY'})"


def extremes(dtype: DType) -> tuple[str, str]:
    """The identities of the maximum and of the minimum."""
    low, high = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    return literal(low, dtype), literal(high, dtype)


def lane(vector: str, index: int, width: int) -> str:
    return vector if width == 1 else f"({vector}).s{index:x}"


def from_lanes(scalar_type: str, width: int, make: Callable[[int], str]) -> str:
    """A vector whose lane `index` is `make(index)`."""
    return f"({scalar_type}{_suffix(width)})({', '.join(map(make, range(width)))})"


def load(dtype: DType, pointer: str, index: str, width: int = 1) -> str:
    """An expression for `width` adjacent elements, in the computing type."""
    if dtype is DType.f16:
        return f"vload_half{_suffix(width)}(0, {pointer} + ({index}))"
    raw = f"{pointer}[{index}]" if width == 1 else f"vload{width}(0, {pointer} + ({index}))"
    return _decoded(dtype, raw, width)


def store(dtype: DType, pointer: str, index: str, value: str, width: int = 1) -> str:
    """An expression that stores `value`, which is of the computing type."""
    if dtype is DType.f16:
        return f"vstore_half{_suffix(width)}_rte({value}, 0, {pointer} + ({index}))"
    raw = _encoded(dtype, value, width)
    if width == 1:
        return f"{pointer}[{index}] = {raw}"
    return f"vstore{width}({raw}, 0, {pointer} + ({index}))"


def converted(value: str, source: DType, target: DType, width: int = 1) -> str:
    """`value` as NumPy's `astype` gives it, in the computing type of `target`."""
    if target is DType.bool:
        return truth(f"{value} != {literal(0, source)}", width)
    if source.is_float and target.is_integer and target.bits < 32:
        value = f"convert_int{_suffix(width)}({value})"  # wraps, as it does on the host
    value = f"convert_{computing_type(target, width)}({value})"
    if target is DType.f16:
        return from_lanes("float", width, lambda i: f"rounded_to_f16({lane(value, i, width)})")
    return _decoded(target, _encoded(target, value, width), width)


def truth(comparison: str, width: int) -> str:
    """A comparison as a boolean. A true vector comparison is -1, and a true scalar one 1."""
    if width == 1:
        return f"(uchar)({comparison})"
    return f"(convert_uchar{width}({comparison}) & (uchar)1)"


def _decoded(dtype: DType, raw: str, width: int) -> str:
    if dtype in _C_TYPES:
        return raw
    if dtype is DType.bf16:
        return f"as_float{_suffix(width)}(convert_uint{_suffix(width)}({raw}) << 16)"
    if dtype.is_float:
        return from_lanes("float", width, lambda i: f"from_{dtype}({lane(raw, i, width)})")
    low_bits = f"convert_{computing_type(dtype, width)}({raw} & (uchar){2**dtype.bits - 1})"
    if dtype.kind == "unsigned":
        return low_bits
    sign = f"(char){2 ** (dtype.bits - 1)}"
    return f"(({low_bits} ^ {sign}) - {sign})"


def _encoded(dtype: DType, value: str, width: int) -> str:
    if dtype in _C_TYPES:
        return value
    if dtype is DType.bf16:
        return f"convert_ushort{_suffix(width)}(BF16_BITS({_suffix(width)}, ({value})))"
    if dtype.is_float:
        return from_lanes(
            stored_type(dtype), width, lambda i: f"to_{dtype}({lane(value, i, width)})"
        )
    return f"(convert_uchar{_suffix(width)}({value}) & (uchar){2**dtype.bits - 1})"


def _suffix(width: int) -> str:
    return "" if width == 1 else str(width)
