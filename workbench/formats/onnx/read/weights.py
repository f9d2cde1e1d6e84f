"""The data of tensors: inside the model, or in files beside it that are read on demand."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from workbench.formats.detection import LFS_POINTER
from workbench.formats.onnx.types import check_size, dtype_of
from workbench.ir import DType, FormatError, LazyTensor, Tensor, TensorType
from workbench.ir.file_tensor import EAGER_BYTES, DataFile


class Weights:
    """Reads tensors for the model at `path`, which is None for a model that is only in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._files: dict[str, DataFile] = {}
        self._eager_bytes = EAGER_BYTES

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
            tensor = _embedded(proto, stored, size)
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
        if location not in self._files:
            self._files[location] = self._open(location, proto.name)
        file, start = self._files[location], int(offset)
        if start + size > file.size:
            raise FormatError(
                f"The weights file {location!r} is too short: it has {file.size:,} bytes, and "
                f"tensor {proto.name!r} ends at {start + size:,}. Was it copied in full?"
            )
        return file.tensor(stored, start)

    def _open(self, location: str, tensor: str) -> DataFile:
        if self._path is None:
            raise FormatError(
                f"Tensor {tensor!r} is in the file {location!r}, but a model in memory has no "
                "folder to find it in. Load the model by its path."
            )
        file = self._path.parent / location
        if "\0" in location or not self._is_beside_model(file):
            raise FormatError(
                f"Tensor {tensor!r} is in {location!r}, which is outside the model's folder."
            )
        if not file.is_file():
            raise FormatError(f"The weights file {file} is missing. Keep it beside the model.")
        try:
            opened = DataFile(file, self._eager_bytes)
        except OSError as error:
            raise FormatError(f"Cannot read the weights file {file}: {error.strerror}.") from None
        if opened.is_in_memory:
            self._eager_bytes -= opened.size
        if opened.read(0, min(len(LFS_POINTER), opened.size)).tobytes() == LFS_POINTER.encode():
            raise FormatError(
                f"The weights file {location!r} is a Git LFS pointer; fetch it with `git lfs pull`."
            )
        return opened

    def _is_beside_model(self, file: Path) -> bool:
        assert self._path is not None
        folder, target = Path(os.path.abspath(self._path.parent)), Path(os.path.realpath(file))
        if not Path(os.path.abspath(file)).is_relative_to(folder):
            return False
        # A download cache links the model and its weights alike into one folder of blobs.
        return (
            target.is_relative_to(folder.resolve()) or target.parent == self._path.resolve().parent
        )


def _embedded(proto: TensorProto, stored: TensorType, size: int) -> Tensor:
    data = proto.raw_data
    if len(data) != size:
        declared = TensorType(dtype_of(proto.data_type), tuple(proto.dims))
        raise FormatError(
            f"Tensor {proto.name!r} is {declared}, which takes {size:,} bytes, "
            f"but it has {len(data):,}."
        )
    array = np.frombuffer(data, stored.dtype.numpy.newbyteorder("<"))
    return Tensor(array.reshape(stored.static_shape))


def _decoded(proto: TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(
            f"The data of tensor {proto.name!r} does not fit its type: {error}"
        ) from None
