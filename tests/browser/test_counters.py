"""The counters, by mouse and keyboard."""

import json

from playwright.sync_api import expect

SETUP = """import workbench as wb
from workbench.ui import Counters
graph = wb.zoo.image_classifier(size=16)
profile = wb.compile(graph, "interpreter").profile(*wb.random_inputs(graph), iterations=3)
counters = Counters(profile, chart="ops")
counters"""


def test_marks_are_picked_the_timeline_zooms_and_a_trace_is_exported(notebook):
    output, page = notebook.run(SETUP), notebook.page
    chart = output.locator(".wb-chart")
    expect(chart).to_have_attribute("data-title", "Time by op type")
    notebook.wait_until(f"counters.width == {chart.evaluate('(e) => e.parentElement.clientWidth')}")

    bar = notebook.value("counters.marks[1]._asdict()")
    chart.click(position={"x": 200, "y": bar["y"] + bar["height"] / 2})
    notebook.wait_until(f"counters.selected == {bar['nodes'][0]}")
    expect(output.locator(".wb-details")).to_contain_text("spread")
    page.keyboard.press("ArrowUp")
    notebook.wait_until("counters.selected == counters.marks[0].nodes[0]")

    output.get_by_role("button", name="Timeline").click()
    expect(chart).to_have_attribute("data-title", "Timeline")
    chart.drag_to(chart, source_position={"x": 300, "y": 80}, target_position={"x": 500, "y": 80})
    notebook.wait_until("counters.window and 0 < counters.window[0] < counters.window[1]")
    output.get_by_role("button", name="Whole run").click()
    notebook.wait_until("counters.window is None")

    with page.expect_download() as download:
        output.get_by_label("Export").select_option(label="Perfetto trace")
    assert download.value.suggested_filename == "profile.trace.json"
    events = json.loads(download.value.path().read_text())["traceEvents"]
    assert sum(event.get("cat") == "kernel" for event in events) == notebook.value(
        "sum(map(len, profile.runs))"
    )
