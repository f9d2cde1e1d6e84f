"""The kernel lab in a real JupyterLab."""

from playwright.sync_api import expect

from tests.browser.lab import type_into, type_over
from tests.support import require
from workbench.backends.opencl.tools.intel_compiler import find_ocloc

SETUP = """\
import numpy as np, workbench as wb
from workbench.ui import KernelLab
x = wb.parameter("x", "f32", (6, 40))
graph = wb.Graph([x], [wb.ops.softmax(x @ np.eye(40, dtype=np.float32)[::-1])])
exe, precious = wb.compile(graph, target="gpu"), [1, 2, 3]
lab = KernelLab(exe)
lab"""
FACTOR = "1.0f / total"


def test_a_kernel_is_edited_to_be_wrong_to_crash_and_to_be_right(notebook):
    lab = notebook.run(SETUP)
    lab.locator(".wb-lab-row", has_text="softmax_team").click()
    notebook.wait_until("lab.selected == exe.kernels[1].node.id")
    expect(lab.locator(".wb-code-comment", has_text="Softmax")).to_be_attached()
    source, verdict = lab.get_by_label("Kernel source"), lab.locator(".wb-lab-verdict")
    original, accept = source.input_value(), lab.get_by_role("button", name="Accept")
    factors = [FACTOR]

    def try_factor(factor, outcome):
        type_over(source, factors[-1], factor)
        factors.append(factor)
        expect(accept).to_be_disabled()
        lab.get_by_role("button", name="Try", exact=True).click()
        expect(verdict).to_have_attribute("data-verdict", outcome)

    try_factor("1.0f / totl", "not built")
    line = original[: original.index(FACTOR)].count("\n") + 1
    expect(lab.locator(f".wb-code-mark[data-line='{line}']")).to_contain_text("totl")

    try_factor("2.0f / total", "wrong")
    expect(verdict).to_contain_text("where it should be")
    expect(accept).to_be_disabled()

    try_factor("(result[(long)(ITEM + 1) << 40] = 0.0f)", "crashed")
    expect(accept).to_be_disabled()
    assert notebook.value("precious") == [1, 2, 3]

    try_factor("pown(total, -1)", "right")
    expect(verdict).to_contain_text("times the original's")
    accept.click()
    notebook.wait_until("'pown' in exe.kernels[1].source")
    expect(lab.locator(".wb-lab-row", has_text="softmax_team")).to_contain_text("edited")
    assert abs(notebook.value("float(exe(np.ones((6, 40), 'f4'))[0].sum())") - 6) < 1e-4

    lab.get_by_role("button", name="Revert").click()
    expect(source).to_have_value(original)
    assert notebook.value("exe.kernels[1].source") == original
    lab.get_by_role("button", name="Restore my text").click()
    expect(source).to_have_value(original.replace(FACTOR, "pown(total, -1)"))


def test_drafts_stay_with_their_kernels_while_python_is_slow(notebook):
    lab = notebook.run(SETUP)
    rows, source = lab.locator(".wb-lab-row"), lab.get_by_label("Kernel source")
    first, second = notebook.value("[kernel.source for kernel in exe.kernels]")
    type_into(lab.get_by_label("Group size"), "8, 8")
    with notebook.python_busy():
        rows.nth(1).click()
        source.press("ControlOrMeta+End")
        notebook.page.keyboard.type("// mine")  # into the text on screen, which is the first's
        rows.nth(0).click()
        rows.nth(1).click()
    expect(rows.nth(1)).to_have_attribute("aria-selected", "true")
    expect(source).to_have_value(second)
    expect(rows.nth(0)).to_contain_text("draft")
    rows.nth(0).click()
    expect(source).to_have_value(first + "// mine")
    expect(lab.get_by_label("Group size")).to_have_value("8, 8")


def test_the_assembly_of_an_emulated_gpu_opens_beside_the_text(notebook):
    require(find_ocloc(), "ocloc")
    lab = notebook.run(SETUP.replace('target="gpu"', 'emulate="dg2"'))
    assembly = lab.get_by_label("Assembly", exact=True)
    lab.get_by_role("button", name="Registers").click()
    expect(lab.locator(".wb-lab-build")).to_contain_text(["Arc A770"], timeout=60_000)
    expect(assembly).to_contain_text("mad (16|M0)")
    lab.get_by_role("button", name="Assembly").click()
    expect(assembly).to_be_hidden()
