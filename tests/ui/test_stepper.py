import gc

import pytest

import workbench as wb
from tests.support import DATA
from tests.ui.models import stacked, tanh_is_identity
from tests.ui.test_view import send, wait_until_idle
from workbench import ops
from workbench.ui import Stepper


@wb.rule(ops.Sigmoid.of("x"))
def sigmoid_by_tanh(x):
    """A sigmoid is a shifted tanh."""
    return ops.tanh(x * 0.5) * 0.5 + 0.5


@wb.rule(ops.Sqrt.of("x"))
def never_applies(x):
    return x


@pytest.fixture
def stepper():
    return Stepper(wb.optimize(stacked(6), [tanh_is_identity, never_applies, sigmoid_by_tanh]))


def titles(stepper, side):
    return [box["title"] for box in stepper.panels[side]["scene"]["boxes"]]


def test_a_rewrite_is_shown_close_up_with_its_sentence(stepper):
    assert stepper.caption["sentence"] == "Near zero, tanh(x) is x."
    assert [title for title in titles(stepper, 0) if title[0] in "+−~"] == ["− Tanh"]
    stepper.step = 6
    assert sorted(t for t in titles(stepper, 1) if t[0] == "+") == [
        "+ Add",
        "+ Multiply",
        "+ Multiply",
        "+ Tanh",
    ]
    assert len(titles(stepper, 1)) < 10
    assert stepper.panels[1]["ops"] - stepper.panels[0]["ops"] == 3


def test_moving_skips_idle_passes_and_stops_at_the_ends(stepper):
    visited = []
    for count, by in [(-1, None), (2, None), (1, "pass"), (1, "pass"), (99, None), (-1, "pass")]:
        stepper.move(count, by)
        visited.append(stepper.step)
    assert visited == [0, 2, 6, 6, 11, 0]


def test_a_pass_shows_all_its_changes(stepper):
    stepper.by = "pass"
    assert stepper.panels[0]["marks"] == {"removed": 6}
    assert stepper.caption["title"] == "tanh_is_identity"


def test_without_following_the_users_groups_stay_open(stepper):
    stepper.follow = False
    stepper.on_toggle("/layer.3")
    stepper.step = 8
    for panel in stepper.panels:
        assert [box["key"] for box in panel["scene"]["boxes"] if box["kind"] == "frame"] == [
            "/layer.3"
        ]
        assert panel["scene"]["focus"] == []


def test_checking_goes_to_the_first_bad_step():
    stepper = Stepper(wb.optimize(stacked(1), [sigmoid_by_tanh, tanh_is_identity]))
    stepper.check()
    assert (stepper.step, stepper.caption["check"]["verdict"]) == (1, "wrong")
    stepper.move(-1)
    assert stepper.caption["check"]["verdict"] == "right"


def test_passes_are_switched_off_and_reordered(stepper):
    first, second, third = (row["key"] for row in stepper.pipeline["rows"][:3])
    send(stepper, "shift", row=first, by=2)
    send(stepper, "shift", row=third, by=-1)
    send(stepper, "switch", row=second, is_on=False)
    send(stepper, "run_again")
    wait_until_idle(stepper)
    assert [record.name for record in stepper.trace.passes] == [
        "sigmoid_by_tanh",
        "tanh_is_identity",
    ]
    assert [row["rewrites"] for row in stepper.pipeline["rows"][:3]] == [6, None, 12]


def test_an_empty_trace_and_bad_arguments(stepper):
    assert Stepper(wb.optimize(stacked(1), [])).caption["title"] == "No rewrites"
    with pytest.raises(wb.WorkbenchError, match="no step 12"):
        stepper.step = 12
    with pytest.raises(wb.WorkbenchError, match="needs a trace"):
        Stepper(stacked(1))


def test_a_pass_that_touches_every_layer_opens_only_the_first_few():
    @wb.graph_pass
    def drop_every_tanh(module):
        with module.edit("drop_every_tanh") as edit:
            for node in module.order:
                if node.op.label == "Tanh":
                    value = module.call(node.id).output
                    edit.replace(value, value.inputs[0])

    stepper = Stepper(wb.optimize(stacked(30), [drop_every_tanh]), by="pass")
    titles = [box["title"] for box in stepper.panels[0]["scene"]["boxes"]]
    assert 1 <= titles.count("− Tanh") < 10
    assert gc.isenabled()


def counts(view):
    return [view.verdicts[name] for name in ("ok", "right", "wrong", "not_checked")]


def test_a_check_that_was_stopped_is_not_green_even_after_run(monkeypatch):
    explorer = wb.explore(wb.optimize(stacked(2), [sigmoid_by_tanh, tanh_is_identity]))

    def stop_at_the_third(progress):
        if progress.startswith("Checking step 3"):
            raise KeyboardInterrupt

    monkeypatch.setattr(explorer.stepper, "report", stop_at_the_third)
    send(explorer.stepper, "check")
    wait_until_idle(explorer.stepper)
    assert explorer.stepper.error == "Stopped."
    explorer.backend = "interpreter"
    explorer.run()
    assert counts(explorer.stepper) == counts(explorer.toolbar) == [False, 2, 0, 4]
    assert explorer.stepper.verdicts["reasons"] == [["no check has been run", 4]]


def test_a_step_that_cannot_be_checked_is_counted_with_its_reason():
    @wb.rule(ops.Sqrt.of(ops.Multiply.of("x", "x")))
    def root_of_square(x):
        return ops.Abs()(x)

    graph = wb.load(DATA / "widget_cases" / "unknown_op.onnx")
    stepper = Stepper(wb.optimize(graph, [root_of_square]), by="pass")
    stepper.check()
    assert counts(stepper) == [False, 0, 0, 1]
    assert stepper.verdicts["reasons"] == [[stepper.current.check.skipped, 1]]
    assert stepper.caption["check"]["verdict"] == "not checked"


def test_a_check_made_in_a_cell_is_followed(stepper, shell):
    assert stepper.model_id and not stepper.verdicts
    shell.user_ns["trace"] = stepper.trace
    shell.run_cell("import workbench as wb; wb.analysis.check_trace(trace);")
    assert counts(stepper) == [False, 6, 6, 0]
    assert stepper.caption["check"]["verdict"] == "wrong"


def test_check_runs_at_the_users_sizes_and_says_which():
    @wb.rule(ops.Sigmoid.of("x"))
    def right_for_one_row(x):
        return 1 / (1 + ops.exp(x * 0 - ops.Max((0,), keep_dims=True)(x)))

    explorer = wb.explore(wb.optimize(stacked(1), [right_for_one_row]))
    explorer.stepper.check()
    assert counts(explorer.stepper) == [False, 0, 1, 0]
    assert explorer.stepper.verdicts["inputs"] == "made-up inputs at batch = 2"
    send(explorer.toolbar, "size", name="batch", size=1)
    explorer.stepper.check()
    assert counts(explorer.stepper) == [True, 1, 0, 0]
    assert explorer.stepper.verdicts["inputs"] == "made-up inputs at batch = 1"


CELLS = {
    "rule": "@wb.rule(wb.ops.Tanh.of('x'))\ndef mine(x):\n    return wb.ops.{0}()(x)",
    "function": "def mine(module):\n    swap(module, wb.ops.{0})",
    "graph_pass": "@wb.graph_pass\ndef mine(module):\n    swap(module, wb.ops.{0})",
    "class": "class mine(wb.rewrite.Pass):\n    def run(self, m):\n        swap(m, wb.ops.{0})",
}


@pytest.mark.parametrize("kind", CELLS)
def test_run_again_takes_the_version_that_a_cell_last_defined(kind, shell):
    def swap(module, op):
        with module.edit("swap") as edit:
            for node in [node for node in module.order if node.op.label == "Tanh"]:
                edit.update(node.id, op=op())

    shell.user_ns.update(wb=wb, swap=swap)
    shell.run_cell(CELLS[kind].format("Sin"))
    mine = shell.user_ns["mine"]
    stepper = Stepper(wb.optimize(stacked(1), [mine() if kind == "class" else mine]))
    assert stepper.model_id
    shell.run_cell(CELLS[kind].format("Cos"))
    assert stepper.pipeline["rows"][0]["is_redefined"] and stepper.pipeline["is_pending"]
    send(stepper, "run_again")
    wait_until_idle(stepper)
    assert {"Sin", "Cos"} & set(stepper.trace.graph.op_counts()) == {"Cos"}


def test_a_rule_from_a_later_cell_is_offered(stepper, shell):
    assert stepper.model_id
    shell.run_cell("import workbench as wb\n" + CELLS["rule"].format("Sin"))
    assert [row["on"] for row in stepper.pipeline["rows"] if row["name"] == "mine"] == [False]


def test_rules_from_one_factory_are_not_versions_of_each_other():
    def swapping(old, new):
        @wb.rule(old.of("x"))
        def swap(x):
            return new()(x)

        return swap

    rules = [swapping(ops.Tanh, ops.Sin), swapping(ops.Exp, ops.Cos)]
    for used in (rules, rules[:1]):
        assert not Stepper(wb.optimize(stacked(1), used)).pipeline["is_pending"]


def test_a_move_on_the_track_of_an_older_trace_is_dropped(stepper):
    older = stepper.track["run"]
    stepper.run_again([tanh_is_identity])
    send(stepper, "go", run=older, step=11)
    assert (stepper.step, stepper.error) == (0, "")
