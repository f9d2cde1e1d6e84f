"""Competing candidates, overrides, and the edits that the kernel lab makes."""

import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import ops
from workbench.backends.opencl import add_expression
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.kernels.portable.matrix import matmul
from workbench.backends.opencl.plan.candidates import CANDIDATES, Choice, Declined, Priority, kernel
from workbench.backends.opencl.tools.trial import Trial
from workbench.ir import InputError

A = np.arange(12, dtype=np.float32).reshape(3, 4)
B = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.fixture
def rivals(monkeypatch):
    """Two more candidates for MatMul. `swapping` has an option that makes it wrong."""
    monkeypatch.setitem(CANDIDATES, ops.MatMul, dict(CANDIDATES[ops.MatMul]))

    @kernel(ops.MatMul, priority=Priority.BEST)
    def fussy(op, site):
        return Declined("the depth is not a multiple of 64")

    @kernel(ops.MatMul, priority=Priority.GOOD, any_layout=True)
    def swapping(op, site):
        if site.option("flip", False, among=[True]):
            site.inputs = site.inputs[0].sliced(0, 2, 3, -1), site.inputs[1]
        return matmul(op, site)


def compiled(rows=3, **options):
    a = wb.parameter("a", "f32", (rows, 4))
    graph = wb.Graph([a], [ops.matmul(a, B, name="product") + 1])
    return wb.compile(graph, target="portable", **options)


def test_priority_decides_and_every_other_candidate_has_a_reason(rivals):
    executable = compiled()
    assert [each.name for each in executable.kernels] == ["swapping", "elementwise"]
    assert executable.kernels[0].declined == {
        "fussy": "the depth is not a multiple of 64",
        "matmul": "swapping came first, by priority",
    }
    np.testing.assert_array_equal(executable(A)[0], A @ B + 1)


def test_the_user_beats_the_tuner_which_beats_priority(rivals):
    executable = compiled()
    runner = next(executable.placed.runners)
    runner.selector.tuned = lambda site: Choice("matmul")
    executable.replan()
    assert executable.kernels[0].selection.chosen_by == "tuning"
    executable.choose_kernel("product", "swapping", flip=True)
    np.testing.assert_array_equal(executable(A)[0], A[::-1] @ B + 1)
    executable.choose_kernel("product", None)
    assert executable.kernels[0].name == "matmul"
    assert compiled(kernels={"product": "matmul"}).kernels[0].selection.chosen_by == "user"


@pytest.mark.parametrize(
    ("node", "name", "options", "message"),
    [
        ("prodcut", "matmul", {}, "Did you mean 'product'"),
        ("product", "matmal", {}, "Did you mean 'matmul'"),
        ("product", "fussy", {}, "not a multiple of 64"),
        ("product", "swapping", {"flop": True}, "no option 'flop'"),
        ("product", "swapping", {"flip": 7}, "not one of"),
    ],
)
def test_a_bad_choice_is_refused_and_changes_nothing(rivals, node, name, options, message):
    executable = compiled()
    with pytest.raises(InputError, match=message):
        executable.choose_kernel(node, name, **options)
    np.testing.assert_array_equal(executable(A)[0], A @ B + 1)


def test_a_trial_runs_one_node_alone(rivals):
    executable = compiled()
    trial = Trial(executable.kernels[0], executable.backend.selector, executable.device)
    [plain], [flipped] = (
        trial.outputs(trial.bind(choice))
        for choice in (Choice("matmul"), Choice("swapping", {"flip": True}))
    )
    assert plain.std() > 0
    np.testing.assert_allclose(flipped, plain[::-1], rtol=1e-6)


def test_an_edited_kernel_runs_at_every_shape_until_it_is_reverted():
    executable = compiled("n")
    original = executable.kernels[0]
    edited = executable.replace_kernel(original, original.source.replace("value + ", "value - "))
    assert edited.source != original.source
    for rows in (3, 2):
        np.testing.assert_array_equal(executable(A[:rows])[0], A[:rows] @ B - 1)
    assert executable.revert_kernel(edited).source == original.source
    np.testing.assert_array_equal(executable(A)[0], A @ B + 1)


def test_launch_sizes_can_be_replaced():
    executable = compiled()
    edited = executable.replace_kernel(executable.kernels[0], work=[5], group=[4])
    assert (edited.work, edited.group) == ((8,), (4,))
    np.testing.assert_array_equal(executable(A)[0], A @ B + 1)


def test_an_edit_that_does_not_build_names_its_line_and_changes_nothing():
    executable = compiled()
    original = executable.kernels[0]
    with pytest.raises(BuildError, match=rf":{original.source.count(chr(10)) + 1}:"):
        executable.replace_kernel(original, original.source + "nonsense here;\n")
    with pytest.raises(BuildError, match="no kernel named matmul"):
        executable.replace_kernel(original, "kernel void other(global int *x) {}")
    with pytest.raises(wb.WorkbenchError, match="PARAMETERS"):
        executable.replace_kernel(original, "kernel void matmul(global int *x) {}")
    np.testing.assert_array_equal(executable(A)[0], A @ B + 1)


def test_an_op_defined_by_a_user_runs_on_the_device_with_one_expression():
    class UsersSoftsign(ops.elementwise.FloatUnary):
        def evaluate(self, x):
            return x / (1 + abs(x))

    add_expression(UsersSoftsign, "{0} / (1 + fabs({0}))")
    a = wb.parameter("a", "f32", (3, 4))
    executable = wb.compile(wb.Graph([a], [UsersSoftsign()(a @ B)]))
    np.testing.assert_allclose(executable(A)[0], A @ B / (1 + A @ B), rtol=1e-6)
    assert (len(executable.kernels), executable.host_nodes) == (1, [])


def test_the_example_in_the_manual(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()
    example = manual[manual.index("## Adding a kernel") :]
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", example, re.DOTALL)))
    (tmp_path / "row_sums.cl").write_text(blocks["c"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(CANDIDATES, ops.Sum, dict(CANDIDATES[ops.Sum]))
    exec(blocks["python"], {})
    a = wb.parameter("a", "f32", ("n", 4))
    executable = wb.compile(wb.Graph([a], [a.sum(1)]), target="portable")
    np.testing.assert_array_equal(executable(A)[0], A.sum(1))
    assert [each.name for each in executable.kernels] == ["row_sums"]


@pytest.mark.parametrize("page", ["kernels.md", "devices.md", "gpu-kernels.md", "kernel-lab.md"])
def test_the_example_that_opens_a_page_runs(page, capsys):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip("set()[]\n")
