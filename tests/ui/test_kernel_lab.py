"""The kernel lab's drafts, verdicts and accepted edits. tests/gpu tries kernels for real."""

import numpy as np
import pytest

import workbench as wb
from tests.ui.models import branching
from tests.ui.test_view import send
from workbench.kernel_lab import Attempt

GRAPH = "x: f32[n, 8]\ngrown = Exp(x)\nshares = Softmax(grown)\nlast = Tanh(shares)"


def judge_by_text(captured, version, device, time_limit, report):
    """In place of the sandbox, whose process takes a second to start."""
    report("Building")
    return Attempt(version, "wrong" if "// wrong" in version.source else "right")


@pytest.fixture
def explorer(monkeypatch):
    monkeypatch.setattr("workbench.kernel_lab.editor.try_version", judge_by_text)
    return wb.explore(wb.compile(wb.parse(GRAPH), target="portable"), tab="kernels")


def open_kernel(lab, node):
    send(lab, "select", kernel=next(row["key"] for row in lab.listing if node in row["origins"]))
    return lab.shown["key"]


def accept_sine_for_tanh(lab, pauses):
    key = open_kernel(lab, "last")
    send(lab, "type", kernel=key, source=lab.draft["source"].replace("tanh(", "sin("))
    send(lab, "try", kernel=key)
    pauses.finish()
    send(lab, "accept", kernel=key)
    return lab.draft["source"]


def last_output(explorer):
    return explorer.executable(np.zeros((1, 8), "f4"))[0][0, 0]


def run_on_the_interpreter(explorer):
    explorer.backend = "interpreter"
    explorer.run()
    assert "1 kernel edit kept" in explorer.toolbar.cautions[0]
    explorer.backend = "opencl"


def edit_another_node(explorer):
    explorer.builder.edit("x", name="renamed")


def run_other_passes(explorer):
    explorer.stepper.run_again([])


def set_other_sizes(explorer):
    explorer.extents = {"n": 300}


@pytest.mark.parametrize(
    "meanwhile", [run_on_the_interpreter, edit_another_node, run_other_passes, set_other_sizes]
)
def test_accepted_edits_and_drafts_outlive_the_executable(explorer, pauses, meanwhile):
    lab = explorer.kernel_lab
    accept_sine_for_tanh(lab, pauses)
    send(lab, "type", kernel=open_kernel(lab, "shares"), source="// mine")
    explorer.tab = "graph"
    meanwhile(explorer)
    explorer.run()
    assert last_output(explorer) == pytest.approx(np.sin(1 / 8), abs=1e-6)
    assert not explorer.toolbar.cautions
    explorer.tab = "kernels"
    assert lab.executable is explorer.executable and lab.draft["source"] == "// mine"


def test_an_edit_of_a_kernel_that_changed_is_set_aside_and_can_be_taken_up(explorer, pauses):
    lab = explorer.kernel_lab
    mine = accept_sine_for_tanh(lab, pauses)
    explorer.tab = "build"
    explorer.builder.edit("last", op="Negative")
    explorer.run()
    assert last_output(explorer) == pytest.approx(-1 / 8)
    assert "not in use" in explorer.toolbar.cautions[0]
    explorer.tab = "kernels"
    (aside,) = lab.set_aside
    send(lab, "take", kernel=open_kernel(lab, "last"), aside=aside["key"])
    assert lab.draft["source"] == mine
    send(lab, "discard", aside=aside["key"])
    assert not lab.set_aside and not explorer.toolbar.cautions


def test_an_edit_made_in_a_cell_is_kept_too(explorer):
    editor = wb.edit_kernel(explorer.executable, "last")
    editor.attempt(editor.source.replace("tanh(", "sin("))
    editor.accept()
    explorer.tab = "graph"
    explorer.stepper.run_again([])
    explorer.run()
    assert last_output(explorer) == pytest.approx(np.sin(1 / 8), abs=1e-6)


def test_a_choice_of_kernel_outlives_the_executable():
    explorer = wb.explore(wb.compile(wb.parse(GRAPH), target="gpu"))
    explorer.kernel_lab.select("shares")
    explorer.kernel_lab.choose("softmax")
    explorer.stepper.run_again([])
    assert "softmax" in [kernel.candidate for kernel in explorer.run().executable.kernels]


def test_a_kernel_inside_a_body_selects_its_own_node():
    explorer = wb.explore(wb.compile(branching(), target="portable"), tab="kernels")
    lab = explorer.kernel_lab
    for position, kernel in enumerate(explorer.executable.kernels):
        lab.select(position)
        assert [node.origin for node in explorer.nodes] == [kernel.node.origin]


def test_text_goes_to_the_kernel_that_it_was_typed_in(explorer):
    lab = explorer.kernel_lab
    first, second = open_kernel(lab, "grown"), open_kernel(lab, "shares")
    send(lab, "type", kernel=first, source="// mine")  # the browser has yet to show the second
    assert lab.shown["key"] == second and lab.draft == lab.shown["running"]
    open_kernel(lab, "grown")
    assert lab.draft["source"] == "// mine"


def test_a_verdict_waits_with_its_kernel(explorer, pauses):
    lab = explorer.kernel_lab
    key = open_kernel(lab, "last")
    send(lab, "type", kernel=key, source=lab.draft["source"] + "// wrong")
    send(lab, "try", kernel=key)
    open_kernel(lab, "shares")
    pauses.finish()
    assert not lab.result and [row["marks"] for row in lab.listing if row["marks"]] == [["wrong"]]
    open_kernel(lab, "last")
    assert lab.result["verdict"] == "wrong"


def test_text_that_changed_after_its_verdict_is_not_accepted(explorer, pauses):
    lab = explorer.kernel_lab
    key, source = lab.shown["key"], lab.draft["source"]
    send(lab, "type", kernel=key, source=source + "// tried")
    send(lab, "try", kernel=key)
    send(lab, "type", kernel=key, source=source + "// typed on")
    pauses.finish()
    send(lab, "accept", kernel=key)
    assert "Try it again" in lab.error and lab.draft["source"].endswith("typed on")
    assert not lab.editor.is_edited
