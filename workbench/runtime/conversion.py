"""What a caller may give where an array of some element type is wanted."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ir import DType, InputError


def as_array_of(wanted: DType, data: Any, subject: str) -> np.ndarray:
    """`data` with that element type, if no more than rounding is lost. Errors name `subject`."""
    if type(data) is np.ndarray and data.dtype == wanted.numpy:
        return data
    try:
        array = np.asarray(_from_torch(data) if hasattr(data, "detach") else data)
        given = DType.of(array.dtype)
    except (InputError, TypeError, ValueError, RuntimeError):
        raise InputError(f"{subject} is not an array of numbers: {data!r:.60}") from None
    if wanted is DType.unknown:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.numpy, copy=False)
    is_plain_data = not hasattr(data, "dtype")  # the numbers in a list have no type to respect
    if given is wanted or (wanted.is_float and (given.is_float or is_plain_data)):
        return converted
    if is_plain_data or (wanted.is_integer and given.is_integer):
        if np.array_equal(converted, array):
            return converted
        raise InputError(f"{subject} holds values that do not fit its type, {wanted}.")
    raise InputError(f"{subject} takes {wanted} ({wanted.numpy}), but got {array.dtype}.")


def _from_torch(tensor: Any) -> Any:
    """NumPy reads neither a tensor that wants gradients, nor one of bf16."""
    plain = tensor.detach()
    return plain.float() if str(plain.dtype) == "torch.bfloat16" else plain
