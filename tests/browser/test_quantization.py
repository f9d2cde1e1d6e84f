"""The view of a quantized model, by mouse and keyboard."""

from playwright.sync_api import expect

SETUP = """import workbench as wb
from workbench.ui import QuantizationView
graph = wb.zoo.image_classifier(size=16)
samples = [wb.random_inputs(graph, seed) for seed in range(6)]
trace = wb.quantize(graph, "int8", samples, backend="interpreter", progress=False)
view = QuantizationView(trace)
view"""
KEPT = "sum(layer.precision == 'f32' for layer in view.trace.layers)"


def test_a_click_keeps_a_layer_and_a_budget_is_searched(notebook):
    output, page = notebook.run(SETUP), notebook.page
    rows = output.locator("tbody tr")
    expect(rows).to_have_count(notebook.value("len(trace.layers)"))
    worst = notebook.value("max(trace.layers, key=lambda layer: layer.sensitivity).label")
    expect(rows.first).to_contain_text(worst)

    rows.first.get_by_role("button").click()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Space")  # while the first click is being measured
    notebook.wait_until(f"{KEPT} == 2 and view.trace.size > trace.size and not view.busy")
    expect(output.locator(".wb-headline")).to_contain_text("2 in f32")
    rows.first.click()
    notebook.wait_until(f"{KEPT} == 1 and not view.busy")
    expect(rows.first).to_have_attribute("data-precision", "int8")

    budget = notebook.value("float(f'{trace.error / 2:.2g}')")
    output.get_by_label("Budget").fill(str(budget))
    page.keyboard.press("Enter")
    notebook.wait_until(f"view.trace.max_error == {budget} >= view.trace.error and not view.busy")
    output.get_by_label("Budget").fill("little")
    page.keyboard.press("Enter")
    expect(output.get_by_role("alert")).to_contain_text("must be 0 or more")
