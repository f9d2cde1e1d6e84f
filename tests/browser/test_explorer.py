import re

from playwright.sync_api import expect

from tests.browser.lab import type_into
from tests.browser.test_graph_view import SETUP
from tests.support import DATA
from tests.ui.models import MARKUP


def section(output, title):
    return output.locator(f'details[data-section="{title}"]')


def test_a_slow_kernel_leads_back_to_its_onnx_nodes_and_rewrites(notebook):
    model = DATA / "onnx_cases" / "conv_bn_depthwise.onnx"
    output = notebook.run(SETUP + f"explorer = wb.explore(wb.load({str(model)!r})); explorer")
    output.get_by_role("button", name="Run").click()
    output.get_by_role("button", name="Compiled").click()
    notebook.wait_until("explorer.stage == 'compiled'")
    section(output, "Slowest").get_by_role("button").filter(has_text="Convolution").first.click()
    kernel = "next(k for k in explorer.executable.kernels if k.node.id == explorer.selected)"
    expect(section(output, "Kernel")).to_be_visible()
    expect(section(output, "Kernel")).to_contain_text(notebook.value(f"{kernel}.name"))

    section(output, "Source nodes").get_by_role("button").filter(has_text="BatchNorm").first.click()
    expect(output.locator(".wb-subject h3")).to_have_text("BatchNorm")
    assert notebook.value("explorer.selected in explorer.trace.source.nodes")

    section(output, "Rewrites").get_by_role("button").first.click()
    expect(output.get_by_role("tab", name="Passes")).to_have_attribute("aria-selected", "true")
    notebook.box_point(output, "− BatchNorm")
    rule = notebook.value("explorer.stepper.current.rule")
    expect(output.locator(".wb-caption")).to_contain_text(rule)


def test_tree_and_inspector(notebook):
    output = notebook.run(SETUP + "explorer = wb.explore(stacked(6)); explorer")
    output.get_by_role("tab", name="Tree").click()
    scopes, keyboard = output.get_by_role("tree", name="Scopes"), notebook.page.keyboard
    scopes.get_by_text("layer.2").click()
    expect(output.locator(".wb-subject h3")).to_have_text("layer.2")
    keyboard.press("ArrowRight")
    expect(scopes).to_contain_text("project_2")
    keyboard.press("ArrowDown")
    expect(output.locator(".wb-subject-name")).to_have_text("project_2")

    output.get_by_role("tree", name="Expression").get_by_text("Relu", exact=True).first.click()
    expect(output.locator(".wb-subject h3")).to_have_text("Relu")
    output.get_by_role("button", name="Compute values").press("Enter")
    expect(section(output, "Values")).to_contain_text("On made-up inputs")


def test_long_work_shows_progress_and_stops(notebook):
    code = """
class Endless(wb.ir.Op):
    def infer(self, x):
        return x
    def evaluate(self, x):
        while True:
            __import__("time").sleep(0.01)
x = wb.parameter("x", "f32", (2,))
wb.explore(wb.Graph([x], [Endless()(x)]), [[1, 2]])"""
    output = notebook.run(SETUP + code)
    output.get_by_label("Backend").select_option("interpreter")
    output.get_by_role("button", name="Run").click()
    expect(output.locator(".wb-progress:visible")).to_contain_text("Timing the kernels")
    output.get_by_role("button", name="Stop").click()
    expect(output.get_by_role("alert")).to_have_text("Stopped.")
    expect(output.get_by_role("button", name="Run")).to_be_enabled()


def test_odd_names_are_plain_text_in_every_view(notebook):
    model = DATA / "onnx_cases" / "odd_names.onnx"
    for graph, name in ((f"wb.load({str(model)!r})", 'stage <1> & "two"'), ("marked_up()", MARKUP)):
        output = notebook.run(SETUP + f"explorer = wb.explore({graph}); explorer")
        notebook.click_box(output, "Tanh")
        expect(output.locator(".wb-subject-name")).to_contain_text(name)
        type_into(output.get_by_label("Search"), "tanh")
        expect(output.get_by_role("listbox")).to_contain_text(name)
        output.get_by_role("tab", name="Tree").click()
        expect(output.get_by_role("tree", name="Scopes")).to_contain_text(name)
        output.get_by_role("tab", name="Passes").click()
        expect(output.locator(".wb-caption")).to_be_visible()
        expect(output.locator(".wb-view :is(img, script, u)")).to_have_count(0)
    assert notebook.page.evaluate("window.injected") is None


def test_a_gradient_leads_to_its_forward_node(notebook):
    output = notebook.run(SETUP + "explorer = wb.explore(wb.grad(stacked(1), ['x'])); explorer")
    type_into(output.get_by_label("Search"), "project_0.grad")
    notebook.page.keyboard.press("Enter")
    section(output, "Gradient of").get_by_role("button").click()
    expect(output.locator(".wb-subject-name")).to_have_text("project_0")


def test_enter_applies_a_size_and_the_charts_keep_their_axes_in_sight(notebook):
    code = "explorer = wb.explore(stacked(4), backend='interpreter'); explorer"
    output = notebook.run(SETUP + code)
    output.get_by_role("button", name="Sizes").click()
    size = output.get_by_label("batch")
    type_into(size, "12\n")
    notebook.wait_until("explorer.extents == {'batch': 12}")
    type_into(size, "-3")
    output.get_by_role("button", name="Run").click()
    expect(output.locator(".wb-outcome")).to_contain_text("at batch = 12")
    expect(size).to_have_value("12")

    page = output.locator(".wb-counters > .wb-scroll")
    for chart, title in (("Roofline", "Roofline"), ("Timeline", "Timeline"), ("Ops", "op type")):
        output.get_by_role("button", name=chart, exact=True).click()
        expect(output.locator(".wb-chart")).to_have_attribute("data-title", re.compile(title))
        assert page.evaluate("(e) => e.scrollHeight - e.clientHeight") <= 1
