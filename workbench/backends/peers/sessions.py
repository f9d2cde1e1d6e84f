"""An ONNX model that another engine has loaded, and the import of that engine."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from workbench.backends.tbb import load_newest_tbb
from workbench.ir import UnsupportedError

Feed = Mapping[str, np.ndarray]


class PeerSession(NamedTuple):
    """`run` takes the inputs by name and gives new arrays, in the order of the model's outputs.

    Arrays have the model's element types, with one element to a byte where those are narrower.
    `precision` is the type in which the engine multiplies the model's f32 values.
    """

    run: Callable[[Feed], list[np.ndarray]]
    version: str
    device: str
    precision: str = "f32"


def import_peer(name: str, is_alone: bool = False) -> ModuleType:
    """The package "onnxruntime", "onnxruntime_genai" or "openvino", with its telemetry off.

    `is_alone` promises that this process will use no OpenCL, so OpenVINO keeps its own oneTBB.
    """
    is_onnx_runtime = name.startswith("onnxruntime")
    if is_onnx_runtime:
        # It reads this as it loads, and by then has made a device id and started its uploader.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    elif name not in sys.modules:
        # OpenVINO reports its import through this package, and does without if it is missing.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        if not is_alone:
            load_newest_tbb()
    try:
        package = importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"{name} cannot be imported ({error}): `pip install {name}`."
        ) from None
    if is_onnx_runtime:
        package.disable_telemetry_events()  # for Windows' tracing, and after an earlier import
    return package
