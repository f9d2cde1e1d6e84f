"""Element types."""

from __future__ import annotations

import enum
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from workbench.common.errors import InputError, suggest


class DType(enum.Enum):
    """The type of a tensor's elements. In memory, one narrower than a byte takes a whole byte."""

    bool = ("bool", "bool", 8)
    i2 = ("int2", "signed", 2)
    i4 = ("int4", "signed", 4)
    i8 = ("int8", "signed", 8)
    i16 = ("int16", "signed", 16)
    i32 = ("int32", "signed", 32)
    i64 = ("int64", "signed", 64)
    u2 = ("uint2", "unsigned", 2)
    u4 = ("uint4", "unsigned", 4)
    u8 = ("uint8", "unsigned", 8)
    u16 = ("uint16", "unsigned", 16)
    u32 = ("uint32", "unsigned", 32)
    u64 = ("uint64", "unsigned", 64)
    f4e2m1 = ("float4_e2m1fn", "float", 4)
    f6e2m3 = ("float6_e2m3fn", "float", 6)
    f6e3m2 = ("float6_e3m2fn", "float", 6)
    f8e4m3fn = ("float8_e4m3fn", "float", 8)
    f8e4m3fnuz = ("float8_e4m3fnuz", "float", 8)
    f8e5m2 = ("float8_e5m2", "float", 8)
    f8e5m2fnuz = ("float8_e5m2fnuz", "float", 8)
    f8e8m0 = ("float8_e8m0fnu", "float", 8)
    bf16 = ("bfloat16", "float", 16)
    f16 = ("float16", "float", 16)
    f32 = ("float32", "float", 32)
    f64 = ("float64", "float", 64)
    unknown = ("void", "unknown", 0)  # what an op that we do not know produces

    def __init__(
        self,
        numpy_name: str,
        kind: Literal["bool", "signed", "unsigned", "float", "unknown"],
        bits: int,
    ) -> None:
        self.numpy_name = numpy_name
        self.kind = kind
        self.bits = bits
        self.itemsize = -(-bits // 8)
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # only when needed: it takes longer to import than all the rest

        return np.dtype(getattr(ml_dtypes, self.numpy_name))

    @staticmethod
    def of(spec: Any) -> DType:
        """Take a DType, one of our names ("f32"), or anything that NumPy takes as a dtype."""
        if isinstance(spec, DType):
            return spec
        # Our names come first: to NumPy, "i8" means eight bytes.
        if isinstance(spec, str) and spec in DType.__members__:
            return DType[spec]
        if isinstance(spec, str) and spec in _BY_NUMPY_NAME:
            return _BY_NUMPY_NAME[spec]
        try:
            if spec is not None:
                return _from_numpy(np.dtype(spec))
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
        if self.is_integer:
            lowest = -(2 ** (self.bits - 1)) if self.kind == "signed" else 0
            return lowest, lowest + 2**self.bits - 1
        if not self.is_float:
            return False, True
        return float(self.finfo.min), float(self.finfo.max)

    @property
    def finfo(self) -> np.finfo[Any]:
        """The precision and range of a float type."""
        if hasattr(np, self.numpy_name):
            return np.finfo(self.numpy)
        from ml_dtypes import finfo

        return finfo(self.numpy)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own hash runs Python code, and types are hashed often


_BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DType if dtype is not DType.unknown}


@cache
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    return _BY_NUMPY_NAME[dtype.name]
