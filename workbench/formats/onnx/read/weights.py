"""The data of tensors: inside the model, or in files beside it that are read on demand."""

from __future__ import annotations

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from workbench.formats.onnx.types import check_size, dtype_of
from workbench.formats.onnx_file import OnnxFile
from workbench.ir import DType, FormatError, LazyTensor, Tensor, TensorType


class Weights:
    """Reads tensors for the model in `file`, which is None for a model that is only in memory."""

    def __init__(self, file: OnnxFile | None = None) -> None:
        self._file = file

    def read(self, proto: TensorProto) -> Tensor | None:
        """None if the elements are not numbers."""
        dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
        if dtype is DType.unknown:
            return None
        size = (check_size(shape, proto.name) * dtype.bits + 7) // 8
        type = TensorType(dtype, shape)
        stored = type if dtype.bits >= 8 else TensorType(DType.u8, (size,))
        if proto.data_location == TensorProto.EXTERNAL:
            tensor = self._external(proto, stored, size)
        elif proto.HasField("raw_data"):
            tensor = self._embedded(proto, stored, size)
        else:
            return Tensor(_decoded(proto))
        if stored is type:
            return tensor
        code = proto.data_type

        def unpack() -> np.ndarray:
            packed = tensor.array.tobytes()
            return _decoded(TensorProto(data_type=code, dims=shape, raw_data=packed))

        return Tensor(unpack()) if type.can_carry_content else LazyTensor(type, unpack, [tensor])

    def read_sparse(self, proto: SparseTensorProto) -> Tensor:
        name, shape = proto.values.name, tuple(proto.dims)
        count = check_size(shape, name)
        values, indices = self.read(proto.values), self.read(proto.indices)
        if values is None or indices is None:
            raise FormatError(f"The sparse tensor {name!r} does not hold numbers.")
        try:
            places = indices.array
            flat = np.ravel_multi_index(places.T, shape) if places.ndim == 2 else places
            dense = np.zeros(count, values.array.dtype)
            dense[flat] = values.array
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise FormatError(f"The sparse tensor {name!r} cannot be read: {error}") from None
        return Tensor(dense.reshape(shape))

    def _external(self, proto: TensorProto, stored: TensorType, size: int) -> Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, offset = entries.get("location", ""), entries.get("offset") or "0"
        if not offset.isdecimal():
            raise FormatError(f"Tensor {proto.name!r} has the offset {offset!r} in its file.")
        if self._file is None:
            raise FormatError(
                f"Tensor {proto.name!r} is in the file {location!r}, but a model in memory has no "
                "folder to find it in. Load the model by its path."
            )
        file, start = self._file.data_file(location, proto.name), int(offset)
        if start + size > file.size:
            raise FormatError(
                f"The weights file {location!r} is too short: it has {file.size:,} bytes, and "
                f"tensor {proto.name!r} ends at {start + size:,}. Was it copied in full?"
            )
        return file.tensor(stored, start)

    def _embedded(self, proto: TensorProto, stored: TensorType, size: int) -> Tensor:
        raw = proto.raw_data
        cut = self._file.cut.get(raw) if self._file and len(raw) != size else None
        data = np.frombuffer(raw, np.uint8) if cut is None else cut
        if len(data) != size:
            declared = TensorType(dtype_of(proto.data_type), tuple(proto.dims))
            raise FormatError(
                f"Tensor {proto.name!r} is {declared}, which takes {size:,} bytes, "
                f"but it has {len(data):,}."
            )
        tensor = Tensor(
            data.view(stored.dtype.numpy.newbyteorder("<")).reshape(stored.static_shape)
        )
        if cut is not None:
            tensor.cache_key = stored, raw
        return tensor


def _decoded(proto: TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(
            f"The data of tensor {proto.name!r} does not fit its type: {error}"
        ) from None
