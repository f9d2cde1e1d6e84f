import gc

import pytest

import workbench as wb
from tests.ui.models import stacked, tanh_is_identity
from tests.ui.test_view import wait_until_idle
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
    assert (stepper.step, stepper.caption["check"]["ok"]) == (1, False)
    stepper.move(-1)
    assert stepper.caption["check"]["ok"]


def test_passes_are_switched_off_and_reordered(stepper):
    stepper.on_run_again([2, 1, 0], [True, False, True], check=False)
    wait_until_idle(stepper)
    assert [record.name for record in stepper.trace.passes] == [
        "sigmoid_by_tanh",
        "tanh_is_identity",
    ]
    assert [row["rewrites"] for row in stepper.track["pipeline"]] == [6, None, 12]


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
