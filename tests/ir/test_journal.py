from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from workbench import ops
from workbench.ir import Graph, GraphError, LazyTensor, Module, Ref, Tensor, TensorType, verify


@pytest.fixture
def graph():
    return wb.parse("""
        x: f32[n]
        gate = Sigmoid(x)
        gated = Multiply(x, gate)
        y = Exp(gated)
    """)


def fuse(module):
    gated = module.value(Ref(module.node("gated").id))
    with module.edit("fuse") as edit:
        edit.replace(gated, ops.silu(gated.inputs[0]))
    return edit.step


def test_a_step_is_its_own_diff(graph):
    step = fuse(Module(graph))
    assert [node.op.label for node in step.added] == ["Silu"]
    assert sorted(node.name for node in step.removed) == ["gate", "gated"]
    assert [node.name for node in step.changed] == ["y"]


def test_undo_and_redo_restore_the_very_records(graph):
    module = Module(graph)
    fuse(module)
    fused = dict(module.nodes)
    module.undo()
    assert module.nodes == graph.nodes
    assert [node.name for node in module.users(Ref(0))] == ["gate", "gated"]
    module.redo()
    assert module.nodes == fused


def test_editing_the_past_drops_the_redo_tail_and_reuses_no_id(graph):
    module = Module(graph)
    first = fuse(module)
    module.undo()
    second = fuse(module)
    assert module.steps == [second]
    assert second.added[0].id > first.added[0].id


def test_a_fused_node_knows_its_sources(graph):
    assert fuse(Module(graph)).added[0].origins == ("gate", "gated")


def test_an_interrupted_edit_leaves_nothing(graph):
    module = Module(graph)
    with pytest.raises(KeyboardInterrupt), module.edit("half") as edit:
        gate = module.value(Ref(module.node("gate").id))
        edit.replace(gate, ops.tanh(gate.inputs[0]))
        raise KeyboardInterrupt
    assert module.nodes == graph.nodes
    assert not module.steps


def test_a_replacement_may_build_on_what_it_replaces(graph):
    module = Module(graph)
    gate = module.value(Ref(module.node("gate").id))
    with module.edit("wrap") as edit:
        edit.replace(gate, abs(-gate))
    verify(module)
    assert list(module.op_counts()) == ["Sigmoid", "Negative", "Abs", "Multiply", "Exp"]


def test_a_replacement_of_another_type_is_refused(graph):
    module = Module(graph)
    gate = module.value(Ref(module.node("gate").id))
    with pytest.raises(GraphError, match=r"bool\[n\] cannot replace"), module.edit("bad") as edit:
        edit.replace(gate, gate > 0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"inputs": (Ref(99),)}, "not in the graph"),
        ({"inputs": (Ref(0, 1),)}, "output 1"),
        ({"inputs": (Ref(3),)}, "cycle"),
        ({"types": (TensorType.of("i32", ["n"]),)}, "is typed"),
    ],
)
def test_the_verifier_finds_damage(graph, damage, message):
    gate = graph.node("gate")
    with pytest.raises(GraphError, match=message):
        verify(Graph.from_nodes({**graph.nodes, gate.id: replace(gate, **damage)}))


def test_tensors_are_equal_by_type_and_bits():
    assert Tensor(np.float32([np.nan, 1])) == Tensor(np.float32([np.nan, 1]))
    assert Tensor(np.float32([0.0])) != Tensor(np.float32([-0.0]))
    assert Tensor(np.zeros((2, 3))) != Tensor(np.zeros((3, 2)))
    assert Tensor(np.eye(3)[::-1].T) == Tensor(np.eye(3)[::-1].T.copy())


def test_recipes_are_cached_within_a_bound(monkeypatch):
    monkeypatch.setattr("workbench.ir.tensor.RECIPE_CACHE_BYTES", 1000)
    computed = []

    def lazy(name):
        return LazyTensor(
            TensorType.of("f64", [100]), lambda: computed.append(name) or np.ones(100)
        )

    first, second = lazy("first"), lazy("second")
    for tensor in (first, first, second, first):
        assert tensor.array.sum() == 100
    assert computed == ["first", "second", "first"]
