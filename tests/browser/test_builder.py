"""The builder, by mouse and keyboard."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.browser.lab import type_into
from tests.support import DATA

IMPORTS = "import numpy as np, workbench as wb\nfrom workbench.ui import Builder\n"


def type_in(output, label, text):
    field = output.locator(".wb-form").get_by_label(label, exact=True)
    type_into(field, text)
    field.press("Enter")


def showing(output, title):
    expect(output.locator(".wb-form .wb-title")).to_have_text(title)


def drag(notebook, output, source, target):
    mouse = notebook.page.mouse
    end = notebook.box_point(output, target)
    mouse.move(*notebook.box_point(output, source))
    mouse.down()
    mouse.move(*end, steps=4)
    mouse.up()


def test_a_small_network_is_built_and_run(notebook):
    output = notebook.run(f"{IMPORTS}builder = Builder()\nbuilder")
    keyboard, form = notebook.page.keyboard, output.locator(".wb-form")
    palette = output.get_by_role("listbox")

    palette.get_by_role("option", name="Input", exact=True).click()
    showing(output, "Input")
    type_in(output, "shape", "batch, 2")
    expect(form).to_contain_text("→ f32[batch, 2]")

    keyboard.press("Escape")
    keyboard.type("amatmul\n")
    expect(form.get_by_role("alert")).to_have_text("nothing is connected to b")

    palette.get_by_role("option", name="Constant", exact=True).click()
    showing(output, "Constant")
    type_in(output, "values", "[[1, -1], [2, -2], [3, -3]]")
    expect(form).to_contain_text("→ f32[3, 2]")
    drag(notebook, output, "Constant", "! MatMul")
    expect(form.get_by_role("alert")).to_contain_text("2 and 3")
    form.get_by_label("transpose_b").check()
    expect(form).to_contain_text("→ f32[batch, 3]")

    notebook.click_box(output, "MatMul")
    keyboard.type("aadd\n")
    showing(output, "Add")
    type_in(output, "b", "[1, 0, -10]")
    expect(form).to_contain_text("→ f32[batch, 3]")
    palette.get_by_role("option", name="Relu", exact=True).first.click()
    showing(output, "Relu")

    keyboard.press("Delete")
    expect(output.locator(".wb-bar")).to_contain_text("2 ops")
    keyboard.press("Control+z")
    expect(output.locator(".wb-bar")).to_contain_text("3 ops")

    output.get_by_role("button", name="Code").click()
    expect(output.get_by_label("Code", exact=True)).to_contain_text("relu = ops.Relu()(add)")
    output.get_by_role("button", name="Run").click()
    expect(output.locator(".wb-notice")).to_contain_text("output: f32[1, 3] = ")
    x, weights = np.array([[3, 1], [0, 2]]), np.array([[1, -1], [2, -2], [3, -3]])
    expected = np.maximum(x @ weights.T + [1, 0, -10], 0)
    assert notebook.value(f"builder.run({x.tolist()})[0].tolist()") == expected.tolist()


def test_a_selection_is_cut_out_and_saved(notebook):
    graph = "wb.parse('x: f32[4]\\ny = Exp(Sin(Cos(Abs(x))))')"
    output = notebook.run(f"{IMPORTS}builder = Builder({graph})\nbuilder")
    notebook.click_box(output, "Abs")
    showing(output, "Abs")
    notebook.page.keyboard.down("Shift")
    notebook.click_box(output, "Sin")
    notebook.page.keyboard.up("Shift")
    showing(output, "2 nodes")
    output.locator(".wb-bar").get_by_role("button", name="Cut out").click()
    expect(output.locator(".wb-bar")).to_contain_text("3 ops")
    type_into(output.get_by_label("File name"), "part.onnx")
    output.get_by_role("button", name="Save").click()
    expect(output.locator(".wb-notice")).to_contain_text("Saved part.onnx")
    assert notebook.value("list(wb.load('part.onnx').op_counts())") == ["Abs", "Cos", "Sin"]


CONVOLUTION = """
w = np.ones((1, 1, 3, 3), "f4")
graph = wb.parse("x: f32[1, 1, 6, 6]\\nc = Convolution(x, w)\\ny = MatMul(c, c)", w=w)
builder = Builder(graph, theme="dark")
builder"""


def test_a_field_never_shows_what_the_saved_file_lacks(notebook):
    output = notebook.run(IMPORTS + CONVOLUTION)
    strides, save = output.get_by_label("strides"), output.get_by_role("button", name="Save")
    type_into(output.get_by_label("File name"), "strided.onnx")
    notebook.click_box(output, "Convolution")
    type_into(strides, "two")
    save.click()
    expect(output.locator(".wb-error")).to_contain_text("did not take 'two' as its strides")
    expect(output.locator(".wb-refusal")).to_contain_text("takes numbers")
    assert not (notebook.folder / "strided.onnx").exists()
    type_into(strides, "2x2")
    save.click()
    expect(output.locator(".wb-notice")).to_contain_text("Saved strided.onnx")
    expect(strides).to_have_value("2, 2")
    assert notebook.value("wb.load('strided.onnx').output_types[0].dims") == [1, 1, 2, 2]


def test_a_click_is_not_lost_to_the_answer_for_the_field_that_it_leaves(notebook):
    output, mouse = notebook.run(IMPORTS + CONVOLUTION), notebook.page.mouse
    notebook.click_box(output, "MatMul")
    type_into(output.get_by_label("name", exact=True).last, "square")
    output.get_by_label("transpose_b").hover()
    mouse.down()
    notebook.wait_until("'square' in [node.name for node in builder.graph.order]")
    mouse.up()
    expect(output.get_by_label("transpose_b")).to_be_checked()
    notebook.wait_until("builder.node('square').op.transpose_b")


def test_placeholders_can_be_read_in_a_dark_widget_on_a_light_page(notebook):
    field = notebook.run(IMPORTS + CONVOLUTION).get_by_label("Add an op")
    colour = field.evaluate("(e) => getComputedStyle(e, '::placeholder').color")
    assert min(map(float, re.findall(r"[\d.]+", colour)[:3])) > 120


def test_odd_names_are_plain_text_in_the_form(notebook):
    model = DATA / "onnx_cases" / "odd_names.onnx"
    output = notebook.run(
        f"{IMPORTS}builder = Builder(wb.load({str(model)!r}), show_code=True)\nbuilder"
    )
    id, name = notebook.value("next((n.id, n.name) for n in builder.graph.order if '<' in n.name)")
    notebook.click_box(output, f"n{id}")
    expect(output.get_by_label("name", exact=True).first).to_have_value(name)
    assert output.locator(".wb-builder").locator("script, img").count() == 0
