"""Reading arrays that were recorded elsewhere: an .npz file, or a folder as ONNX's tests have."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.common.files import as_path
from workbench.comparison.reference import Recorded
from workbench.comparison.sides import counterparts
from workbench.formats.arrays import read_npz
from workbench.ir import DType, FormatError, Graph, InputError


def is_test_folder(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and as_path(item).is_dir()


def is_recording(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return is_test_folder(item) or as_path(item).suffix.lower() == ".npz"
    return isinstance(item, Mapping | list | tuple | np.ndarray)


def read_arrays(item: Any, role: str) -> Any:
    """A dict or a list for a path, and anything else as it is. `role` is "input" or "output"."""
    if not isinstance(item, str | os.PathLike):
        return item
    path = as_path(item)
    if not path.is_dir():
        return read_npz(path, f"{role}s")
    folder = path / "test_data_set_0" if (path / "test_data_set_0").is_dir() else path
    files = (folder / f"{role}_{number}.pb" for number in itertools.count())
    found = [_read_tensor(file) for file in itertools.takewhile(Path.exists, files)]
    if not found and not (role == "input" and (folder / "output_0.pb").exists()):
        raise FormatError(f"{folder} has no {role}_0.pb, as a folder of ONNX's tests does.")
    by_name = dict(found)
    return by_name if len(by_name) == len(found) and all(by_name) else [x for _, x in found]


def as_recorded(item: Any, model: Graph) -> Recorded:
    """A list holds the outputs in order. Names may be those of inner tensors too."""
    arrays = read_arrays(item, "output")
    if not isinstance(arrays, Mapping):
        listed = [arrays] if isinstance(arrays, np.ndarray) else arrays
        if len(listed) != len(model.results):
            counts = f"{len(model.results)} outputs, but {len(listed)} were recorded"
            raise InputError(f"The model has {counts}.")
        arrays = dict(zip(model.output_names, listed, strict=True))
    arrays = {name: _as_array(name, data) for name, data in arrays.items()}
    inner = {name for node in model.order for name in (node.name, *sum(node.tensor_names, ()))}
    outputs = [name for name in arrays if name in model.output_names or name not in inner]
    if not counterparts(model.output_names, outputs) and inner.isdisjoint(arrays):
        have, want = _listed(list(arrays)), _listed(model.output_names)
        raise InputError(f"No recorded array ({have}) is named as an output is ({want}).")
    return Recorded(arrays, outputs)


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*map(repr, names[:4]), *["..."] * (len(names) > 4)])


def _as_array(name: str, data: Any) -> np.ndarray:
    try:
        DType.of((array := np.asarray(data)).dtype)
    except (ValueError, TypeError, InputError):
        raise InputError(f"The recorded value {name!r} is not an array of numbers.") from None
    return array


def _read_tensor(file: Path) -> tuple[str, np.ndarray]:
    from google.protobuf.message import DecodeError
    from onnx import TensorProto, numpy_helper

    try:
        proto = TensorProto.FromString(file.read_bytes())
        if proto.data_location == TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        return proto.name, numpy_helper.to_array(proto)
    except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
        raise FormatError(f"Cannot read a tensor from {file}: {error}") from None
