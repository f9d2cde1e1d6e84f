import numpy as np
import pytest

import workbench as wb
from workbench import ops
from workbench.drawing.heat import heat
from workbench.runtime.profile import Event, Profile, Timing


@wb.rule(ops.Add.of(ops.MatMul.of("a", "b"), "c"))
def make_gemm(a, b, c):
    """A product and a sum are one Gemm."""
    return ops.Gemm()(a, b, c)


def test_a_fused_kernels_time_is_shared_among_its_source_nodes_by_cost():
    x = wb.parameter("x", "f32", (64, 64))
    graph = wb.Graph([x], [ops.relu(x @ np.ones((64, 64), "f4") + np.ones(64, "f4"))])
    executable = wb.compile(wb.optimize(graph, [make_gemm]), "interpreter")
    ran = {node.op.label: node.id for node in executable.trace.graph.order}
    events = [
        Event("gemm", "kernel", ran["Gemm"], 0, 3.0),
        Event("relu", "kernel", ran["Relu"], 3, 1.0),
    ]
    profile = Profile(executable, [events], Timing((4.0,)), Timing((4.0,)))

    def times(graph):
        return {graph.nodes[id].op.label: each.seconds for id, each in heat(profile, graph).items()}

    assert times(executable.trace.graph) == {"Gemm": 3.0, "Relu": 1.0}
    product, addition = 2 * 64**3 + 3 * 64 * 64 * 4, 64 * 64 + (2 * 64 * 64 + 64) * 4
    share = product / (product + addition)
    assert times(graph) == pytest.approx(
        {"MatMul": 3 * share, "Add": 3 - 3 * share, "Relu": 1}, 1e-3
    )


def test_a_gradients_time_stays_off_its_forward_node():
    x = wb.parameter("x", "f32", (8, 8))
    graph = wb.grad(wb.Graph([x], [ops.tanh(ops.sin(x, name="forward"))]), ["x"])
    executable = wb.compile(graph, "interpreter", optimize=False)
    cosine = next(node for node in graph.order if node.op.label == "Cos")
    events = [Event("cos", "kernel", cosine.id, 0, 2.0)]
    profile = Profile(executable, [events], Timing((2.0,)), Timing((2.0,)))
    same_nodes = wb.Graph.from_nodes(dict(graph.nodes))
    assert {id: each.seconds for id, each in heat(profile, same_nodes).items()} == {cosine.id: 2.0}
