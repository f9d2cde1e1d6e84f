import numpy as np
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.onnx.models import floats, model
from tests.support import require
from workbench import onnx_backend
from workbench.backends.opencl import OpenCLBackend

DIFFERENCE = model("g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")


def test_takes_lists_dicts_and_tensor_protos():
    a, b = floats(2, 3)
    prepared = onnx_backend.prepare(DIFFERENCE, backend="interpreter")
    for inputs in ([a, b], {"b": b, "a": a}, [numpy_helper.from_array(a), b]):
        np.testing.assert_array_equal(prepared.run(inputs)["y"], a - b)


def test_runs_one_node():
    node = helper.make_node("Softmax", ["x"], ["y"])
    zeros = np.zeros((1, 2, 2), np.float32)
    run = onnx_backend.InterpreterBackend.run_node
    assert (run(node, [zeros])[0] == 0.5).all()
    assert (run(node, [zeros], opset_version=11)[0] == 0.25).all()


def test_the_default_is_opencl_where_there_is_a_device(monkeypatch):
    require(OpenCLBackend.devices(), "an OpenCL device")
    assert onnx_backend.prepare(DIFFERENCE).executable.backend.name == "opencl"
    monkeypatch.setattr(OpenCLBackend, "devices", list)
    assert onnx_backend.prepare(DIFFERENCE).executable.backend.name == "interpreter"


def test_says_what_it_cannot_do():
    odd = model("g (float[2] x) => (float[2] y) { y = lab.Odd(x) }", domains=["lab"])
    assert onnx_backend.is_compatible(DIFFERENCE)
    assert not onnx_backend.is_compatible(odd)
    assert not onnx_backend.supports_device("CUDA:0")
    with pytest.raises(wb.WorkbenchError, match="must be 'CPU'"):
        onnx_backend.prepare(DIFFERENCE, "CUDA")
