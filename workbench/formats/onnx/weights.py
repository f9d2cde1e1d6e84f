"""The data of tensors: inside the model, or memory-mapped from files beside it."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from workbench.formats.detection import LFS_POINTER
from workbench.formats.onnx.types import check_size, dtype_of
from workbench.ir import DType, FormatError, LazyTensor, Tensor, TensorType


class Weights:
    """Reads tensors for the model at `path`, which is None for a model that is only in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._maps: dict[str, Any] = {}

    def read(self, proto: TensorProto) -> Tensor | None:
        """None if the elements are not numbers."""
        dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
        if dtype is DType.unknown:
            return None
        size = (check_size(shape, proto.name) * dtype.bits + 7) // 8
        if proto.data_location == TensorProto.EXTERNAL:
            data: bytes | memoryview = self._mapped(proto, size)
        elif proto.HasField("raw_data"):
            data = proto.raw_data
        else:
            return Tensor(_decoded(proto))
        if len(data) != size:
            raise FormatError(
                f"Tensor {proto.name!r} is {TensorType(dtype, shape)}, which takes {size:,} bytes, "
                f"but it has {len(data):,}."
            )
        if dtype.bits >= 8:
            return Tensor(np.frombuffer(data, dtype.numpy.newbyteorder("<")).reshape(shape))
        code = proto.data_type

        def unpack() -> np.ndarray:
            return _decoded(TensorProto(data_type=code, dims=shape, raw_data=bytes(data)))

        type = TensorType(dtype, shape)
        return Tensor(unpack()) if type.can_carry_content else LazyTensor(type, unpack)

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

    def _mapped(self, proto: TensorProto, size: int) -> memoryview:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, offset = entries.get("location", ""), entries.get("offset") or "0"
        if not offset.isdecimal():
            raise FormatError(f"Tensor {proto.name!r} has the offset {offset!r} in its file.")
        if location not in self._maps:
            self._maps[location] = self._map(location, proto.name)
        whole, start = self._maps[location], int(offset)
        if whole[: len(LFS_POINTER)] == LFS_POINTER.encode():
            raise FormatError(
                f"The weights file {location!r} is a Git LFS pointer; fetch it with `git lfs pull`."
            )
        if start + size > len(whole):
            raise FormatError(
                f"The weights file {location!r} is too short: it has {len(whole):,} bytes, and "
                f"tensor {proto.name!r} ends at {start + size:,}. Was it copied in full?"
            )
        return memoryview(whole)[start : start + size]

    def _map(self, location: str, tensor: str) -> Any:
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
            with file.open("rb") as opened:
                is_empty = os.fstat(opened.fileno()).st_size == 0
                return b"" if is_empty else mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise FormatError(f"Cannot read the weights file {file}: {error.strerror}.") from None

    def _is_beside_model(self, file: Path) -> bool:
        assert self._path is not None
        folder, target = Path(os.path.abspath(self._path.parent)), Path(os.path.realpath(file))
        if not Path(os.path.abspath(file)).is_relative_to(folder):
            return False
        # A download cache links the model and its weights alike into one folder of blobs.
        return (
            target.is_relative_to(folder.resolve()) or target.parent == self._path.resolve().parent
        )


def _decoded(proto: TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(
            f"The data of tensor {proto.name!r} does not fit its type: {error}"
        ) from None
