"""What must hold of every random graph. A check raises `Declined` if it cannot be made."""

import re

import onnx

import workbench as wb
from tests.opencl.checking import device_as
from tests.properties.onnxruntime_process import run_onnxruntime
from workbench.ir import Constant, UnsupportedError, evaluate_graph, verify
from workbench.ir.copying import inline

TARGETS = ("cpu", "gpu", "intel-gpu", "portable")
# How it refuses what the standard allows.
_ONNX_RUNTIME_GAPS = (
    "NOT_IMPLEMENTED",
    "Unexpected mode of 3",
    "Pad reflect",
    "ScalesValidation",
    "Unsupported pooling size",
    "does not support double",
    "Missing Input: Convert",  # it removes a pair of casts whose result a subgraph reads
    "data type is not supported with Scatter",
)
_ATTRIBUTE_ERROR = 1e-6  # ONNX holds an attribute such as epsilon in f32, even in an f64 graph


class Declined(Exception):
    """The format or the engine says that it lacks something which the graph needs."""


def check_passes(case, folder):
    graph = wb.optimize(case.graph).graph
    verify(graph)
    case.assert_gives(evaluate_graph(graph, case.inputs), "passes")


def check_wbg(case, folder):
    loaded = wb.load(_saved(case, folder / "case.wbg"))
    assert wb.to_text(loaded) == wb.to_text(case.graph)
    case.assert_gives(evaluate_graph(loaded, case.inputs), ".wbg")


def check_text(case, folder):
    if any(node.op.bodies for node in case.graph.order):
        raise Declined("the text form leaves bodies out")
    constants = [node for node in case.graph.order if isinstance(node.op, Constant)]
    arrays = {node.name: node.op.tensor.array for node in constants}
    parsed = wb.parse(wb.to_text(case.graph), **arrays)
    case.assert_gives(evaluate_graph(parsed, case.inputs), "text")


def check_ngraph(case, folder):
    loaded = wb.load(_saved(case, folder / "case.json"))
    case.assert_gives(evaluate_graph(loaded, case.inputs), "nGraph JSON")


def check_onnx(case, folder):
    path = _saved(case, folder / "case.onnx")
    # Its inference rounds the extent of an empty window up to 1.
    onnx.checker.check_model(path, full_check=not case.empty_ops)
    case.assert_gives(evaluate_graph(wb.load(path), case.inputs), "ONNX", _ATTRIBUTE_ERROR)


def check_onnxruntime(case, folder):
    """On the file that `check_onnx` wrote."""
    if not (folder / "case.onnx").exists():
        raise Declined("ONNX lacks an op")
    if any(x.dtype.kind == "V" for x in (*case.inputs, *case.outputs)):
        raise Declined("ONNX Runtime's Python interface has no bf16")
    if any(re.search("Pool|Convolution|IntegerMatMul|NonZero", label) for label in case.empty_ops):
        raise Declined("ONNX Runtime makes up elements for these ops, where they are empty")
    feed = dict(zip(case.graph.input_names, case.inputs, strict=True))
    try:
        outputs = run_onnxruntime(folder / "case.onnx", feed)
    except RuntimeError as error:
        if gap := re.search("|".join(_ONNX_RUNTIME_GAPS), str(error)):
            raise Declined(f"ONNX Runtime: {gap[0]}") from None
        if case.empty_ops and "while running" in str(error):
            raise Declined("ONNX Runtime refuses an empty tensor") from None
        raise
    case.assert_gives(outputs, "ONNX Runtime", _ATTRIBUTE_ERROR)


HOST_CHECKS = (check_passes, check_wbg, check_text, check_ngraph, check_onnx, check_onnxruntime)


def run_packed(cases, target, optimize=True):
    """Each case's outputs from one OpenCL executable, as building a program is what takes time."""
    parameters, outputs = [], []
    for case in cases:
        inputs = [wb.parameter(x.name, x.dtype, x.shape) for x in case.graph.inputs]
        parameters += inputs
        outputs += inline(case.graph, inputs)
    device = device_as("gpu" if target.endswith("gpu") else "cpu")
    with wb.compile(
        wb.Graph(parameters, outputs), "opencl", device, target, optimize
    ) as executable:
        results = iter(executable(*(x for case in cases for x in case.inputs)))
    return [[next(results) for _ in case.outputs] for case in cases]


def _saved(case, path):
    path.unlink(missing_ok=True)
    try:
        wb.save(case.graph, path)
    except UnsupportedError as error:
        raise Declined(str(error)) from None
    return path
