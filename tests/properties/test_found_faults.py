"""One small case for each kind of fault that the random graphs have found."""

import numpy as np
import onnx
import pytest

import workbench as wb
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
