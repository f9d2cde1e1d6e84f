from playwright.sync_api import expect

SETUP = "import workbench as wb, workbench.ui as ui\nfrom tests.ui.models import *\n"


def camera(canvas):
    return canvas.evaluate("({graphCanvas: {camera: {x, y, zoom}}}) => ({x, y, zoom})")


def test_mouse(notebook):
    output = notebook.run(SETUP + "view = ui.GraphView(stacked(50)); view")
    canvas, mouse = notebook.canvas(output), notebook.page.mouse
    notebook.click_box(output, "50 × layer", clicks=2)
    notebook.click_box(output, "layer.30", clicks=2)
    notebook.click_box(output, "MatMul")
    notebook.wait_until("[node.name for node in view.nodes] == ['project_30']")

    x, y = notebook.box_point(output, "MatMul")
    start = camera(canvas)
    mouse.move(x, y)
    mouse.down()
    mouse.move(x + 40, y + 30, steps=2)
    mouse.up()
    assert round((start["y"] - camera(canvas)["y"]) * start["zoom"]) == 30
    output.get_by_label("Zoom out").click()
    assert camera(canvas)["zoom"] < start["zoom"]

    notebook.click_box(output, "from mask", nth=30)
    notebook.wait_until("[node.name for node in view.nodes] == ['mask']")
    assert camera(canvas)["y"] < 100
    output.locator(".wb-minimap").click()
    assert camera(canvas)["y"] > 1000


def test_keyboard_and_search(notebook):
    output = notebook.run(SETUP + "view = ui.GraphView(stacked(6)); view")
    keyboard = notebook.page.keyboard
    notebook.click_box(output, "x")
    keyboard.press("ArrowDown")
    keyboard.press("Enter")
    notebook.box_point(output, "MatMul")
    keyboard.press("ArrowDown")
    notebook.wait_until("[node.name for node in view.nodes] == ['project_0']")
    keyboard.press("Backspace")
    notebook.wait_until("not view.opened")

    keyboard.press("/")
    keyboard.type("op:matmul 8")
    expect(output.get_by_role("option")).to_have_count(6)
    keyboard.press("Shift+Enter")
    notebook.wait_until("view.opened == {'/layer.5'}")
    expect(output.locator(".wb-search-count")).to_have_text("6 of 6")
    # JupyterLab took none of those keys as a command, but Shift+Enter still moves on.
    expect(notebook.cells).to_have_count(2)
    keyboard.press("Escape")
    keyboard.press("Shift+Enter")
    expect(notebook.cells).to_have_count(3)


def test_the_picture_follows_the_theme(notebook):
    output = notebook.run(SETUP + "view = ui.GraphView(stacked(1)); view")
    surface = notebook.canvas(output).locator(".wb-surface").element_handle()

    def wait_for_paper(red):
        corner = "([e, red]) => e.getContext('2d').getImageData(1, 1, 1, 1).data[0] === red"
        notebook.page.wait_for_function(corner, arg=[surface, red])

    wait_for_paper(0xFF)
    notebook.set_theme(dark=True)
    wait_for_paper(0x15)
    notebook.wait_until("view.dark")
    notebook.set_theme(dark=False)
    wait_for_paper(0xFF)


def test_the_picture_is_saved_as_svg(notebook):
    output = notebook.run(SETUP + "ui.GraphView(stacked(6))")
    with notebook.page.expect_download() as download:
        output.get_by_label("Save this picture").click()
    assert ">layer.5</text>" in download.value.path().read_text(encoding="utf-8")


def test_a_kernel_that_does_not_answer_is_told_of_until_it_does(notebook):
    output = notebook.run(SETUP + "view = ui.GraphView(stacked(1)); view")
    notebook.value("view.on_msg(view._receive, remove=True)")
    notebook.click_box(output, "MatMul")
    expect(output.locator(".wb-waiting")).to_be_visible()
    notebook.value("view.on_msg(view._receive)")
    notebook.click_box(output, "Relu")
    expect(output.locator(".wb-waiting")).to_be_hidden()


def test_a_late_answer_does_not_take_the_selection_back(notebook):
    slowly = "view.observe(lambda _: __import__('time').sleep(0.4), 'selected')"
    output = notebook.run(SETUP + f"view = ui.GraphView(stacked(1)); {slowly}; view")
    canvas = notebook.canvas(output)
    canvas.evaluate("""({graphCanvas: canvas}) => {
      const select = canvas.setSelection.bind(canvas);
      canvas.seen = [];
      canvas.setSelection = (keys) => {
        if (keys[0] !== canvas.seen.at(-1)) canvas.seen.push(keys[0]);
        select(keys);
      };
    }""")
    notebook.click_box(output, "x")
    notebook.page.keyboard.press("ArrowDown")
    notebook.page.keyboard.press("ArrowDown")
    notebook.wait_until("[node.op.label for node in view.nodes] == ['Add']")
    seen = canvas.evaluate("(e) => e.graphCanvas.seen")
    assert len(seen) == len(set(seen)) == 3
