"""Element types and the values of constants, as nGraph spells them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from workbench.ir import DType, FormatError, UnsupportedError, suggest

_DTYPES = {
    "char": DType.bool,
    "bfloat16": DType.bf16,
    "float16": DType.f16,
    "float": DType.f32,
    "double": DType.f64,
    **{f"int{bits}_t": DType[f"i{bits}"] for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": DType[f"u{bits}"] for bits in (8, 16, 32, 64)},
    "dynamic": DType.unknown,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_LARGEST_CONSTANT = 2**36  # bytes; one value can fill a tensor, so a small file may declare more
_CHUNK = 2**16


def read_dtype(spelling: Any) -> DType:
    name = spelling.get("c_type_string") if isinstance(spelling, dict) else spelling
    if not isinstance(name, str) or name not in _DTYPES:
        raise FormatError(f"{name!r:.80} is no element type. {suggest(f'{name!s:.80}', _DTYPES)}")
    return _DTYPES[name]


def dtype_name(dtype: DType) -> str:
    if dtype not in _NAMES:
        raise UnsupportedError(f"nGraph has no element type {dtype}")
    return _NAMES[dtype]


def read_values(values: list[Any] | bytes, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    """From raw bytes, a text for each element, or one text for all."""
    if dtype is DType.unknown:
        raise FormatError("a constant needs a definite element type")
    if math.prod(filter(None, shape)) * dtype.itemsize > _LARGEST_CONSTANT:
        raise FormatError(f"the shape {list(shape)} is over the limit of 64 GiB for a constant")
    size = math.prod(shape)
    if isinstance(values, bytes):
        if len(values) != size * dtype.itemsize:
            raise FormatError(f"{len(values)} bytes do not fill {dtype}{list(shape)}")
        raw = np.frombuffer(values, np.uint8 if dtype is DType.bool else dtype.numpy)
        return raw.astype(dtype.numpy).reshape(shape)
    if len(values) not in (1, size):
        raise FormatError(f"{len(values)} values do not fill the shape {list(shape)}")
    try:
        with np.errstate(over="ignore"):
            numbers = np.fromiter(
                map(float if dtype.is_float else _integer, values),
                np.float64 if dtype.is_float else dtype.numpy,
            ).astype(dtype.numpy, copy=False)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise FormatError(f"a value is not a number of type {dtype} ({error!s:.100})") from None
    return numbers.reshape(shape) if len(values) == size else np.broadcast_to(numbers[0], shape)


def _integer(text: Any) -> int:
    try:
        return int(str(text))
    except ValueError:
        exact = Decimal(text)  # such as "1.000000", from early writers
    if exact.adjusted() > 20 or exact != int(exact):
        raise ValueError(repr(text))
    return int(exact)


def value_texts(array: np.ndarray) -> Iterator[list[str]]:
    """The elements in runs, each in the fewest digits that read back exactly."""
    bits = array.view(f"u{array.itemsize}")
    flat = array.flat[:1] if array.size and bits.min() == bits.max() else array.reshape(-1)
    dtype = DType.of(array.dtype)
    for start in range(0, flat.size, _CHUNK):
        run = flat[start : start + _CHUNK]
        run = run.astype(np.uint8 if dtype is DType.bool else dtype.widened.numpy)
        texts = run.astype(str).tolist()
        for index in np.flatnonzero(~np.isfinite(run)):
            texts[index] = texts[index].upper().replace("INF", "INFINITY")
        yield texts
