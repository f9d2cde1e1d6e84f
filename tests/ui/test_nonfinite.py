"""Where the inspector says that NaN and infinity arise."""

import threading

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.ui.models import case, deeply_nested
from tests.ui.test_inspector import facts, rows
from tests.ui.test_view import send, wait_until_idle
from workbench import ops
from workbench.ui import Inspector
from workbench.ui.inspecting.observed_run import observe_run

ONES = np.ones((4, 4), "f4")


def computed(graph, *inputs, **options):
    inspector = Inspector(graph, inputs=list(inputs) or None, **options)
    inspector.compute_values()
    return inspector


def listed(inspector, title):
    titles = [each["title"] for each in inspector.details["sections"]]
    return [row["note"] for row in rows(inspector, title)] if title in titles else []


def follow(inspector, row):
    send(inspector, "node", id=row["node"], stage=row.get("stage", ""))


@pytest.mark.parametrize(
    ("model", "inputs", "nans", "infinities"),
    [
        ("mask_row", [ONES], ["bad_softmax"], ["mask"]),
        ("inf_first", [], ["bad_log"], ["mask", "bad_log"]),
        ("loop_nan", [], ["bad_sqrt"], []),
        ("if_nan", [-ONES, np.array(True)], ["bad_log"], []),
        ("if_nan", [-ONES, np.array(False)], [], []),
        ("w_nan", [], ["w"], []),
        ("oob", [np.array([1, 4, -1, 9], "f4")], ["bad_sqrt"], []),
        ("logx", [np.full((4, 64), np.nan, "f4")], ["x"], []),
    ],
)
def test_the_first_nan(model, inputs, nans, infinities):
    inspector = computed(case(model), *inputs)
    assert listed(inspector, "NaN arises at") == nans
    assert listed(inspector, "Infinity arises at") == infinities
    if nans:
        assert inspector.details["sections"][0]["title"] == "NaN arises at"
        assert inspector.values.first_nan.name == nans[0]
        follow(inspector, rows(inspector, "NaN arises at")[0])
        assert inspector.details["name"] == nans[0] and "NaN" in facts(inspector, "Values")


def test_a_run_that_fails_keeps_its_values_and_names_the_failure():
    inspector = computed(case("oob"), np.array([1, 4, -1, 9], "f4"))
    assert listed(inspector, "The run fails at") == ["lookup"]
    inspector.select("bad_sqrt")
    assert facts(inspector, "Values")["values"] == "[1, 2, nan, 3]"
    inspector.select("lookup")
    assert listed(inspector, "Values")[0].startswith("It fails")


def test_what_does_not_depend_on_a_failure_still_runs():
    graph = wb.parse(
        "x: f32[2]\ni: i64[]\nbad = Gather(x, i)\nlater = Exp(bad)\nroot = Sqrt(x)\n"
        "return later, root"
    )
    inspector = computed(graph, np.array([-1, 1], "f4"), np.array(7))
    assert listed(inspector, "NaN arises at") == ["root"]
    inspector.select("later")
    assert "bad" in listed(inspector, "Values")


def test_values_reach_as_far_as_an_unknown_op():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>'
        "g (float[2] x) => (float[2] y) { root = Sqrt(x) y = mine.Unheard(root) }"
    )
    inspector = computed(wb.load(model), np.array([-1, 1], "f4"))
    assert listed(inspector, "NaN arises at") == ["root"]
    assert "unsupported" in rows(inspector, "The run fails at")[0]["detail"]


def test_a_failure_in_a_loop_is_put_down_to_its_node():
    x = wb.parameter("x", "f32", (2,))

    def step(index, going, total, table):
        return going, total + ops.Gather(0)(table, index, name="overrun")

    graph = wb.Graph([x], ops.loop(step, 5, [wb.constant(0, "f32")], [x]))
    inspector = computed(graph, np.ones(2, "f4"))
    assert listed(inspector, "The run fails at") == ["overrun"]


def test_a_nan_that_is_masked_comes_after_one_that_reaches_the_output():
    graph = wb.parse(
        "x: f32[2]\nroot = Sqrt(x)\nsafe = Select(Greater(x, f32(0)), root, f32(0))\n"
        "ratio = Divide(safe, safe)\ny = Tanh(ratio)"
    )
    inspector = computed(graph, np.array([-1, 1], "f4"))
    first, second = rows(inspector, "NaN arises at")
    assert (first["note"], second["note"]) == ("ratio", "root")
    assert "No output" in second["detail"] and "No output" not in first["detail"]
    inspector.select("y")
    assert listed(inspector, "Its NaN comes from") == ["ratio"]


def test_the_iteration_is_named_at_any_depth():
    # The first iteration gives log(2 * 0.5) = 0, so the second one gives -inf.
    inspector = computed(deeply_nested(), np.full((2, 8), 0.5, "f4"), np.array(True))
    (row,) = rows(inspector, "Infinity arises at")
    assert row["note"] == "deep_log" and "at iteration 1" in row["detail"]
    follow(inspector, row)
    assert facts(inspector, "Values")["infinite"] == "32 of 48"
    inspector.select("grow")
    assert "do not lead into this else_body" in listed(inspector, "Values")[0]


def test_a_scan_is_looked_into():
    x = wb.parameter("x", "f32", (3,))

    def step(total, row):
        root = ops.Sqrt()(total + row, name="root")
        return root, root

    graph = wb.Graph([x], ops.scan(step, [wb.constant(0, "f32")], [x]))
    run = observe_run(graph, [np.array([4, 7, -5], "f4")])
    assert [(each.path.node.name, each.iterations) for each in run.nans] == [("root", (2,))]
    stacked = run.summary(graph.path(graph.results[1])).elements
    np.testing.assert_array_equal(stacked, [2, 3, np.nan])


def test_the_op_inside_a_fused_kernel_is_named():
    compiled = wb.compile(case("logx"), target="portable")
    inspector = computed(compiled, -np.ones((4, 64), "f4"))
    assert inspector.values.first_nan.op.label == "Log"


def test_inputs_that_were_changed_to_avoid_a_nan_are_said_to_be():
    inspector = computed(case("logx"))
    assert "made positive" in listed(inspector, "Computed values")[0]
    inspector.select("log")
    assert "made positive" in listed(inspector, "Values")[-1]
    assert listed(computed(case("attrs")), "Computed values")[0] == "On made-up inputs."


def test_a_model_that_no_made_up_input_gets_through_still_shows_its_nan():
    graph = wb.parse(
        "x: f32[n]\nroot = Sqrt(Subtract(x, f32(5)))\nlookup = Gather(x, Convert(root, dtype=i64))"
    )
    inspector = computed(graph, extents={"n": 3})
    assert listed(inspector, "NaN arises at") == ["root"]
    assert listed(inspector, "The run fails at") == ["lookup"]
    assert "at n = 3" in listed(inspector, "Computed values")[0]


def test_values_are_never_shown_under_other_sizes(monkeypatch):
    inspector = Inspector(wb.parse("x: f32[n]\ny = Exp(x)"), extents={"n": 40}, selected=1)
    began, may_end = threading.Event(), threading.Event()

    def slowly(graph, inputs):
        began.set()
        assert may_end.wait(300)
        return observe_run(graph, inputs)

    monkeypatch.setattr("workbench.ui.inspecting.computing.observe_run", slowly)
    send(inspector, "compute_values")
    assert began.wait(300)
    inspector.extents = {"n": 50}
    may_end.set()
    wait_until_idle(inspector)
    assert inspector.values is None and rows(inspector, "Values") == []
    assert "changed meanwhile" in inspector.error
    inspector.compute_values()
    assert inspector.values.summary(inspector.paths[0]).size == 50
