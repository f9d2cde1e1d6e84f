"""Model files that are wrong in one way each, or too large."""

import json
import pickle
import tarfile

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench.formats.wbg.container import read_container, write_container
from workbench.formats.wbg.encoding import Encoder

SMALL = wb.parse("x: f32[n, 2]\na = Exp(x)\nb = Abs(a)")


def onnx_graph(nodes, inputs=(), initializers=()):
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "graph", list(inputs), [y], list(initializers))


def write_onnx(path, nodes, shape=(2,), initializers=(), functions=(), **options):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    graph = onnx_graph(nodes, [x], initializers)
    onnx.save(helper.make_model(graph, opset_imports=opsets, functions=functions), path, **options)


def write_ngraph(path, nodes, shape=(2,)):
    """Each of `nodes` is an Abs: its name, and that of its input."""
    x = {"name": "x", "op": "Parameter", "element_type": "float", "shape": list(shape)}
    listed = [x, *({"name": name, "op": "Abs", "inputs": [source]} for name, source in nodes)]
    function = {"name": "graph", "ops": listed, "parameters": ["x"], "result": ["y"]}
    path.write_text(json.dumps([function]))


def write_wbg(path, change, graph=SMALL):
    """Save the graph, then call `change` on the file's header."""
    wb.save(graph, path.with_suffix(".wbg"))
    header, encoder = read_container(path.with_suffix(".wbg")).header, Encoder()
    encoder.graph(graph)
    change(header)
    write_container(path, header, encoder.tensors)


def rewired_wbg(path, source):
    write_wbg(path, lambda header: header["nodes"][1].update(inputs=[[source, 0]]))


def with_weights_file(path, kept_bytes):
    weights = numpy_helper.from_array(np.ones(1024, np.float32), "w")
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    write_onnx(path, nodes, (1024,), [weights], save_as_external_data=True, location="weights.bin")
    beside = path.with_name("weights.bin")
    if kept_bytes is None:
        beside.unlink()
    else:
        beside.write_bytes(beside.read_bytes()[:kept_bytes])


def weights_pointer(path):
    with_weights_file(path, None)
    path.with_name("weights.bin").write_text("version https://git-lfs.github.com/spec/v1\n")


def arrays(path):
    with path.open("wb") as file:
        np.savez(file, x=[1])


def archive(path):
    with tarfile.open(path, "w") as tar:
        tar.addfile(tarfile.TarInfo("model.onnx"))


def absolute(source, name):
    return helper.make_node("Abs", [source], [name])


# Each writes a file, and stands with what the message about that file must say.
BAD_FILES = {
    "onnx cycle": (lambda p: write_onnx(p, [absolute("y", "a"), absolute("a", "y")]), "cycle"),
    "ngraph cycle": (lambda p: write_ngraph(p, [("a", "y"), ("y", "a")]), "cycle"),
    "wbg cycle": (lambda p: rewired_wbg(p, 2), "cycle"),
    "onnx lost input": (lambda p: write_onnx(p, [absolute("z", "y")]), "'z'.*nothing produces"),
    "ngraph lost input": (lambda p: write_ngraph(p, [("y", "z")]), "'z'.*nothing produces"),
    "wbg lost input": (lambda p: rewired_wbg(p, 99), "node 99, which is not in the graph"),
    "no weights": (lambda p: with_weights_file(p, None), "weights.bin.*missing"),
    "short weights": (lambda p: with_weights_file(p, 100), "weights.bin.*short"),
    "empty": (lambda p: p.write_bytes(b""), "is empty"),
    "pointer": (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
    "page": (lambda p: p.write_text("<!DOCTYPE html><html></html>"), "HTML"),
    "checkpoint": (lambda p: p.write_bytes(pickle.dumps({}, protocol=2)), "PyTorch checkpoint"),
    "cut checkpoint": (lambda p: p.write_bytes(b"PK\x03\x04" + bytes(40)), "checkpoint.*truncated"),
    "weights pointer": (weights_pointer, "weights.bin.*Git LFS"),
    "error text": (lambda p: p.write_text("Entry not found"), "text.*'Entry not found'"),
    "error json": (lambda p: p.write_text('{"error": "No access"}'), "not nGraph's.*No access"),
    "zeros": (lambda p: p.write_bytes(bytes(5000)), "begins with zeros"),
    "tflite": (lambda p: p.write_bytes(b"\x1c\0\0\0TFL3" + bytes(40)), "TensorFlow Lite"),
    "openvino": (lambda p: p.write_text('<?xml version="1.0"?>\n<net name="m">'), "OpenVINO"),
    "arrays": (arrays, "NumPy arrays"),
    "tar": (archive, "an archive"),
    "absent": (lambda p: None, "does not exist"),
}
