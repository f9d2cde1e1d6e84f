"""Small ONNX models from text, and ONNX Runtime as their oracle."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime

import workbench as wb
from tests.support import interpret
from workbench.formats.onnx import to_model


def model(text, opset=17, domains=()):
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def oracle(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.set_default_logger_severity(4)
    source = proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else str(proto)
    session = onnxruntime.InferenceSession(source, options)
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), inputs, strict=True)})


def exported(graph, opset=None):
    proto = to_model(graph, opset)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def afresh(graph, keep_records=False):
    """The graph as if it had been changed; unless `keep_records`, as if each node had been."""

    def forgotten(graph):
        nodes = {}
        for id, node in graph.nodes.items():
            bodies = {role: forgotten(body) for role, body in node.op.bodies.items()}
            op = replace(node.op, **bodies) if bodies else node.op
            nodes[id] = replace(node, op=op, origin=replace(node.origin, source=None))
        return wb.Graph.from_nodes(nodes, graph.name, graph.metadata)

    nodes = dict((graph if keep_records else forgotten(graph)).nodes)
    last = graph.results[-1]
    nodes[last.id] = replace(last, scope="changed")
    return wb.Graph.from_nodes(nodes, graph.name, graph.metadata)


def op_types(proto):
    return [node.op_type for node in proto.graph.node]


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_same(outputs, expected):
    for ours, theirs in zip(outputs, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            rtol, atol = (4e-3, 4e-3) if theirs.dtype == np.float16 else (1e-4, 1e-5)
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check_model(proto, *input_sets):
    """The graph agrees with ONNX Runtime: as read, after the passes, and saved either way."""
    graph = wb.load(proto)
    optimized = wb.optimize(graph).graph
    # The first is the source itself, which not every test gives in a form that the checker takes.
    for candidate, saved in [
        (graph, to_model(graph)),
        (graph, exported(afresh(graph))),
        (optimized, exported(afresh(optimized, keep_records=True))),
    ]:
        for inputs in input_sets:
            expected = oracle(proto, inputs)
            assert_same(interpret(candidate, inputs), expected)
            assert_same(oracle(saved, inputs), expected)
    return graph
