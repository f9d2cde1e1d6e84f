"""Models that other importers and optimisers got wrong, with ONNX Runtime's recorded outputs."""

import numpy as np
import pytest

import workbench as wb
from tests.onnx.models import assert_same, exported, oracle
from tests.support import DATA, require
from workbench.runtime.backend import backend_class

CASES = sorted((DATA / "onnx_cases").glob("*.onnx"))


@pytest.fixture(params=CASES, ids=lambda path: path.stem)
def case(request):
    with np.load(request.param.with_suffix(".npz")) as data:
        inputs, outputs = (
            [data[f"{side}_{i}"] for i in range(sum(key.startswith(side) for key in data))]
            for side in ("in", "out")
        )
    return wb.load(request.param), inputs, outputs


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_runs(case, backend, optimize):
    require(backend_class(backend).devices(), "an OpenCL device")
    graph, inputs, outputs = case
    assert_same(wb.compile(graph, backend, optimize=optimize)(*inputs), outputs)


@pytest.mark.parametrize("optimize", [False, True])
def test_runs_in_onnx_runtime_after_saving(case, optimize, tmp_path):
    graph, inputs, outputs = case
    result = wb.optimize(graph).graph if optimize else graph
    exported(result)
    wb.save(result, tmp_path / "saved.onnx")
    assert_same(oracle(tmp_path / "saved.onnx", inputs), outputs)
    again = wb.load(tmp_path / "saved.onnx")
    assert (again.input_names, again.output_names) == (graph.input_names, graph.output_names)
