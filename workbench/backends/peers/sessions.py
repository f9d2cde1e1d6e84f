"""An ONNX model in ONNX Runtime or OpenVINO, at each one's best settings for float32 latency."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from workbench.ir import UnsupportedError

Feed = Mapping[str, np.ndarray]


class PeerSession(NamedTuple):
    """`run` takes the inputs by name and gives new arrays, in the order of the model's outputs."""

    run: Callable[[Feed], list[np.ndarray]]
    version: str
    device: str


def import_peer(name: str) -> ModuleType:
    """The package "onnxruntime" or "openvino", with its telemetry off."""
    if name == "openvino":
        # OpenVINO reports its import through this package, and does without if it is missing.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        package = importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"{name} cannot be imported ({error}): `pip install {name}`."
        ) from None
    if name == "onnxruntime":
        package.disable_telemetry_events()
    return package


def open_onnxruntime(
    model: Path | bytes, extents: Mapping[str, int] | None = None, device: str = "CPU"
) -> PeerSession:
    """`extents` fixes symbolic dimensions, which lets it fold their arithmetic."""
    onnxruntime = import_peer("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 4  # its errors reach us as exceptions
    for symbol, extent in (extents or {}).items():
        options.add_free_dimension_override_by_name(symbol, extent)
    session = onnxruntime.InferenceSession(model, options, providers=[f"{device}ExecutionProvider"])
    return PeerSession(lambda feed: session.run(None, feed), onnxruntime.__version__, device)


def open_openvino(
    model: Path | bytes, shapes: Mapping[str, Sequence[int]] | None = None, device: str = "CPU"
) -> PeerSession:
    """`shapes` fixes the shapes of inputs. Left to itself, it computes in bf16 or f16 if it can."""
    openvino = import_peer("openvino")
    core = openvino.Core()
    network = core.read_model(model)
    # It drops the inputs that nothing reads.
    names = {name for port in network.inputs for name in port.get_names()}
    if shapes:
        network.reshape({name: list(shape) for name, shape in shapes.items() if name in names})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(network, device, settings).create_infer_request()
    lock = threading.Lock()  # a request takes one call at a time

    def run(feed: Feed) -> list[np.ndarray]:
        wanted = {name: array for name, array in feed.items() if name in names}
        with lock:
            return list(request.infer(wanted, share_inputs=True).to_tuple())

    return PeerSession(run, openvino.get_version().partition("-")[0], device)
