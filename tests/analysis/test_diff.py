import dataclasses

import pytest

import workbench as wb
from tests.analysis.wrong_rules import small_bert
from tests.passes.support import parse, weights
from workbench import ops
from workbench.ir import Graph, Origin


def summary(before, after):
    found = wb.diff(*(parse(f"x: f32[3]; {text}") for text in (before, after)))
    assert bool(found) == bool(found.added or found.removed or found.changed)
    kinds = (found.added, found.removed, [old for old, _ in found.changed])
    return tuple(" ".join(node.op.label for node in nodes) for nodes in kinds)


@pytest.mark.parametrize(
    ("before", "after", "added", "removed", "changed"),
    [
        ("a = Exp(x); b = Tanh(a)", "b = Exp(x); a = Tanh(b)", "", "", ""),
        ("y = Add(Exp(x), Tanh(x))", "y = Add(Tanh(x), Exp(x))", "", "", ""),
        ("y = Subtract(Exp(x), Tanh(x))", "y = Subtract(Tanh(x), Exp(x))", "", "", "Subtract"),
        ("y = Tanh(Exp(x))", "y = Tanh(Relu(Exp(x)))", "Relu", "", ""),
        ("y = Tanh(Relu(Exp(x)))", "y = Tanh(Exp(x))", "", "Relu", ""),
        ("y = Tanh(Relu(Exp(x)))", "y = Tanh(Abs(Exp(x)))", "Abs", "Relu", ""),
        ("y = Exp(Elu(x, alpha=1.0))", "y = Exp(Elu(x, alpha=2.0))", "", "", "Elu"),
        ("y = Add(x, [1.0, 2.0, 3.0])", "y = Add(x, [1.0, 2.0, 4.0])", "", "", "Constant"),
        ("y = Exp(Exp(Exp(x)))", "y = Exp(Exp(x))", "", "Exp", ""),
        ("y = Abs(Tanh(Exp(Abs(x))))", "y = Sin(Tanh(Exp(Sin(x))))", "Sin Sin", "Abs Abs", ""),
    ],
)
def test_kinds_of_change(before, after, added, removed, changed):
    assert summary(before, after) == (added, removed, changed)


def test_renaming_every_node_of_a_model_changes_nothing():
    graph = small_bert()
    nodes = {
        id: dataclasses.replace(node, name=f"n{-id}", origin=Origin(f"n{-id}", id))
        for id, node in small_bert().nodes.items()
    }
    assert not wb.diff(graph, Graph.from_nodes(nodes))


def test_a_model_and_its_saved_file_are_alike(tmp_path):
    graph = parse("x: f32[n, 4]; y = Relu(Add(MatMul(x, w), b))", w=weights(4, 99), b=weights(99))
    wb.save(graph, tmp_path / "model.onnx")
    assert not wb.diff(graph, wb.load(tmp_path / "model.onnx"))


def test_one_changed_weight_among_many_is_found():
    data = weights(100, 100)
    other = data.copy()
    other[31, 7] += 1
    found = wb.diff(*(parse("x: f32[100]; y = MatMul(x, w)", w=w) for w in (data, other)))
    assert [(old.name, found.reason(old)) for old, _ in found.changed] == [
        ("w", "its tensor differs")
    ]


def test_separately_built_graphs_show_only_what_a_pass_did():
    found = wb.diff(small_bert(), wb.optimize(small_bert(), "recognize_activations"))
    assert [node.op.label for node in found.added] == ["Gelu", "Gelu"]
    assert sum(node.op.family != "constant" for node in found.removed) == 10
    assert not found.changed


def test_bodies_are_compared():
    def looped(function):
        x = wb.parameter("x", "f32", (2,))
        return wb.Graph([x], ops.loop(lambda i, going, x: (going, function(x)), 3, [x]))

    assert not wb.diff(looped(ops.exp), looped(ops.exp))
    found = wb.diff(looped(ops.exp), looped(ops.tanh))
    assert "its body differs" in repr(found)


def test_only_graphs_are_compared():
    with pytest.raises(wb.WorkbenchError, match="got str"):
        wb.diff("a.onnx", "b.onnx")
