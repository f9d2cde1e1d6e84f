import numpy as np
import pytest

import workbench as wb
from tests.ui.models import stacked
from workbench.ui import TreeView


def test_totals_count_nodes_weights_and_flops():
    x = y = wb.parameter("x", "f32", ("batch", 8))
    shared = wb.constant(np.ones((8, 8)), "f32")
    for name in "ab":
        with wb.scope(name):
            y = y @ shared @ shared @ shared @ shared
    view = TreeView(wb.Graph([x], [y]), extents={"batch": 5})
    scope, whole = view.totals("/a"), view.totals()
    assert (scope.nodes, scope.parameters, scope.flops) == (4, 64, 4 * 2 * 5 * 8 * 8)
    assert (whole.nodes, whole.parameters, whole.flops) == (8, 64, 2 * scope.flops)
    assert "batch = 5" in view.scopes["note"]


def test_the_scopes_times_add_up_to_the_profiles():
    graph = stacked(3)
    profile = wb.compile(graph, "interpreter", optimize=False).profile(*wb.random_inputs(graph))
    view = TreeView(profile)
    total = sum(view.totals(f"/layer.{index}").seconds for index in range(3))
    assert total == pytest.approx(sum(counter.time.median for counter in profile.counters))


def test_the_expression_of_the_selection_opens_level_by_level():
    view = TreeView(wb.parse("x: f32[2]\ny = Add(Exp(Tanh(Relu(Sqrt(x)))), x)"))
    view.selected = view.graph.results[0].inputs[0].node

    def shown():
        return [(row["depth"], row["label"]) for row in view.expression["rows"]]

    assert shown() == [(0, "Add"), (1, "Exp"), (2, "Tanh"), (3, "Relu"), (1, "Parameter")]
    view.on_toggle_operand("0.0.0.0")
    assert (4, "Sqrt") in shown()
