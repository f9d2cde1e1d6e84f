"""Editing kernels from Python. Each attempt starts a process, so one tries several things."""

import time

import numpy as np
import pytest

import workbench as wb
from tests.gpu.machines import compiled
from tests.support import require
from workbench import ops
from workbench.backends.opencl.driver.discovery import list_devices
from workbench.kernel_lab import KernelEditor
from workbench.kernel_lab.attempt import diagnostics_in
from workbench.ui.kernel_lab import KernelLab

long = pytest.mark.long
X = np.linspace(-1, 1, 64, dtype=np.float32)


@pytest.fixture
def editor():
    x = wb.parameter("x", "f32", (64,))
    graph = wb.Graph([x], [ops.Exp()(x, name="growth")])
    return KernelEditor(wb.compile(graph, target="portable"), "growth", X)


def attempt(editor, body, **options):
    """Try a kernel of one work-item for each element, with `i`, `operand0` and `result`."""
    header = editor.source[: editor.source.rindex("kernel void")]
    text = f"kernel void {editor.kernel.name}(PARAMETERS) {{\nint i = get_global_id(0);\n{body}\n}}"
    return editor.attempt(header + text, **{"work": 64, "group": 8, **options})


def test_a_right_edit_is_timed_accepted_and_reverted(editor):
    executable, original = editor.executable, editor.source
    tried = attempt(editor, 'result[i] = exp(operand0[i]) + 1e-5f; if (!i) printf("hello");')
    assert tried.is_right and 1e-6 < tried.error < 1e-5 and tried.original_error < 1e-6
    assert tried.seconds > 0 and tried.original_seconds > 0 and tried.log == "hello"
    assert executable.kernels[0].source == original
    editor.accept()
    assert editor.is_edited and executable.kernels[0].group == (8,)
    np.testing.assert_allclose(executable(X)[0] - np.exp(X), 1e-5, atol=1e-6)
    editor.revert()
    assert executable.kernels[0].source == original
    np.testing.assert_allclose(executable(X)[0], np.exp(X), atol=1e-6)


def test_an_element_that_is_not_written_is_wrong(editor):
    tried = attempt(editor, "if (i != 17) result[i] = exp(operand0[i]);")
    assert tried.verdict == "wrong" and "At [17] it is nan" in tried.detail
    with pytest.raises(wb.WorkbenchError, match="allow_wrong"):
        editor.accept()
    editor.accept(allow_wrong=True)
    assert "i != 17" in editor.executable.kernels[0].source


def test_a_build_error_is_placed_at_its_line(editor):
    tried = attempt(editor, "result[i] = missing;")
    [(line, column, message)] = tried.diagnostics
    assert tried.verdict == "not built" and "missing" in message
    assert tried.version.source.splitlines()[line - 1][column - 1 :] == "missing;"


@pytest.mark.parametrize(
    ("body", "options", "verdict", "detail"),
    [
        (
            "while (((volatile global float *)operand0)[0] < 9) {}",
            {"time_limit": 0.3},
            "timed out",
            "0.3 s",
        ),
        ("result[i] = result[i + 1] = 0;", {}, "out of bounds", "4 bytes past the end of `result`"),
        pytest.param(
            "((global float *)operand0)[i] = 0;", {}, "out of bounds", "only read", marks=long
        ),
        pytest.param("", {"work": 2**20, "group": 2**20}, "not launched", "refused", marks=long),
        pytest.param("result[(long)i << 40] = 0;", {}, "crashed", "process", marks=long),
    ],
)
def test_a_dangerous_edit_stays_out(editor, body, options, verdict, detail):
    tried = attempt(editor, body, **options)
    assert tried.verdict == verdict and detail in tried.detail
    with pytest.raises(wb.WorkbenchError, match=verdict):
        editor.accept(allow_wrong=True)
    np.testing.assert_allclose(editor.executable(X)[0], np.exp(X), atol=1e-6)


@long
def test_a_launch_is_judged_by_the_result_of_its_whole_node(rng):
    x = wb.parameter("x", "f32", ("n", 512))
    executable = compiled(wb.Graph([x], [x @ np.float32(rng.normal(size=(512, 8)))]), "gpu")
    editor = KernelEditor(executable, 0, np.float32(rng.normal(size=(6, 512))))
    assert [kernel.name for kernel in executable.kernels] == ["product_tiled", "sum_splits"]
    assert editor.attempt().is_right
    assert editor.attempt(editor.source.replace("+= left.y", "-= left.y")).verdict == "wrong"


@long
def test_a_copy_is_judged_by_the_original():
    x = wb.parameter("x", "f32", (3, 5))
    tried = KernelEditor(wb.compile(wb.Graph([x], [x.T]), target="portable"), 0).attempt()
    assert tried.is_right and tried.reference == "the original"


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda e: e.accept(), "nothing to accept"),
        (lambda e: e.attempt(work=0), "positive integers"),
        (lambda e: e.attempt(work="many"), "positive integers"),
        (lambda e: e.attempt(work=(8, 8), group=8), "same 1 to 3 axes"),
        (lambda e: e.attempt(time_limit=-1), "time_limit"),
        (lambda e: e.attempt(b"text"), "in a string"),
        (lambda e: e.choose("fastest"), "no kernel 'fastest'"),
        (lambda e: KernelEditor(e.executable, "grwth"), "Did you mean 'growth'"),
        (lambda e: KernelEditor(e.executable, 5), "has 1"),
        (lambda e: KernelEditor(e.executable.graph, 0), "opencl"),
    ],
)
def test_bad_arguments_are_named(editor, call, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        call(editor)


def test_the_logs_of_other_compilers_are_read():
    nvidia = "<kernel>:12:5: warning: unused\n<kernel>:31:9: error: expected ';'\n"
    pocl = "error: /tmp/a.cl:7:2 <Spelling=/tmp/a.cl:3:20>: use of undeclared identifier 'q'\n"
    assert diagnostics_in(nvidia) == ((31, 9, "expected ';'"),)
    assert diagnostics_in(pocl) == ((7, 2, "use of undeclared identifier 'q'"),)


@long
def test_stop_ends_an_endless_edit_long_before_the_limit(editor):
    lab = KernelLab(editor.executable, X, time_limit=3600)
    loop = "(PARAMETERS) { while (((volatile global float *)operand0)[0] < 9) {}"
    before, _, after = editor.source.rpartition("(PARAMETERS) {")
    lab.on_type(lab.shown["key"], source=before + loop + after)
    lab.on_try(lab.shown["key"])
    while lab.busy != "Running":
        assert lab.busy, lab.error or lab.result
        time.sleep(0.05)
    time.sleep(0.5)
    lab.on_stop()
    while lab.busy:
        time.sleep(0.05)
    assert lab.error == "Stopped."


def test_the_widget_follows_the_selection_and_keeps_drafts():
    x = wb.parameter("x", "f32", (5, 4))
    hidden = ops.Tanh()(x @ np.eye(4, dtype=np.float32)[::-1], name="squash")
    graph = wb.Graph([x], [ops.Softmax()(hidden, name="shares")])
    lab = KernelLab(compiled(graph, "gpu"))
    assert [row["name"] for row in lab.listing] == ["matmul_tiled", "softmax_team"]
    first, second = (row["key"] for row in lab.listing)
    lab.on_type(first, source="// mine")
    lab.on_select(second)
    assert lab.selected == lab.executable.kernels[1].node.id
    lab.selected = graph.node("squash").id  # fusion removed it
    assert lab.shown["key"] == first and lab.draft["source"] == "// mine"
    lab.choose("matmul")
    assert lab.listing[0]["name"] == "matmul" and lab.still().startswith(b"\x89PNG")
    reasons = {each["name"]: each["declined"] for each in lab.shown["alternatives"]}
    assert reasons["matmul"] is None and "by user" in reasons["matmul_tiled"]


def test_what_the_compiler_says_is_not_shown_as_the_kernels_output(monkeypatch):
    x = wb.parameter("x", "f32", (64,))
    graph = wb.Graph([x], [ops.Exp()(x, name="growth")])
    pocl = require([each for each in list_devices() if "Portable" in each.platform], "PoCL")[0]
    editor = KernelEditor(wb.compile(graph, device=pocl, target="portable"), "growth", X)
    monkeypatch.setenv("POCL_DEBUG", "all")  # for the attempt's process
    assert attempt(editor, 'result[i] = exp(operand0[i]); if (!i) printf("hello");').log == "hello"
