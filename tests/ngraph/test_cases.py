"""The results that nGraph itself recorded."""

import pytest

import workbench as wb
from tests.ngraph.cases import CASES, ERROR_CASES, assert_same, load_case, run

BACKENDS = ["interpreter", "opencl"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_a_case_matches_with_and_without_passes(name, backend):
    graph, inputs, expected = load_case(name)
    for optimize in (False, True):
        executable = wb.compile(graph, backend, optimize=optimize)
        assert_same(executable(*inputs), expected)
        assert not executable.host_nodes


@pytest.mark.parametrize("backend", ["interpreter", pytest.param("opencl", marks=pytest.mark.long)])
@pytest.mark.parametrize("ending", [".json", ".wbg", ".onnx"])
@pytest.mark.parametrize("name", CASES)
def test_a_case_matches_after_saving(name, ending, backend, tmp_path):
    graph, inputs, expected = load_case(name)
    path = tmp_path / f"case{ending}"
    for saved in (graph, wb.optimize(graph).graph):
        wb.save(saved, path)
        for optimize in (False, True):
            assert_same(run(wb.load(path), *inputs, backend=backend, optimize=optimize), expected)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ERROR_CASES)
def test_an_error_case_raises_when_run(name, backend, optimize):
    graph, inputs, _ = load_case(name)
    executable = wb.compile(graph, backend, optimize=optimize)
    with pytest.raises(wb.WorkbenchError, match="division by zero|out of range"):
        executable(*inputs)
