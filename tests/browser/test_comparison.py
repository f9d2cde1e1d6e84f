from playwright.sync_api import expect

SETUP = """
import copy, numpy as np, workbench as wb
from tests.comparison.models import change_weight, node_named, perceptron
before, feed = perceptron(4)
after = change_weight(copy.deepcopy(before), "mm1", 1, lambda w: w * np.float32(1.5))
node_named(after, "act3").op_type = "Sigmoid"
node_named(after, "act3").name = "<b>act3</b>"
view = wb.explore(wb.compare(after, feed, reference=before))
view
"""
SELECTED = "(all) => all.map((picture) => picture.graphCanvas.current?.title).join()"


def test_the_graphs_the_chart_and_the_ranking_share_one_selection(notebook):
    output = notebook.run(SETUP)
    caption, chosen = output.locator(".wb-caption"), output.locator("[aria-selected=true]")
    expect(caption).to_contain_text("differs in 256 of its 256 elements")
    expect(output.locator(".wb-bar")).to_contain_text("2 wrong")
    expect(output.locator("circle.wb-faulty")).to_have_count(2)
    expect(chosen).to_contain_text("mm1")

    output.get_by_role("option").last.click()
    expect(caption).to_contain_text("<b>act3</b>")
    notebook.wait_until("view.current.reference == 'act3_out'")
    assert output.locator(".wb-canvas").evaluate_all(SELECTED) == "! Sigmoid,! Tanh"

    chart = output.locator(".wb-error-chart")
    chart.scroll_into_view_if_needed()
    point = chart.evaluate("(element) => element.errorChart.clientPoint(6)")
    notebook.page.mouse.click(point["x"], point["y"] - 2)
    expect(caption).to_contain_text("mm2")
    notebook.page.keyboard.press("ArrowRight")
    expect(caption).to_contain_text("bias2")
    expect(chosen).to_have_count(0)

    notebook.click_box(output.locator(".wb-panel").last, "! MatMul")
    expect(chosen).to_contain_text("mm1")
    assert notebook.value("view.comparison.graph.nodes[view.selected].name") == "mm1"

    output.get_by_role("button", name="Accumulated").click()
    notebook.wait_until("view.colour == 'accumulated'")
    notebook.value("view.select('act0')")
    expect(caption).to_contain_text("Own error 0, accumulated 0")
