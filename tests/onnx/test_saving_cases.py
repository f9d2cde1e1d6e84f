"""Small models whose saved form was once invalid, unreadable, slower, larger or poorer."""

import cv2
import numpy as np
import onnx
import pytest

import workbench as wb
from tests.onnx.engines import fused_by_onnx_runtime, fused_by_openvino, run_in_openvino
from tests.onnx.fidelity import differences
from tests.onnx.models import afresh, assert_same, exported, op_types, oracle
from tests.support import DATA

FOLDER = DATA / "saving_cases"
NAMES = sorted(path.stem for path in FOLDER.glob("*.onnx"))
ONE_NODE = 80  # bytes, such as for the Cast after a RandomNormal that has no kernel in f16


def recorded(name):
    with np.load(FOLDER / f"{name}.npz") as data:
        return [
            [data[f"{side}_{i}"] for i in range(sum(key.startswith(side) for key in data))]
            for side in ("in", "out")
        ]


def source(name):
    return onnx.load(FOLDER / f"{name}.onnx")


def optimized(name):
    """Written node by node, even if no pass finds anything to do."""
    graph = wb.optimize(wb.load(source(name))).graph
    return wb.formats.onnx.to_model(afresh(graph, keep_records=True))


@pytest.mark.parametrize("name", NAMES)
def test_with_no_passes_the_file_is_the_source(name, tmp_path):
    wb.save(wb.load(FOLDER / f"{name}.onnx"), tmp_path / "saved.onnx")
    assert differences(source(name), tmp_path / "saved.onnx") == []


@pytest.mark.parametrize("name", NAMES)
def test_the_optimised_file_is_valid_right_and_no_larger(name):
    before, after = source(name), optimized(name)
    # ONNX's shape inference takes no sparse initializer as the input of a node.
    onnx.checker.check_model(after, full_check=not before.graph.sparse_initializer)
    inputs, outputs = recorded(name)
    assert_same(oracle(after, inputs), outputs)
    assert (after.graph.input, after.opset_import) == (before.graph.input, before.opset_import)
    assert after.functions == before.functions
    assert after.graph.ByteSize() <= 1.02 * before.graph.ByteSize() + ONE_NODE


def test_openvino_and_opencv_read_a_fused_activation(tmp_path):
    trace = wb.optimize(wb.load(source("local_function")))
    assert "Silu" in trace.graph.op_counts()
    wb.save(trace, path := tmp_path / "saved.onnx")
    inputs, outputs = recorded("local_function")
    assert_same(run_in_openvino(onnx.load(path), inputs), outputs)
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(inputs[0])
    assert_same([network.forward()], outputs)


@pytest.mark.parametrize("passes", [["default"], ["default", "fuse_quantized", "default"]])
def test_quantized_convolutions_are_fused_as_in_the_source(passes):
    before, (inputs, outputs) = source("qdq_conv_slower"), recorded("qdq_conv_slower")
    graph = wb.optimize(wb.load(before), passes).graph
    assert graph.op_counts()["IntegerConvolution"] == (2 if "fuse_quantized" in passes else 0)
    after = exported(afresh(graph, keep_records=True))
    assert fused_by_onnx_runtime(after) == fused_by_onnx_runtime(before)
    assert fused_by_onnx_runtime(after).count("QLinearConv") == 2
    assert fused_by_openvino(after) == fused_by_openvino(before)
    np.testing.assert_allclose(oracle(after, inputs)[0], outputs[0], atol=0.0625)  # one step


def test_an_op_of_an_old_opset_stays_one_node():
    assert op_types(optimized("roi_align_expanded")) == ["RoiAlign"]


def test_an_opaque_body_follows_the_model_to_another_opset():
    inputs, outputs = recorded("opaque_body_opset")
    assert_same(oracle(exported(wb.load(source("opaque_body_opset")), 17), inputs), outputs)


def test_a_function_that_only_an_opaque_body_calls_follows_too():
    inputs, outputs = recorded("opaque_body_imports")
    assert_same(oracle(exported(wb.load(source("opaque_body_imports")), 18), inputs), outputs)


def test_sparse_weights_stay_sparse():
    (before,), (after,) = (
        f("sparse_made_dense").graph.sparse_initializer for f in (source, optimized)
    )
    assert (after.values, after.dims) == (before.values, before.dims)
    assert after.indices.raw_data == before.indices.raw_data


def test_equal_weights_stay_apart():
    saved = optimized("equal_weights_merged")
    assert [t.name for t in saved.graph.initializer] == ["b1", "b2", "gain"]
    assert [node.input[1] for node in saved.graph.node if node.op_type == "Add"] == ["b1", "b2"]


def test_doc_strings_and_denotations_stay():
    assert differences(source("metadata_lost"), optimized("metadata_lost")) == []
