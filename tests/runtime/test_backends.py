"""The backend API, on every backend."""

import importlib.util

import numpy as np
import pytest

import workbench as wb
from tests.support import require
from workbench.runtime import backend_class, backend_names

X = np.float32([[1, -2], [3, -4]])
EXPECTED = np.maximum(X @ X, 0) + 1


@pytest.fixture(params=["interpreter", "opencl", "onnxruntime", "openvino"])
def backend(request):
    if request.param in ("onnxruntime", "openvino"):
        require(importlib.util.find_spec(request.param), request.param)
    return wb.create_backend(request.param)


@pytest.fixture
def executable(backend):
    x = wb.parameter("x", "f32", ("n", 2))
    return wb.compile(wb.Graph([x], [wb.ops.relu(x @ X) + 1]), backend)


def test_a_backend_lists_its_devices(backend):
    assert backend_class(backend.name).devices()


def test_calls_on_the_callers_own_memory(backend, executable):
    x, y = X.copy(), np.zeros((2, 2), np.float32)
    tensors = [backend.wrap(y)], [backend.wrap(x)]
    executable.call(*tensors)
    np.testing.assert_array_equal(y, EXPECTED)
    x[:] = 0
    executable.call(*tensors)
    np.testing.assert_array_equal(y, 1)


def test_dynamic_tensors_take_their_shape_from_the_call(backend, executable):
    x, y = backend.tensor("f32", (None, 2)), backend.tensor("f32")
    for rows in (2, 1):
        x.write(X[:rows])
        executable.call([y], [x])
        np.testing.assert_array_equal(y.read(), EXPECTED[:rows], strict=True)


def test_calls_are_validated(backend, executable):
    good = backend.tensor("f32", (2, 2))
    for outputs, inputs, message in [
        ([good], [], "1 input, but got 0"),
        ([good], [backend.tensor("i32", (2, 2))], r"'x' is f32\[n, 2\], but got i32"),
        ([good], [backend.tensor("f32")], "Nothing has been written"),
        ([good], [X], "needs a tensor"),
        ([backend.tensor("f32", (5, 2))], [good], r"cannot hold shape \[2, 2\]"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            executable.call(outputs, inputs)


def test_a_saved_executable_loads_without_its_passes(executable, tmp_path, monkeypatch):
    wb.save(executable, tmp_path / "saved.wbg")
    monkeypatch.setattr("workbench.rewrite.manager._run_pass", None)
    loaded = wb.load_executable(tmp_path / "saved.wbg")
    assert loaded.backend.name == executable.backend.name
    assert [k.name for k in loaded.kernels] == [k.name for k in executable.kernels]
    np.testing.assert_array_equal(loaded(X)[0], EXPECTED)


def test_a_released_executable_says_so(executable):
    with executable:
        np.testing.assert_array_equal(executable(X)[0], EXPECTED)
    with pytest.raises(wb.WorkbenchError, match="released"):
        executable(X)


def test_the_interpreter_counts_each_node():
    graph = wb.parse("x: f32[n, 2]\nproduct = MatMul(x, x)\ny = Relu(product)")
    profile = wb.compile(graph, "interpreter").profile(X, iterations=3)
    counted = [
        (c.origins, c.calls, c.flops, c.bytes, len(c.time.samples)) for c in profile.counters
    ]
    assert counted == [(("product",), 1, 16, 48, 3), (("y",), 1, 4, 32, 3)]


def test_another_package_joins_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "tagged.py").write_text(
        "from workbench.runtime import Interpreter\n"
        "class Tagged(Interpreter):\n"
        "    name = 'tagged'\n"
        "    def __init__(self, tag=''): self.tag = tag\n"
    )
    info = tmp_path / "tagged-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: tagged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[workbench.backends]\ntagged = tagged:Tagged\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "tagged" in backend_names()
    executable = wb.compile(wb.parse("x: f32[()]\ny = Negative(x)"), "TAGGED:a:b")
    assert (executable.backend.tag, executable(2)[0]) == ("a:b", -2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "opncl"}, "Did you mean 'opencl'"),
        ({"backend": "interpreter", "target": "gpu"}, "'target'"),
        ({"backend": "onnxruntime:Abacus"}, "no device 'Abacus'"),
    ],
)
def test_wrong_backend_arguments_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.compile(wb.parse("x: f32[1]\ny = Relu(x)"), **options)


def test_every_op_that_cannot_run_is_listed_at_once():
    class Warp(wb.ops.Op):
        def infer(self, x):
            return x

    class Weft(Warp):
        pass

    x = wb.parameter("x", "f32", (1,))
    with pytest.raises(wb.WorkbenchError, match=r"Warp \(2, .*Weft \(1, "):
        wb.compile(wb.Graph([x], [Weft()(Warp()(Warp()(x)))]), "interpreter")


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        ("i8", [200]),
        ("i8", np.int64([-129])),
        ("u8", [-1]),
        ("i64", np.uint64([2**63])),
        ("i4", np.int8([8])),
        ("i32", [1.5]),
        ("i32", np.float32([1])),
        ("f32", np.int64([1])),
        ("bool", [2]),
        ("f32", ["1"]),
        ("f32", [1j]),
        ("f32", [[1], [1, 2]]),
    ],
)
def test_a_tensor_refuses_what_a_call_refuses_and_keeps_its_data(backend, dtype, data):
    x, tensor = wb.parameter("x", dtype, (1,)), backend.tensor(dtype)
    tensor.write([1, 0])
    for take in (wb.compile(wb.Graph([x], [x]), "interpreter"), tensor.write):
        with pytest.raises(wb.WorkbenchError, match="do not fit|but got|not an array of numbers"):
            take(data)
    assert tensor.read().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("dtype", "data"),
    [("u8", [255]), ("i4", np.int64([-8])), ("i32", [2.0]), ("bf16", np.float16([3]))],
)
def test_a_tensor_takes_what_a_call_takes(backend, dtype, data):
    tensor = backend.tensor(dtype, (1,))
    tensor.write(data)
    assert tensor.read().tolist() == list(data)
