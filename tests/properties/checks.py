"""What must hold of every random graph. A check raises `Declined` if it cannot be made."""

import re

import numpy as np
import onnx

import workbench as wb
from tests.opencl.checking import device_as
from tests.properties.onnxruntime_process import run_onnxruntime
from workbench.ir import Constant, UnsupportedError, evaluate_graph, evaluate_node, verify
from workbench.ir.copying import inline
from workbench.ir.table import with_bodies
from workbench.passes import LIBRARY, ConvertToF16, QuantizeInt8
from workbench.passes.precision.half import convertible
from workbench.passes.precision.layers import weighted_layers

TARGETS = ("cpu", "gpu", "intel-gpu", "portable")
_EXACT_PASSES = [name for name, each in LIBRARY.items() if not each.changes_values]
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
_MADE_UP_IF_EMPTY = "Pool|Convolution|IntegerMatMul|NonZero|LSTM|GRU|RNN"
_ATTRIBUTE_ERROR = 1e-6  # ONNX holds an attribute such as epsilon in f32, even in an f64 graph


class Declined(Exception):
    """The format or the engine says that it lacks something which the graph needs."""


def check_passes(case, folder):
    graph = wb.optimize(case.graph).graph
    verify(graph)
    case.assert_gives(evaluate_graph(graph, case.inputs), "passes")


def check_passes_in_any_order(case, folder):
    """The opt-in ones too. The checker must raise no false alarm on any step."""
    passes = np.random.default_rng(case.seed).permutation(_EXACT_PASSES).tolist()
    trace = wb.optimize(case.graph, passes, check=True, inputs=case.inputs)
    verify(trace.graph)
    case.assert_gives(evaluate_graph(trace.graph, case.inputs), "passes in any order")
    assert trace.first_bad is None


def check_lossy_passes(case, folder):
    """Their error has no bound, but what they make must be valid, and run."""
    if any(isinstance(node.op, wb.ops.NonZero | wb.ops.Unique) for node in case.graph.order):
        raise Declined("their error may change a shape")
    start = wb.optimize(case.graph)
    passes = QuantizeInt8([case.inputs]), ConvertToF16()
    graphs = [wb.optimize(start, lossy, inputs=case.inputs).graph for lossy in passes]
    options = {"metric": lambda *_: 0, "backend": "interpreter", "progress": False}
    for kind in ("int8", "dynamic", "int4") if weighted_layers(start.graph) else ():
        graphs.append(wb.quantize(start, kind, [case.inputs] * 2, **options).graph)
    if case.seed % 4 == 0 and convertible(start.graph):
        graphs.append(wb.quantize(start, "f16", [case.inputs] * 2, **options).graph)
    for graph in graphs:
        verify(graph)
        outputs = evaluate_graph(graph, case.inputs)
        assert [y.dtype for y in outputs] == [y.dtype for y in case.outputs]


def check_gradients(case, folder):
    """The slope of a weighted sum of the outputs along one random direction, in f64."""
    graph, random = case.graph, np.random.default_rng(case.seed)
    for node in with_bodies(graph.order):
        is_narrow = any(t.dtype.is_float and t.dtype.bits < 64 for t in node.types)
        if is_narrow or node.op.label == "StopGradient" or node.op.quantizes:
            raise Declined("finite differences do not see what the gradient does")
    weights = {n: random.normal(size=y.shape) for n, y in enumerate(case.outputs) if y.dtype == "d"}
    steps = {n: random.normal(size=x.shape) for n, x in enumerate(case.inputs) if x.dtype == "d"}

    def run_node(node, operands):
        if isinstance(node.op, wb.ops.Sqrt | wb.ops.Power) and not operands[0].all():
            raise Declined("the slope of a root is infinite at zero")
        return evaluate_node(node, operands)

    def rise(length):
        moved = [x + length * steps[n] if n in steps else x for n, x in enumerate(case.inputs)]
        outputs = evaluate_graph(graph, list(map(np.asarray, moved)), run_node)
        if [y.shape for y in outputs] != [y.shape for y in case.outputs]:
            raise Declined("a shape depends on the data")
        return sum(((outputs[n] - case.outputs[n]) * w).sum() for n, w in weights.items())

    ahead, behind = rise(1e-7) / 1e-7, rise(-1e-7) / -1e-7
    if not weights or not np.isclose(ahead, behind, 1e-4, 1e-4):
        raise Declined("it has no slope here")
    try:
        backward = wb.grad(graph, [graph.input_names[n] for n in steps], weights)
    except UnsupportedError as error:
        raise Declined(str(error)) from None
    gradients = evaluate_graph(wb.optimize(backward).graph, case.inputs)
    slope = sum((dx * step).sum() for dx, step in zip(gradients, steps.values(), strict=True))
    np.testing.assert_allclose(slope, (ahead + behind) / 2, 1e-4, 1e-4)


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
    if any(re.search(_MADE_UP_IF_EMPTY, label) for label in case.empty_ops):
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


_ALWAYS = (check_passes, check_passes_in_any_order, check_wbg, check_text, check_onnx)
_AROUND_COMPOSITES = ["composite"] * 4 + ["binary", "function", "transpose", "any_slice", "concat"]
# For each kind of graph, the arguments of `random_case` and the checks.
KINDS = {
    "ordinary": ({}, (*_ALWAYS, check_onnxruntime, check_ngraph, check_lossy_passes)),
    "nonfinite": ({"nonfinite": True}, _ALWAYS),  # the other engines have their own ways with NaN
    "composite": ({"dtype": "f32", "steps": _AROUND_COMPOSITES}, (*_ALWAYS, check_onnxruntime)),
    "f64": ({"dtype": "f64"}, (check_gradients,)),
}


def run_packed(cases, target, optimize=True, saved_in=None):
    """Each case's outputs from one OpenCL executable, as building a program is what takes time.

    With `saved_in`, a folder, the executable goes through a file first.
    """
    parameters, outputs = [], []
    for case in cases:
        inputs = [wb.parameter(x.name, x.dtype, x.shape) for x in case.graph.inputs]
        parameters += inputs
        outputs += inline(case.graph, inputs)
    device = device_as("gpu" if target.endswith("gpu") else "cpu")
    executable = wb.compile(wb.Graph(parameters, outputs), "opencl", device, target, optimize)
    if saved_in:
        wb.save(executable, saved_in / "packed.wbg")
        executable = wb.load_executable(saved_in / "packed.wbg", device)
    with executable:
        results = iter(executable(*(x for case in cases for x in case.inputs)))
    return [[next(results) for _ in case.outputs] for case in cases]


def _saved(case, path):
    path.unlink(missing_ok=True)
    try:
        wb.save(case.graph, path)
    except UnsupportedError as error:
        raise Declined(str(error)) from None
    return path
