"""One small case for each kind of fault that random graphs and fuzzing have found."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.onnx.models import model
from tests.opencl.checking import device_as
from workbench import ops


def test_an_op_as_an_attribute_is_read_from_text():
    x = wb.parameter("x", "f32", (1, 1, 4))
    pool = ops.MaxPool(kernel=(2,), strides=(2,))
    text = wb.to_text(wb.Graph([x], [ops.MaxPoolBackprop(pool)(x, pool(x))]))
    [gradient] = wb.compile(wb.parse(text), "interpreter")([[[1, 5, 7, 2]]])
    np.testing.assert_array_equal(gradient, [[[0, 5, 7, 0]]])


@pytest.mark.parametrize(("op", "wanted"), [("MaxPool", [1, 4]), ("AvgPool", [1, 3.5])])
def test_a_pool_that_drops_its_last_window_exports_with_a_symbolic_batch(op, wanted, tmp_path):
    window = "kernel=[2], strides=[3], pads_before=[1], pads_after=[1], ceil_mode=True"
    graph = wb.parse(f"x: f32[n, 1, 4]\ny = {op}(x, {window})")
    wb.save(graph, tmp_path / "pool.onnx")
    onnx.checker.check_model(tmp_path / "pool.onnx", full_check=True)
    np.testing.assert_array_equal(wb.compile(graph, "onnxruntime")([[[1, 2, 3, 4]]])[0], [[wanted]])


def test_one_hot_of_a_scalar_exports():
    index = wb.parameter("index", "i64", ())
    graph = wb.Graph([index], [ops.one_hot(index, 3, -1, "f32")])
    np.testing.assert_array_equal(wb.compile(graph, "onnxruntime")(1)[0], [0, 1, 0])


def test_nan_is_no_integer():
    with pytest.raises(wb.WorkbenchError, match="i32 cannot hold NaN"):
        wb.parse("y = i32([1, nan])")


def test_an_axis_is_an_integer():
    with pytest.raises(wb.WorkbenchError, match="an axis is an integer, not 0.5"):
        wb.parse("x: f32[2]\ny = Unsqueeze(x, axes=[0.5])")


def test_a_pool_with_no_positions_exports(tmp_path):
    window = "kernel=[2], strides=[3], pads_after=[2], ceil_mode=True"
    wb.save(wb.parse(f"x: f32[1, 1, 0]\ny = AvgPool(x, {window})"), tmp_path / "pool.onnx")
    [pooled] = wb.compile(wb.load(tmp_path / "pool.onnx"), "interpreter")(np.zeros((1, 1, 0)))
    assert pooled.shape == (1, 1, 0)


def test_narrow_floats_are_quantized_alike_whole_and_in_parts():
    graph = wb.parse("x: bf16[2]\ny, scale, zero = DynamicQuantize(x)")
    for passes in ([], ["decompose"]):
        zero = wb.compile(wb.optimize(graph, passes), "interpreter")([-0.6875, 0.53125])[2]
        assert zero == round(255 * 0.6875 / (0.6875 + 0.53125))


def test_normalising_equal_elements_has_a_slope():
    graph = wb.parse("x: f32[2]\ny = Gather(MVN(x, axes=[0], epsilon=0.25), 0)")
    [gradient] = wb.compile(wb.grad(graph, "x"), "interpreter")([3, 3])
    np.testing.assert_array_equal(gradient, [2, -2])  # of (x0 - x1) / 2 / 0.25


@pytest.mark.parametrize("batch", [0, 1, "n"])
def test_groups_divide_the_channels_whatever_the_batch(batch):
    x, ones = wb.parameter("x", "f32", (batch, 7, 4)), np.ones(7, np.float32)
    with pytest.raises(wb.WorkbenchError, match="7 channels do not make 2 groups"):
        ops.group_norm(x, ones, ones, 2)


def test_loops_over_16_bit_data_do_not_crash_the_compiler():
    rows, counts = wb.parameter("rows", "bf16", (1, 80)), wb.parameter("counts", "i16", (1, 80))
    weights = wb.parameter("weights", "i16", (80,))
    graph = wb.Graph([rows, counts, weights], [ops.softmax(rows), counts @ weights])
    executable = wb.compile(graph, "opencl", device_as("gpu"), "portable")
    shares, total = executable(np.ones((1, 80)), [[2] * 80], list(range(80)))
    np.testing.assert_allclose(shares.astype(float), 1 / 80, 2**-8)
    assert total.tolist() == [80 * 79]


def test_onnx_nodes_with_no_class_of_their_own_go_through_text():
    text = """g (float[n, 2] x, int64[1] axes) => (float[] norm, float[] sum, float[n, 2] other) {
        norm = ReduceL2<axes=[1], keepdims=0>(x)
        sum = ReduceSum(x, axes)
        other = my.NeverDefined<mode="slow">(x)
    }"""
    graph = wb.load(model(text, domains=["my"]))
    parsed = wb.parse(wb.to_text(graph))
    foreign = [y.op for y in parsed.outputs]
    assert [type(op).__name__ for op in foreign] == ["Composite", "Deferred", "Opaque"]
    assert foreign == [y.op for y in graph.outputs]
    assert "op_type='ReduceL2'" in wb.to_text(graph)


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_hardmax_takes_any_extent(backend):
    graph = wb.load(model("g (float[n] x) => (float[n] y) { y = Hardmax(x) }"))
    executable = wb.compile(wb.optimize(graph, ["decompose"]), backend)
    assert executable(np.zeros(0))[0].shape == (0,)
    assert executable([-3, -2, -2])[0].tolist() == [0, 1, 0]
    assert executable([-np.inf, -np.inf])[0].tolist() == [1, 0]
