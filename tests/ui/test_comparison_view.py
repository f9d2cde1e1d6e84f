import copy

import numpy as np
import pytest

import workbench as wb
from tests.comparison.models import change_weight, node_named, perceptron
from tests.passes.support import parse, weights
from workbench.ui import ComparisonView


@pytest.fixture
def view():
    before, feed = perceptron(3)
    after = change_weight(copy.deepcopy(before), "mm1", 1, lambda w: w * np.float32(1.5))
    node_named(after, "act2").op_type = "Sigmoid"
    return ComparisonView(wb.compare(after, feed, reference=before))


def boxes(view, side):
    return {box["key"]: box for box in view.panels[side]["scene"]["boxes"]}


def highlighted(view, side):
    return [boxes(view, side)[key]["title"] for key in view.highlight["keys"][side]]


def test_it_opens_on_the_first_fault_in_both_graphs(view):
    assert view.current is view.comparison.first_bad
    assert view.selected == view.comparison.graph.node("mm1").id
    assert highlighted(view, 0) == highlighted(view, 1) == ["! MatMul"]
    assert view.still().startswith(b"\x89PNG")


def test_it_can_be_drawn_to_a_file(view, tmp_path):
    wb.draw(view.comparison, tmp_path / "errors.svg")
    picture = (tmp_path / "errors.svg").read_text()
    assert all(text in picture for text in ("! Sigmoid", "! Tanh", "own error"))


def test_one_selection_joins_the_graphs_the_chart_and_python(view):
    view.on_move(1)
    assert (highlighted(view, 0), highlighted(view, 1)) == (["! Sigmoid"], ["! Tanh"])
    theirs = view.comparison.reference_graph.node("bias0")
    view.on_pick(1, f"n{theirs.id}", theirs.id)
    assert view.points[view.layer]["name"] == view.caption["name"] == "bias0"
    assert view.highlight["reveal"] == [0]
    view.select("act1")
    assert view.current.node.name == "act1"
    view.selected = None
    assert view.layer is None
    assert "2 wrong" in view.caption["title"]


def test_only_the_accumulated_error_colours_what_lies_downstream(view):
    def colour():
        return boxes(view, 0)[view.highlight["keys"][0][0]]["colour"]

    view.select("bias1")
    assert colour() == "terminal"
    view.colour = "accumulated"
    assert colour() in ("heat6", "heat7")


def test_an_unpaired_tensor_leads_to_the_layer_that_holds_it():
    data = {"w": weights(6, 6), "bias": weights(6)}
    before = parse("x: f32[4, 6]; m = MatMul(x, w); y = Add(m, bias)", **data)
    view = ComparisonView(
        wb.compare(parse("x: f32[4, 6]; y = Gemm(x, w, bias)", **data), reference=before)
    )
    (tensor,) = view.summary["unpaired"]
    view.on_unpaired(tensor["side"], tensor["index"])
    assert (tensor["name"], highlighted(view, 0), highlighted(view, 1)) == (
        "m",
        ["Gemm"],
        ["Add", "MatMul"],
    )


def test_an_engine_against_the_interpreter_has_one_graph():
    graph = parse("x: f16[3]; big = Multiply(x, x); y = Tanh(big)")
    view = ComparisonView(wb.compare(wb.compile(graph, "interpreter"), [[2, 300, np.nan]]))
    view.layer = 0
    assert len(view.panels) == 1
    assert "1 NaN, 1 infinite" in view.caption["lines"][-1]
    with pytest.raises(wb.WorkbenchError, match="no layer 2"):
        view.layer = 2
