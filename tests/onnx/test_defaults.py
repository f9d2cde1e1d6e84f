"""Inputs that have defaults: initializers that are listed as inputs too."""

import numpy as np
import onnxruntime
import pytest

import workbench as wb
from tests.onnx.models import afresh, assert_same, exported, floats, model, op_types
from tests.support import interpret, require
from workbench.runtime.backend import backend_class

TEXT = """g (float[3] gain, float[2,3] x, int64[k] shape, float idle) => (float[?,?] y)
    <float[3] gain = {1, 1, 1}, int64[2] shape = {3, 2}, float idle = {0}> {
    doubled = Add(gain, gain)
    scaled = Mul(x, doubled)
    y = Reshape(scaled, shape)
}"""
X, GAIN = floats(2, 3), floats(3)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("backend", ["interpreter", "opencl", "onnxruntime", "openvino"])
def test_a_call_may_feed_them_or_leave_them_out(backend, optimize):
    require(backend_class(backend).devices(), "a device")
    graph = wb.load(model(TEXT))
    assert graph.input_names == ("x",)
    with wb.compile(graph, backend, optimize=optimize) as run:
        assert_same(run({"x": X, "gain": GAIN}), [(2 * X * GAIN).reshape(3, 2)])
        assert_same(run(X), [2 * X.reshape(3, 2)])
        assert_same(run({"x": X, "gain": -GAIN}), [(-2 * X * GAIN).reshape(3, 2)])


def test_they_can_be_fed_after_passes_and_files(tmp_path):
    wb.save(wb.compile(wb.optimize(wb.load(model(TEXT))), "interpreter"), tmp_path / "run.wbg")
    run = wb.load_executable(tmp_path / "run.wbg")
    assert_same(run({"x": X, "shape": np.array([1, 1, 6])}), [2 * X.reshape(1, 1, 6)])
    with pytest.raises(wb.WorkbenchError, match="'gain' has shape"):
        run({"x": X, "gain": floats(4)})


def test_compiling_folds_them_for_the_calls_that_leave_them_out():
    assert "Add" not in wb.compile(wb.load(model(TEXT)), "interpreter").trace.graph.op_counts()


def test_they_stay_inputs_of_the_optimised_file():
    saved = exported(afresh(wb.optimize(wb.load(model(TEXT))).graph, keep_records=True))
    assert saved.graph.input == model(TEXT).graph.input
    session = onnxruntime.InferenceSession(saved.SerializeToString())
    assert_same(session.run(None, {"x": X}), [2 * X.reshape(3, 2)])
    assert_same(session.run(None, {"x": X, "gain": GAIN}), [(2 * X * GAIN).reshape(3, 2)])


def test_folding_them_is_the_users_choice():
    trace = wb.optimize(wb.load(model(TEXT)), ["fold_defaults", "default"])
    saved = exported(trace.graph)
    assert ([x.name for x in saved.graph.input], op_types(saved)) == (["x"], ["Mul", "Reshape"])
    with pytest.raises(wb.WorkbenchError, match="no input 'gain'"):
        wb.compile(trace, "interpreter")({"x": X, "gain": GAIN})


def test_before_ir_version_4_they_are_constants():
    proto = model(TEXT)
    proto.ir_version = 3
    saved = exported(wb.optimize(wb.load(proto)).graph)
    assert ([x.name for x in saved.graph.input], op_types(saved)) == (["x"], ["Mul", "Reshape"])


def test_the_other_formats_take_them(tmp_path):
    graph, expected = wb.load(model(TEXT)), [2 * X.reshape(3, 2)]
    wb.save(graph, tmp_path / "graph.json")
    assert_same(interpret(wb.load(tmp_path / "graph.json"), [X]), expected)
    assert_same(interpret(wb.parse(wb.to_text(graph)), [X]), expected)


def test_a_weight_that_is_an_input_too_has_a_gradient():
    text = """g (float[3] gain, float[2,3] x) => (float y) <float[3] gain = {1, 1, 1}> {
        scaled = Mul(x, gain) y = ReduceSum<keepdims = 0>(scaled)
    }"""
    assert_same(interpret(wb.grad(wb.load(model(text)), ["gain"]), [X])[-1:], [X.sum(0)])
