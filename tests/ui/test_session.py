"""Sequences of actions in the explorer, which must lose no work and show no stale answer."""

import numpy as np
import pytest

import workbench as wb
from tests.ui.models import branching, relu_is_identity, stacked, tanh_is_identity
from tests.ui.test_view import send
from tests.ui.test_walk import sigmoid_by_exp
from workbench import passes

DEFAULT = [each.name for each in passes.DEFAULT_PIPELINE]


@pytest.fixture
def explorer():
    trace = wb.optimize(stacked(1), [relu_is_identity, "default", tanh_is_identity])
    return wb.explore(trace, backend="interpreter")


def rows(explorer):
    return [(row["name"], row["on"]) for row in explorer.stepper.pipeline["rows"]]


def switch(explorer, name, is_on):
    key = next(row["key"] for row in explorer.stepper.pipeline["rows"] if row["name"] == name)
    send(explorer.stepper, "switch", row=key, is_on=is_on)


def ran(explorer):
    return [record.name for record in explorer.trace.passes]


@pytest.mark.parametrize("name", ["fuse_attention", "fold_constants", "relu_is_identity"])
def test_a_pass_that_is_off_keeps_its_place_through_run_and_an_edit(explorer, pauses, name):
    listed, order = rows(explorer), ran(explorer)
    switch(explorer, name, False)
    wanted = rows(explorer)
    send(explorer.stepper, "run_again")
    pauses.finish()
    explorer.run()
    explorer.builder.edit("project_0", name="renamed")
    explorer.run()
    assert rows(explorer) == wanted and len(ran(explorer)) == len(order) - 1
    switch(explorer, name, True)
    explorer.run()
    assert rows(explorer) == listed and ran(explorer) == order


def test_run_applies_ticks_and_sets_the_new_time_beside_the_old(explorer):
    before = explorer.run()
    switch(explorer, "tanh_is_identity", False)
    assert explorer.toolbar.staleness == "Out of date: you changed the passes"
    for _ in range(2):  # the same settings again do not push the old time out
        after = explorer.run()
        assert "Tanh" in after.executable.trace.graph.op_counts()
        assert (explorer.counters.profile, explorer.counters.baseline) == (after, before)
    old = wb.common.wording.duration(before.latency.median)
    assert f"{old} before you changed the passes" in explorer.toolbar.outcome
    assert not explorer.toolbar.staleness


@pytest.mark.parametrize("moment", ["Compiling", "Timing"])
def test_run_does_not_overwrite_a_run_again_pressed_meanwhile(explorer, pauses, moment):
    send(explorer.toolbar, "run")
    pauses.advance_to(explorer.toolbar, moment)
    switch(explorer, "tanh_is_identity", False)
    send(explorer.stepper, "run_again")
    pauses.finish(explorer.stepper)
    pauses.finish()
    assert "tanh_is_identity" not in ran(explorer)
    assert explorer.profile.executable.trace is explorer.trace is explorer.stepper.trace


def test_run_does_not_overwrite_a_size_that_was_set_meanwhile(explorer, pauses):
    send(explorer.toolbar, "run")
    pauses.advance_to(explorer.toolbar, "Timing")
    send(explorer.toolbar, "size", name="batch", size=5)
    pauses.finish()
    assert explorer.extents == explorer.profile.extents == {"batch": 5}


def test_run_keeps_the_chosen_chart_and_stage(explorer):
    explorer.run()
    explorer.counters.chart, explorer.stage = "timeline", "compiled"
    explorer.stepper.run_again([])
    explorer.run()
    assert (explorer.counters.chart, explorer.stage) == ("timeline", "compiled")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_backends_passes_are_not_the_users_and_do_not_run_twice(is_loaded, tmp_path):
    executable = wb.compile(stacked(1), target="portable")
    wb.save(executable, tmp_path / "compiled.wbg")
    explorer = wb.explore(
        wb.load_executable(tmp_path / "compiled.wbg") if is_loaded else executable.trace
    )
    assert [name for name, is_on in rows(explorer) if is_on] == DEFAULT
    assert explorer.stage == "compiled"
    names = [record.name for record in explorer.run().executable.trace.passes]
    assert names.count("legalize") == 1


def test_an_executables_target_outlives_a_run_of_the_passes():
    explorer = wb.explore(wb.compile(stacked(1), target="portable"))
    explorer.stepper.run_again(["fold_constants"])
    assert explorer.run().executable.target == "portable"


def test_no_pass_runs_in_the_handler_of_a_click_on_a_tab(explorer, pauses):
    send(explorer.toolbar, "choose", name="tab", value="build")
    explorer.builder.edit("project_0", name="renamed")
    send(explorer.toolbar, "choose", name="tab", value="passes")
    assert explorer.trace is None and explorer.tab == "build"
    pauses.finish()
    assert explorer.tab == "passes" and explorer.stepper.trace.source is explorer.builder.graph


def test_an_edit_made_while_a_tab_is_prepared_is_taken_in_the_background_too(pauses):
    explorer = wb.explore(stacked(1), tab="build")
    send(explorer.toolbar, "choose", name="tab", value="passes")
    pauses.advance_to(explorer.toolbar, "Running")
    explorer.builder.edit("project_0", name="renamed")
    pauses.finish()
    assert explorer.tab == "passes" and explorer.trace.source is explorer.builder.graph


def test_an_edit_with_an_error_is_told_of_and_not_taken(explorer):
    explorer.tab = "build"
    explorer.builder.disconnect("project_0", 0)
    send(explorer.toolbar, "choose", name="tab", value="graph")
    assert explorer.tab == "graph" and "from before your edits" in explorer.toolbar.cautions[0]


def test_a_tab_that_was_slow_to_open_does_not_replace_a_later_choice(pauses):
    explorer = wb.explore(stacked(1))
    send(explorer.toolbar, "choose", name="tab", value="passes")
    send(explorer.toolbar, "choose", name="tab", value="tree")
    pauses.finish()
    assert explorer.tab == "tree"


def test_a_pass_that_fails_can_be_switched_off(explorer, pauses):
    switch(explorer, "quantize_int8", True)  # which needs real inputs
    explorer.tab = "build"
    explorer.builder.edit("project_0", name="renamed")
    send(explorer.toolbar, "choose", name="tab", value="passes")
    pauses.finish()
    assert explorer.tab == "passes" and "give `inputs`" in explorer.toolbar.error
    switch(explorer, "quantize_int8", False)
    assert explorer.run()


def test_a_selected_node_that_a_pass_made_gives_way_to_its_source():
    explorer = wb.explore(wb.optimize(wb.zoo.image_classifier(size=16)))
    made = next(n for n in explorer.trace.graph.order if n.op.label == "Convolution")
    explorer.select(made)
    explorer.stepper.run_again([])
    assert explorer.nodes[0].name in made.origins


def test_inputs_set_from_a_cell_are_the_ones_that_run_and_check(explorer):
    builder = explorer.builder
    explorer.inputs = [np.ones((3, 8), "f4")] * 2
    builder.edit("project_0", name="renamed")
    assert explorer.run().extents == explorer.extents == {"batch": 3}
    explorer.stepper.check()
    assert explorer.stepper.verdicts["inputs"] == "your inputs at batch = 3"


def test_the_place_in_a_body_survives_run_other_passes_and_a_change_of_stage():
    explorer = wb.explore(branching(), backend="interpreter")
    explorer.select("Tanh")
    for action in (explorer.run, lambda: explorer.stepper.run_again([]), explorer.run):
        action()
        for stage in explorer.toolbar.stages:
            explorer.stage = stage
            assert [node.op.label for node in explorer.graph_view.nodes] == ["Tanh"]


def test_a_pass_that_the_backend_runs_can_be_switched_off():
    weights = {name: np.full((8, 8), n, "f4") for n, name in enumerate("uv", 1)}
    text = "x: f32[4, 8]\na = MatMul(x, u)\nb = MatMul(x, v)\ny = Maximum(a, b)"
    explorer = wb.explore(wb.parse(text, **weights), tab="passes")

    def products_that_run():
        return sum("MatMul" in counter.op for counter in explorer.run().counters)

    assert products_that_run() == 1
    send(explorer.stepper, "switch", row="merge_products", is_on=False)
    assert products_that_run() == 2
    listed = wb.explore(explorer.trace).stepper.pipeline["optional"]
    assert [row["name"] for row in listed if not row["on"]] == ["merge_products"]


def test_run_checks_the_backends_steps_too_if_every_rewrite_is_to_be_checked(pauses):
    explorer = wb.explore(wb.optimize(stacked(1), [sigmoid_by_exp], check=True))
    send(explorer.toolbar, "run")
    pauses.finish()
    assert len(explorer.trace.steps) == explorer.toolbar.verdicts["right"]
    assert explorer.trace.steps[-1].pass_name != "sigmoid_by_exp"
