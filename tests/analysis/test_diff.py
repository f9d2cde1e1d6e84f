import dataclasses

import numpy as np
import pytest

import workbench as wb
from tests.analysis.wrong_rules import small_bert
from tests.passes.support import parse, weights
from tests.ui.models import deeply_nested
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


def test_renaming_every_inner_node_of_a_model_changes_nothing():
    graph = small_bert()
    nodes = {
        id: dataclasses.replace(node, name=f"n{-id}", origin=Origin(f"n{-id}", id))
        if node.op.family not in ("input", "output")
        else node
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
    data[0, 0] = other[0, 0] = -9
    other[31, 7] += 0.25
    found = wb.diff(*(parse("x: f32[100]; y = MatMul(x, w)", w=w) for w in (data, other)))
    assert [(old.name, found.reason(old)) for old, _ in found.changed] == [
        ("w", "1 of 10,000 elements changed, by up to 0.25 (the old values reach ±9)")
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


def reasons(before, after):
    return [
        ((each.new or each.old).name, each.reason) for each in wb.diff(before, after).differences
    ]


def test_inputs_and_outputs_keep_their_places_and_names():
    a, b, c = (wb.parameter(name, "f32", (2,)) for name in "abc")
    graph = wb.Graph([a, b], {"d": a - b, "p": a * b})
    assert reasons(graph, wb.Graph([b, a], {"d": a - b, "p": a * b})) == [
        ("b", "input 1 -> input 0"),
        ("a", "input 0 -> input 1"),
    ]
    assert reasons(graph, wb.Graph([a, b], {"p": a * b, "d": a - b})) == [
        ("p", "output 1 -> output 0"),
        ("d", "output 0 -> output 1"),
    ]
    assert reasons(graph, wb.Graph([a, c], {"gap": a - c, "p": a * c})) == [
        ("c", "name: 'b' -> 'c'"),
        ("gap", "name: 'd' -> 'gap'"),
    ]
    assert reasons(graph, wb.Graph([c, a, b], {"d": a - b, "p": a * b})) == [("c", "added")]


def test_a_bodys_inputs_go_by_position_and_not_by_name():
    def branching(names, swapped=False):
        x, y, flag = (
            wb.parameter(n, t, ()) for n, t in zip("xyf", ("f32", "f32", "bool"), strict=True)
        )
        a, b = (wb.parameter(name, "f32", ()) for name in names)
        body = wb.Graph([b, a] if swapped else [a, b], [a - b])
        return wb.Graph([x, y, flag], ops.If(body, body)(flag, x, y))

    assert not wb.diff(branching("ab"), branching("ba"))
    assert wb.diff(branching("ab"), branching("ab", swapped=True))


def test_a_new_control_edge_is_a_change():
    text = "x: f32[2]; a = Exp(x); b = Tanh(x{}); return a, b"
    assert reasons(parse(text.format("")), parse(text.format(", after=[a]"))) == [
        ("b", "it waits for other nodes")
    ]


def test_differences_come_in_the_graphs_order_though_the_graphs_differ_in_length():
    def chain(alpha, middle, tail, scale):
        lines = ["x: f32[3]", f"first = Elu(x, alpha={alpha})", "y = Exp(first)", *middle]
        lines += ["y = Tanh(y)", f"w = f32({scale})", "y = Multiply(w, y)", "y = Cos(y)", *tail]
        return parse("; ".join(lines))

    before = chain(1.0, ["gone = Sin(y)", "y = Abs(gone)"], [], 2.0)
    after = chain(2.0, ["y = Abs(y)"], ["y = Sqrt(y)" for _ in range(30)], 2.5)
    found = [(each.new or each.old).op.label for each in wb.diff(before, after).differences]
    assert found == ["Elu", "Sin", "Constant", *["Sqrt"] * 30]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (np.float32(1), np.float32(1.000001), "1 -> 1.000001"),
        (np.int64(2**62), np.int64(2**62 + 1), "4611686018427387904 -> 4611686018427387905"),
        (
            np.full(9, 2, "f4"),
            np.array([np.nan, 1.5] + [2] * 7, "f4"),
            "2 of 9 elements changed, by up to 0.5 (the old values reach ±2), "
            "1 to or from NaN or infinity",
        ),
        (
            np.full(9, -100, "i1"),
            np.full(9, 100, "i1"),
            "9 of 9 elements changed, by up to 200 (the old values reach ±100)",
        ),
    ],
)
def test_a_changed_constant_says_by_how_much(old, new, reason):
    found = wb.diff(*(wb.Graph([], [wb.constant(data)]) for data in (old, new)))
    assert [each.reason for each in found.differences] == [reason]


def test_a_weight_that_changed_deep_in_bodies_is_named():
    before, after = deeply_nested(1.0), deeply_nested(3.0)
    change = "64 of 64 elements changed, by up to 0.25 (the old values reach ±0.125)"
    assert reasons(before, after) == [("inner_weights", change)]
    assert change in repr(wb.diff(before, after))
