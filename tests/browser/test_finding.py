from playwright.sync_api import expect

SETUP = "import workbench as wb, workbench.ui as ui\nfrom tests.ui.models import *\n"
SELECTED_BOX = """({graphCanvas: canvas}) =>
  canvas.current && canvas.camera.shows(canvas.current) && canvas.current.title"""


def wait_for_selected_box(notebook, output, title):
    canvas = notebook.canvas(output).element_handle()
    script = f"([canvas, title]) => ({SELECTED_BOX})(canvas) === title"
    notebook.page.wait_for_function(script, arg=[canvas, title])


def test_a_hit_in_a_body_is_listed_whole_in_a_narrow_window_and_opens(notebook):
    page, size = notebook.page, notebook.page.viewport_size
    page.set_viewport_size({"width": 820, "height": size["height"]})
    try:
        output = notebook.run(SETUP + "wb.explore(case('nested'))")
        notebook.click_box(output, "x")
        page.keyboard.press("/")
        page.keyboard.type("/then/layer.7/MatMul")
        expect(output.locator(".wb-hit")).to_have_count(1)
        hits, view = (output.locator(name).bounding_box() for name in (".wb-hits", ".wb-graph"))
        assert hits["x"] + hits["width"] <= view["x"] + view["width"]
        page.keyboard.press("Enter")
        expect(output.locator(".wb-subject-name")).to_have_text("/then/layer.7/MatMul")
        expect(output.locator('[data-section="Weights"] .wb-histogram')).to_be_visible()
        wait_for_selected_box(notebook, output, "MatMul")
    finally:
        page.set_viewport_size(size)


def test_the_first_nan_leads_into_the_loop(notebook):
    output = notebook.run(SETUP + "wb.explore(case('loop_nan'))")
    output.get_by_role("button", name="Compute values").click()
    output.locator('[data-section="NaN arises at"]').get_by_text("bad_sqrt").click()
    expect(output.locator('[data-section="Values"]')).to_contain_text("NaN arises here")
    wait_for_selected_box(notebook, output, "Sqrt")


def test_one_op_is_not_1_ops(notebook):
    graphs = "(wb.parse(f'x: f32[2]; y = {op}(x)') for op in ('Exp', 'Tanh'))"
    output = notebook.run(SETUP + f"ui.DiffView(*{graphs})")
    expect(output.get_by_text("1 op", exact=True)).to_have_count(2)
