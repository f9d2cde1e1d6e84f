"""Cutting the weights out of a message changes nothing that protobuf would have read."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.support import interpret
from workbench.formats.onnx_file import OnnxFile
from workbench.ir import FormatError

VALUES = np.arange(300_000, dtype=np.float32)


def written(*tensors):
    nodes = [helper.make_node("Identity", [t.name], [f"{t.name}_out"]) for t in tensors]
    outputs = [helper.make_tensor_value_info(f"{t.name}_out", t.data_type, t.dims) for t in tensors]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [], outputs, tensors)), "m.onnx")
    return Path("m.onnx")


def test_each_way_to_store_a_tensor():
    integers = np.arange(20_000)
    path = written(
        numpy_helper.from_array(VALUES, "raw"),
        numpy_helper.from_array(VALUES, "equal"),
        helper.make_tensor("listed", TensorProto.FLOAT, [300, 1000], -VALUES),
        helper.make_tensor("integers", TensorProto.INT64, [20_000], integers),
        numpy_helper.from_array(VALUES[:8], "as_long_as_a_hash"),
    )
    file = OnnxFile(path)
    assert len(file.cut) == 2 and len(file.message) < 100_000
    assert all(array.ctypes.data % 64 == 0 for array in file.cut.values())
    arrays = [VALUES, VALUES, -VALUES.reshape(300, 1000), integers, VALUES[:8]]
    graph = wb.load(path)
    wb.save(graph, "again.onnx")
    again = map(numpy_helper.to_array, onnx.load("again.onnx").graph.initializer)
    for array, read, kept in zip(arrays, interpret(graph, []), again, strict=True):
        np.testing.assert_array_equal(read, array)
        np.testing.assert_array_equal(kept, array)


def test_the_graph_outlives_its_file():
    graph = wb.load(path := written(numpy_helper.from_array(VALUES, "w")))
    path.write_bytes(b"other")
    np.testing.assert_array_equal(interpret(graph, [])[0], VALUES)


@pytest.mark.parametrize("count", [8, 299_999])
def test_data_that_does_not_fit_its_shape(count):
    tensor = numpy_helper.from_array(VALUES, "w")
    tensor.dims[0] = count
    with pytest.raises(FormatError, match="but it has 1,200,000"):
        wb.load(written(tensor))


def test_a_truncated_file():
    path = written(numpy_helper.from_array(VALUES, "w"))
    path.write_bytes(path.read_bytes()[:1_100_000])
    with pytest.raises(FormatError, match="truncated or damaged"):
        wb.load(path)
