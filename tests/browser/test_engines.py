"""Another engine's profile in the explorer, by keyboard."""

from playwright.sync_api import expect

from tests.browser.lab import type_into

SETUP = """import workbench as wb
from tests.runtime.engine_models import BLOCKS, model_of
explorer = wb.explore(wb.load(model_of(BLOCKS)))
explorer"""


def test_two_engines_are_chosen_run_and_read_side_by_side(notebook):
    output, keyboard = notebook.run(SETUP), notebook.page.keyboard
    outcome = output.locator(".wb-outcome")

    def run_on(backend):
        output.get_by_label("Backend").focus()
        keyboard.type(backend)  # JupyterLab must not take the "x" as its command to cut the cell
        notebook.wait_until(f"explorer.backend == {backend!r}")
        keyboard.press("Tab")
        keyboard.press("Enter")

    run_on("onnxruntime")
    expect(outcome).to_contain_text("5 kernels · your own file · ONNX Runtime on CPU")
    type_into(output.locator(".wb-search input").first, "E2")
    keyboard.press("Enter")
    inspector = output.locator(".wb-side")
    expect(inspector).to_contain_text("Kernels of ONNX Runtime on CPU")
    expect(inspector).to_contain_text("fuses 5 nodes")
    expect(output.locator(".wb-details")).to_contain_text("Gelu")
    output.get_by_role("button", name="Compiled").press("Enter")
    notebook.wait_until("explorer.stage == 'compiled'")
    notebook.box_point(output, "Gelu")

    run_on("openvino")
    expect(outcome).to_contain_text("before you changed the backend")
    expect(outcome).to_contain_text("OpenVINO on CPU")
    expect(inspector).to_contain_text("FullyConnected")
    tips = notebook.value("[mark.tip for mark in explorer.counters.marks]")
    assert sum("(FullyConnected)" in tip and "(MatMul)" in tip for tip in tips) == 2
