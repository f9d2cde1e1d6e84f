"""Element types."""

from __future__ import annotations

import enum
from typing import Any, Literal

import ml_dtypes
import numpy as np

from workbench.ir.errors import InputError, suggest


class DType(enum.Enum):
    """The type of a tensor's elements. In memory, one narrower than a byte takes a whole byte."""

    bool = (np.bool_, "bool", 8)
    i2 = (ml_dtypes.int2, "signed", 2)
    i4 = (ml_dtypes.int4, "signed", 4)
    i8 = (np.int8, "signed", 8)
    i16 = (np.int16, "signed", 16)
    i32 = (np.int32, "signed", 32)
    i64 = (np.int64, "signed", 64)
    u2 = (ml_dtypes.uint2, "unsigned", 2)
    u4 = (ml_dtypes.uint4, "unsigned", 4)
    u8 = (np.uint8, "unsigned", 8)
    u16 = (np.uint16, "unsigned", 16)
    u32 = (np.uint32, "unsigned", 32)
    u64 = (np.uint64, "unsigned", 64)
    f4e2m1 = (ml_dtypes.float4_e2m1fn, "float", 4)
    f6e2m3 = (ml_dtypes.float6_e2m3fn, "float", 6)
    f6e3m2 = (ml_dtypes.float6_e3m2fn, "float", 6)
    f8e4m3fn = (ml_dtypes.float8_e4m3fn, "float", 8)
    f8e4m3fnuz = (ml_dtypes.float8_e4m3fnuz, "float", 8)
    f8e5m2 = (ml_dtypes.float8_e5m2, "float", 8)
    f8e5m2fnuz = (ml_dtypes.float8_e5m2fnuz, "float", 8)
    f8e8m0 = (ml_dtypes.float8_e8m0fnu, "float", 8)
    bf16 = (ml_dtypes.bfloat16, "float", 16)
    f16 = (np.float16, "float", 16)
    f32 = (np.float32, "float", 32)
    f64 = (np.float64, "float", 64)
    unknown = (np.void, "unknown", 0)  # what an op that we do not know produces

    def __init__(
        self,
        scalar: type,
        kind: Literal["bool", "signed", "unsigned", "float", "unknown"],
        bits: int,
    ) -> None:
        self.numpy: np.dtype[Any] = np.dtype(scalar)
        self.kind = kind
        self.bits = bits
        self.itemsize = self.numpy.itemsize
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")

    @staticmethod
    def of(spec: Any) -> DType:
        """Take a DType, one of our names ("f32"), or anything that NumPy takes as a dtype."""
        if isinstance(spec, DType):
            return spec
        # Our names come first: to NumPy, "i8" means eight bytes.
        if isinstance(spec, str) and spec in DType.__members__:
            return DType[spec]
        try:
            if spec is not None:
                return _BY_NUMPY[np.dtype(spec).newbyteorder("=")]
        except (TypeError, ValueError, KeyError):
            pass
        raise InputError(f"Unknown element type {spec!r}. {suggest(spec, DType.__members__)}")

    @property
    def widened(self) -> DType:
        """The type that arithmetic on this one is done in; it holds every value exactly."""
        if self.is_float and self.bits < 32:
            return DType.f32
        if self.is_integer and self.bits < 8:
            return DType.i8 if self.kind == "signed" else DType.u8
        return self

    @property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and the highest finite value."""
        if self.is_float:
            floats = ml_dtypes.finfo(self.numpy)
            return float(floats.min), float(floats.max)
        if self.is_integer:
            integers = ml_dtypes.iinfo(self.numpy)
            return int(integers.min), int(integers.max)
        return False, True

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own hash runs Python code, and types are hashed often


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype is not DType.unknown}
