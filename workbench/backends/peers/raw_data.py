"""Arrays as the engines' raw bytes, for the element types that NumPy itself lacks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.ir import DType


def to_raw(array: np.ndarray) -> bytes:
    """Elements narrower than a byte are packed, the first into the lowest bits."""
    from onnx import numpy_helper

    return numpy_helper.from_array(array).raw_data


def from_raw(data: bytes, dtype: DType, shape: Sequence[int]) -> np.ndarray:
    from onnx import TensorProto, helper, numpy_helper

    code = helper.np_dtype_to_tensor_dtype(dtype.numpy)
    return np.array(numpy_helper.to_array(TensorProto(data_type=code, dims=shape, raw_data=data)))
