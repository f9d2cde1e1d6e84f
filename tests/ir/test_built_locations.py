"""Lines of graphs that are built by hand."""

import inspect

import pytest

import workbench as wb
from workbench import ops


def activation(x):
    return ops.tanh(x)


def built():
    x = wb.parameter("x", "f32", (2, 3))
    y = activation(x + 1)
    return wb.Graph([x], [y * ops.sigmoid(y)])


def test_a_node_has_the_line_that_built_it():
    (location,) = built().node("Tanh").locations
    assert (location.file, location.function) == (__file__, "activation")
    assert location.line == inspect.getsourcelines(activation)[1] + 1
    assert location.code == "return ops.tanh(x)"
    assert location.caller.code == "y = activation(x + 1)"


@pytest.mark.parametrize("ending", ["wbg", "onnx"])
def test_lines_survive_passes_and_files(tmp_path, ending):
    wb.save(wb.optimize(built()), path := tmp_path / f"built.{ending}")
    graph = wb.load(path)
    assert graph.node("Tanh").locations == built().node("Tanh").locations
    caller = graph.node("Tanh").locations[0].caller
    assert caller is None if ending == "onnx" else caller.function == "built"
    assert [x.code for x in graph.outputs[0].node.locations] == [
        "return wb.Graph([x], [y * ops.sigmoid(y)])"
    ]


def test_a_rule_leaves_the_models_line_and_not_its_own():
    @wb.rule(ops.Tanh.of("x"))
    def spell_out(x):
        """Tanh from a sigmoid."""
        return 2 * ops.sigmoid(2 * x) - 1

    graph = wb.optimize(built(), [spell_out]).graph
    assert "Tanh" not in graph.op_counts()
    assert [x.function for x in graph.node("Subtract").locations] == ["activation"]


def test_what_we_build_has_no_line_of_the_caller():
    graph = wb.parse("x: f32[2]; y = Exp(x)")
    assert not any(node.locations for node in graph.order)
