from playwright.sync_api import expect

MARKUP = "return '<img src=x onerror=alert(1)>'"
SETUP = f"""import workbench as wb
from tests.ir.test_locations import LINES, exported
graph = wb.load(exported(lines=LINES | {{42: {MARKUP!r}}}))
explorer = wb.explore(wb.compile(graph).profile(*wb.random_inputs(graph)))
explorer"""


def test_from_a_line_to_its_kernel_and_back(notebook):
    output = notebook.run(SETUP)
    output.get_by_role("tab", name="Source").click()
    lines = output.locator(".wb-listing")
    expect(lines.locator('[data-line="42"]')).to_contain_text(MARKUP)
    expect(lines.locator("img")).to_have_count(0)
    lines.get_by_text("h = self.fc(x)").click()
    expect(output.locator(".wb-subject-name")).to_have_text("node_MatMul_41")
    expect(lines.locator('[aria-pressed="true"]')).to_have_count(1)

    output.locator(".wb-line-details button").first.click()
    kernels = output.get_by_role("listbox", name="Kernels")
    expect(kernels.locator('[aria-selected="true"]')).to_contain_text("matmul", ignore_case=True)

    notebook.run("explorer.selected = None")
    expect(lines.locator('[aria-pressed="true"]')).to_have_count(0)
    kernels.get_by_role("option").first.click()
    output.get_by_role("tab", name="Source").click()
    expect(lines.locator('[data-line="41"]')).to_be_visible()
    expect(lines.locator('[data-line="41"]')).to_have_attribute("aria-pressed", "true")
