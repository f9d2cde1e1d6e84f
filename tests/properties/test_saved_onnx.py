"""A random ONNX model that ONNX Runtime runs is still run, alike, after optimising and saving."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.onnx.fidelity import differences
from tests.properties.onnx_graphs import random_model
from tests.properties.onnxruntime_process import run_onnxruntime
from workbench.formats.onnx import to_model

TOLERANCES = {np.float16: 3e-2, np.float32: 1e-4, np.float64: 1e-6}  # attributes are f32


def survives(seed):
    """False if ONNX Runtime does not run the source."""
    source, feed = random_model(seed)
    try:
        (expected,) = run_onnxruntime(source.SerializeToString(), feed)
    except RuntimeError:
        return False
    print("seed", seed)
    graph = wb.load(source)
    assert differences(source, to_model(graph)) == []
    saved = to_model(wb.optimize(graph).graph)
    onnx.checker.check_model(saved, full_check=True)
    assert (saved.graph.input, saved.graph.output) == (source.graph.input, source.graph.output)
    assert saved.opset_import == source.opset_import
    (actual,) = run_onnxruntime(saved.SerializeToString(), feed)
    tolerance = TOLERANCES[expected.dtype.type] * max(1, np.abs(expected).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
    return True


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 30))]
)
def test_random_models_survive_optimising_and_saving(first):
    assert sum(map(survives, range(80 * first, 80 * first + 80))) > 50
