"""Tests of rewrites: text in, text out, and the interpreter as the oracle for values."""

from collections import Counter

import numpy as np
import onnx
import onnx.parser

import workbench as wb
from tests.support import DATA, interpret
from workbench.backends.peers import import_peer
from workbench.ir import Terminal, verify
from workbench.passes.specializing import Specialize
from workbench.rewrite import run_passes


def weights(*shape, seed=0, low=-1.0):
    return np.random.default_rng([seed, *shape]).uniform(low, 1, shape).astype(np.float32)


def parse(text, **arrays):
    """The text form, with `;` for a new line."""
    return wb.parse(
        "\n".join(line.strip() for line in text.replace(";", "\n").split("\n")), **arrays
    )


def ops_of(item):
    return dict(getattr(item, "graph", item).op_counts())


def assert_same_values(before, after, inputs, tolerance=1e-4):
    for old, new in zip(interpret(before, inputs), interpret(after, inputs), strict=True):
        assert (new.shape, new.dtype) == (old.shape, old.dtype)
        if old.dtype.kind != "f":
            np.testing.assert_array_equal(new, old)
            continue
        size = np.abs(old[np.abs(old) < 1e30]).max(initial=0)
        np.testing.assert_allclose(new, old, rtol=tolerance, atol=tolerance * max(size, 0.1))


def with_special_values(inputs, seed=0):
    generator = np.random.default_rng(seed)
    spoilt = [x.copy() for x in inputs]
    for x in spoilt:
        for special in (np.nan, np.inf, -np.inf) if x.dtype.kind == "f" and x.size else ():
            x.flat[generator.integers(x.size)] = special
    return spoilt


def specialized(trace):
    """The trace after the passes that the OpenCL backend begins with."""
    return run_passes(trace, [Specialize().after(trace.passes)])


def optimized(graph, passes=None, special=True, for_backend=False):
    """Run passes, and assert all that must hold of any trace."""
    inputs = wb.random_inputs(graph, extents=3)
    trace = wb.optimize(graph, passes)
    trace = wb.analysis.check_trace(specialized(trace) if for_backend else trace, inputs)
    assert trace.first_bad is None
    verify(trace.graph)
    assert trace.graph.input_names == graph.input_names
    assert trace.graph.output_names == graph.output_names
    assert_same_values(graph, trace.graph, inputs)
    if special:
        assert_same_values(graph, trace.graph, with_special_values(inputs))
    sources = {name for node in graph.order for name in node.origins}
    for node in trace.graph.order:
        assert isinstance(node.op, Terminal) or (node.origins and set(node.origins) <= sources)
    assert trace.graph_at(len(trace.steps)).nodes == trace.graph.nodes
    assert trace.graph_at(0).nodes == graph.nodes
    return trace


def check_rewrite(passes, inputs, before, after=None, **arrays):
    """`after` is what the passes make of `before`; None if they must leave it alone."""
    trace = optimized(parse(f"{inputs}; {before}", **arrays), passes)
    if after is None:
        assert not trace.steps
        return
    graphs = (trace.graph, parse(f"{inputs}; {after}", **arrays))
    shared = (wb.optimize(graph, "merge_duplicates").graph for graph in graphs)
    got, wanted = (wb.to_text(graph, names=False) for graph in shared)
    assert got == wanted


def recorded_case(name):
    """A small model, with inputs and what ONNX Runtime gave for them."""
    path = DATA / "pass_cases" / f"{name}.onnx"
    arrays = dict(np.load(path.with_suffix(".npz")))
    inputs, outputs = ([x for key, x in arrays.items() if key[0] == kind] for kind in "io")
    return wb.load(path), inputs, outputs


def onnx_model(text, opset=17, **arrays):
    """From ONNX's own text form, with these arrays as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in arrays.items())
    return model


def in_onnx_runtime(item, inputs, folder, optimized_path=None):
    """The outputs of a graph, once saved, or of an ONNX model. Only a path turns fusions on."""
    path = folder / "model.onnx"
    (onnx.save if isinstance(item, onnx.ModelProto) else wb.save)(item, path)
    ort = import_peer("onnxruntime")
    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.log_severity_level = 3
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    if optimized_path:
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimized_path)
    session = ort.InferenceSession(path, options)
    return session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)})


def onnx_runtime_ops(item, inputs, folder):
    """The ops that ONNX Runtime runs after its own fusions."""
    in_onnx_runtime(item, inputs, folder, folder / "fused.onnx")
    return Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)
