"""ONNX's own node tests. New ones in a later onnx may be refused, but never run wrongly."""

import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.onnx.models import afresh, exported, op_types, oracle
from tests.onnx.node_cases import node_cases, outcome
from tests.support import interpret, require
from workbench import onnx_backend
from workbench.formats.onnx import to_model
from workbench.formats.onnx.read.opsets import KNOWN_OPSETS
from workbench.runtime.backend import backend_class

# Their expected values hold rounding that we do not repeat; docs/onnx.md has the details.
OTHER_ROUNDING = {"test_dft_inverse", "test_dft_inverse_opset19"}
_IMAGES = "bmp_rgb jpeg2k_rgb jpeg_bgr jpeg_grayscale jpeg_rgb png_rgb pnm_rgb tiff_rgb webp_rgb"
_CLASSICAL = "array_feature_extractor binarizer tree_ensemble_set_membership"
REFUSED = {
    *(
        f"test_{name}{more}"
        for name in ("adagrad", "adam", "momentum")
        for more in ("", "_multiple")
    ),
    "test_nesterov_momentum",
    *(f"test_ai_onnx_ml_{name}" for name in _CLASSICAL.split()),
    "test_ai_onnx_ml_tree_ensemble_single_tree",
    *(f"test_image_decoder_decode_{name}" for name in _IMAGES.split()),
    "test_dequantizepacked_empty",  # in a format that is not read
}
LEAST_PASSED = 2150  # of the 2,173 in onnx 1.24


def cases(step=1, expanded=True):
    kept = (c for c in node_cases() if c.name not in OTHER_ROUNDING)
    return [case for case in kept if expanded or not case.is_expanded][::step]


def runnable(step):
    return [
        case
        for case in cases(step, False)
        if case.name not in REFUSED and not is_from_a_later_onnx(case)
    ]


def is_from_a_later_onnx(case):
    return any(x.version > KNOWN_OPSETS[""] for x in case.model.opset_import if not x.domain)


def check_backend(backend, chosen):
    """Exactly the listed cases fail. Returns how many passed."""
    results = {case.name: outcome(case, backend) for case in chosen}
    excused = {case.name for case in chosen if is_from_a_later_onnx(case)}
    wrong, refused = (
        {name for name, result in results.items() if result == kind}
        for kind in ("wrong", "refused")
    )
    assert wrong == OTHER_ROUNDING & results.keys()
    assert refused - excused == (REFUSED - excused) & results.keys()
    return len(results) - len(wrong) - len(refused)


def test_interpreter():
    passed = check_backend(onnx_backend.InterpreterBackend, node_cases())
    if onnx.defs.onnx_opset_version() >= KNOWN_OPSETS[""]:  # an older onnx has fewer cases
        assert passed >= LEAST_PASSED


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
    for info in model.graph.output:
        for dim in info.type.tensor_type.shape.dim:
            dim.ClearField("value")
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
    chosen, compared = runnable(step), 0
    for case in map(vary, chosen):
        print(case.name)
        graph = wb.load(case.model)
        case.check(interpret(graph, case.inputs))
        saved = exported(afresh(graph))
        case.check(interpret(wb.load(saved), case.inputs))
        if passes_in_onnx_runtime(case):
            case.check(oracle(saved, case.inputs))
            compared += 1
    assert compared >= 0.7 * len(chosen) > 0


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
