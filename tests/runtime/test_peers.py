"""ONNX Runtime and OpenVINO as backends: element types, devices and telemetry."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import pytest

import workbench as wb
from workbench.backends.peers import PEERS, import_peer, installed_peers
from workbench.ir import DeviceError, DType, RunError, UnsupportedError

BOTH = ["bf16", "f8e4m3fn", "f8e5m2", "f8e8m0", "i4", "u4", "f16", "f64", "i64", "u8"]
TYPES = [
    *(("onnxruntime", name) for name in [*BOTH, "f8e4m3fnuz", "f8e5m2fnuz", "i2", "u2"]),
    *(("openvino", name) for name in [*BOTH, "f4e2m1"]),
]


def relu():
    x = wb.parameter("x", "f32", (2,))
    return wb.Graph([x], [wb.ops.relu(x)])


def values_of(dtype):
    """An odd count, so that a packed type's last byte is half empty."""
    values = [1, 0, 1, 1, 0] if dtype.bits == 2 else [1, 2, 4, 2, 1]
    signs = [-1, 1, 1, -1, -1] if dtype.limits[0] < 0 else 1
    return np.float32([np.multiply(values, signs), values, values[::-1]])


@pytest.mark.parametrize(("peer", "name"), TYPES)
def test_inputs_and_results_have_the_graphs_types(peer, name):
    dtype, wide = DType[name], values_of(DType[name])
    x, narrow = wb.parameter("x", "f32", (3, 5)), wb.parameter("narrow", name, (3, 5))
    graph = wb.Graph([x, narrow], [x.astype(name), narrow.astype("f32")])
    strided = np.asfortranarray(wide.astype(dtype.numpy))
    narrowed, widened = wb.compile(graph, peer, optimize=False)(wide, strided)
    assert narrowed.dtype == dtype.numpy
    assert narrowed.flags.writeable
    np.testing.assert_array_equal(narrowed.astype(np.float32), wide, strict=True)
    np.testing.assert_array_equal(widened, wide, strict=True)


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("shape", [(), (0, 2)])
@pytest.mark.parametrize("name", ["bf16", "f32"])
def test_scalars_and_empty_arrays_keep_their_shapes(peer, shape, name):
    x = wb.parameter("x", name, ("n", 2) if shape else ())
    graph = wb.Graph([x], [(x.astype("f32") * 2).astype(name)])
    [y] = wb.compile(graph, peer, optimize=False)(np.full(shape, 3, DType[name].numpy))
    np.testing.assert_array_equal(y, np.full(shape, 6, DType[name].numpy), strict=True)


@pytest.mark.parametrize("peer", PEERS)
def test_results_are_new_arrays_even_if_they_repeat_an_input_or_each_other(peer):
    x, unused = wb.parameter("x", "f32", (2,)), wb.parameter("unused", "f32", (2,))
    y = -x
    executable = wb.compile(wb.Graph([unused, x], [y, x, y]), peer)
    given = np.float32([1, 2])
    results = executable(given, given)
    executable(given * 2, given * 2)
    given[:] = 0
    results[0] += 10
    assert [each.tolist() for each in results] == [[9, 8], [1, 2], [-1, -2]]


@pytest.mark.parametrize("peer", PEERS)
def test_a_file_is_run_as_it_is(peer, tmp_path):
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    text = "g (float[2] a, float[2] b) => (float[2] y, float[2] z) { z = Neg(a) y = Sub(a, b) }"
    onnx.save(onnx.parser.parse_model(header + text), tmp_path / "m.onnx")
    onnx.save(onnx.parser.parse_model(header + text.replace("Neg", "No")), tmp_path / "bad.onnx")
    backend, feed = PEERS[peer](), {"b": np.float32([1, 1]), "a": np.float32([5, 7])}
    assert peer in installed_peers()
    assert np.array_equal(backend.run_file(tmp_path / "m.onnx", feed), [[4, 6], [-5, -7]])
    with pytest.raises(UnsupportedError, match=f"{peer} refuses"):
        backend.run_file(tmp_path / "bad.onnx", feed)
    with pytest.raises(RunError, match=f"{peer} failed"):
        backend.run_file(tmp_path / "m.onnx", feed | {"a": np.float32([1, 2, 3])})


@pytest.fixture
def cuda_session(monkeypatch):
    """The session of a build for CUDA, on which all went well until a test says otherwise."""
    onnxruntime, providers = import_peer("onnxruntime"), ["CUDA", "CPU"]
    providers = [f"{name}ExecutionProvider" for name in providers]
    session = mock.MagicMock()
    session.get_providers.return_value = providers
    session.get_provider_graph_assignment_info.return_value = [
        SimpleNamespace(ep_name=name) for name in providers
    ]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", mock.Mock(return_value=session))
    return session


def test_cuda_may_leave_some_nodes_to_the_cpu_but_may_not_retry_there(cuda_session):
    assert wb.compile(relu(), "onnxruntime:cuda").device_name == "ONNX Runtime on CUDA"
    assert import_peer("onnxruntime").InferenceSession.call_args.kwargs["enable_fallback"] is False
    cuda_session.disable_fallback.assert_called_once()


def test_cuda_that_did_not_start_is_an_error(cuda_session):
    cuda_session.get_providers.return_value = ["CPUExecutionProvider"]
    with pytest.raises(DeviceError, match="could not start CUDA.*fell back to the CPU"):
        wb.compile(relu(), "onnxruntime:CUDA")


def test_cuda_that_takes_no_node_is_an_error(cuda_session):
    del cuda_session.get_provider_graph_assignment_info.return_value[0]
    with pytest.raises(DeviceError, match="takes no node"):
        wb.compile(relu(), "onnxruntime:CUDA")


@pytest.mark.parametrize(
    ("listed", "asked", "chosen"),
    [
        (["GPU.0", "GPU.1"], "GPU", "GPU.0"),
        (["GPU.0", "GPU.1"], "gpu.1", "GPU.1"),
        (["GPU"], "GPU.0", "GPU"),
        (["GPU"], "GPU.1", None),
        ([], "GPU", None),
    ],
)
def test_openvino_names_its_gpus_by_how_many_there_are(listed, asked, chosen, monkeypatch):
    core = mock.MagicMock(available_devices=["CPU", *listed])
    monkeypatch.setattr(import_peer("openvino"), "Core", lambda: core)
    if chosen is None:
        with pytest.raises(DeviceError, match=f"no device '{asked}'"):
            wb.compile(relu(), f"openvino:{asked}")
    else:
        assert wb.compile(relu(), f"openvino:{asked}").device_name == f"OpenVINO on {chosen}"
        assert core.compile_model.call_args.args[1] == chosen


@pytest.mark.parametrize(
    "use",
    [
        ["-c", "import workbench as wb; wb.create_backend('onnxruntime')"],
        ["-c", "from workbench.cli.main import main; main()", "bench", "m.onnx", "--vs"],
    ],
    ids=["backend", "child process"],
)
def test_telemetry_is_off_before_onnxruntime_loads(use, tmp_path):
    """A stand-in notes what the real package would see."""
    (tmp_path / "onnxruntime.py").write_text(
        "import os, pathlib\n"
        "pathlib.Path('seen').write_text(os.environ.get('ORT_DISABLE_TELEMETRY', 'on'))\n"
        "raise ImportError('a stand-in')\n"
    )
    wb.save(relu(), tmp_path / "m.onnx")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    environment.pop("ORT_DISABLE_TELEMETRY", None)
    command = [sys.executable, *use, "onnxruntime", "--backend", "interpreter"]
    subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
    assert (tmp_path / "seen").read_text() == "1"
