"""ONNX's own node tests. New ones in a later onnx may be refused, but never run wrongly."""

import re
from collections import Counter

import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.onnx.models import exported, op_types, oracle
from tests.onnx.node_cases import node_cases, outcome
from tests.support import interpret, require
from workbench import onnx_backend
from workbench.formats.onnx import to_model
from workbench.runtime.backend import backend_class

# Their expected values hold rounding that we do not repeat; docs/onnx.md has the details.
OTHER_ROUNDING = re.compile(r"test_dft_inverse.*")


def cases(step=1, expanded=True):
    kept = (c for c in node_cases() if not OTHER_ROUNDING.fullmatch(c.name))
    return [case for case in kept if expanded or not case.is_expanded][::step]


def runnable(step):
    return [case for case in cases(step, False) if onnx_backend.is_compatible(case.model)]


def check_backend(backend, chosen):
    results = {case.name: outcome(case, backend) for case in chosen}
    assert [name for name, result in results.items() if result == "wrong"] == []
    assert Counter(results.values())["refused"] <= 0.05 * len(results)


def test_interpreter():
    check_backend(onnx_backend.InterpreterBackend, cases())


@pytest.mark.parametrize("step", [41, pytest.param(1, marks=pytest.mark.long)])
def test_opencl(step):
    require(backend_class("opencl").devices(), "an OpenCL device")
    check_backend(onnx_backend.OpenCLBackend, cases(step))


def with_constant_inputs(case):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    pairs = zip(case.inputs, model.graph.input, strict=True)
    model.graph.initializer.extend(numpy_helper.from_array(x, info.name) for x, info in pairs)
    del model.graph.input[:]
    return case._replace(model=model, inputs=[])


def with_symbolic_extents(case):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for info, x in zip(model.graph.input, case.inputs, strict=True):
        is_shape = x.ndim == 1 and x.dtype.kind == "i"
        for axis, dim in enumerate(() if is_shape else info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
    return case._replace(model=model)


def passes_in_onnx_runtime(case):
    try:
        case.check(oracle(case.model, case.inputs))
    except Exception:  # it has no kernel, or NumPy has no type, for some
        return False
    return True


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("vary", [with_constant_inputs, with_symbolic_extents])
def test_variants_run_and_save(vary, step):
    for case in map(vary, runnable(step)):
        print(case.name)
        graph = wb.load(case.model)
        case.check(interpret(graph, case.inputs))
        saved = exported(graph)
        case.check(interpret(wb.load(saved), case.inputs))
        if passes_in_onnx_runtime(case):
            case.check(oracle(saved, case.inputs))


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.long)])
def test_any_op_loads_optimises_and_saves_behind_an_unknown_one(step):
    for case in (case for case in cases(step, False) if case.inputs and case.outputs[0].size):
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        first = model.graph.input[0]
        model.graph.node.insert(0, onnx.helper.make_node("Odd", ["raw"], [first.name], domain="x"))
        first.name = "raw"
        model.opset_import.add(domain="x", version=1)
        saved = to_model(wb.optimize(wb.load(model)).graph)
        assert "Odd" in op_types(saved), case.name
