"""The tour, as a new user meets it, and what is left of it once it is saved and has no kernel."""

import shutil
from pathlib import Path

import nbformat
from playwright.sync_api import expect

TOUR = Path(__file__).parents[2] / "notebooks" / "01_tour.ipynb"


def test_the_tour(notebook):
    shutil.copy(TOUR, notebook.folder / "tour.ipynb")
    notebook.open("tour.ipynb")
    for index, cell in enumerate(nbformat.read(TOUR, 4).cells):
        if cell.cell_type == "code":
            output = notebook.run_cell(index)
            if "wb.explore" in cell.source:
                break
    notebook.canvas(output)
    expect(output.locator(".jp-RenderedImage")).to_be_hidden()

    output.get_by_role("tab", name="Passes").click()
    output.get_by_label("Next pass").click()
    notebook.wait_until("explorer.stepper.step == explorer.stepper.current_pass.start > 0")
    rule = notebook.value("explorer.stepper.current.rule")
    expect(output.locator(".wb-caption")).to_contain_text(rule)

    output.get_by_role("tab", name="Graph").click()
    expect(output.get_by_label("Search")).to_be_visible()
    notebook.click_box(output, "stem", clicks=2)
    notebook.click_box(output, "Convolution")
    expect(output.locator(".wb-subject h3")).to_have_text("Convolution")

    output.get_by_role("button", name="Run", exact=True).click()
    expect(output.locator(".wb-status")).to_contain_text("kernels")
    expect(output.locator('[data-section="Cost"]')).to_contain_text("time")
    expect(output.locator(".wb-counters :is(img, svg, canvas)").first).to_be_visible()
    assert notebook.value("explorer.executable.backend.name") == "opencl"
    colours = notebook.canvas(output).evaluate("e => e.graphCanvas.scene.boxes.map(b => b.colour)")
    assert "heat7" in colours

    notebook.command("docmanager:save")
    shutil.copy(notebook.folder / "tour.ipynb", notebook.folder / "saved.ipynb")
    notebook.command("docmanager:open", path="saved.ipynb", kernelPreference={"shouldStart": False})
    notebook.page.wait_for_function("jupyterapp.shell.currentWidget.context.path == 'saved.ipynb'")
    picture = notebook.output(index).locator(".jp-RenderedImage img")
    expect(picture).to_be_visible()
    assert (
        picture.evaluate("async (img) => { await img.decode(); return img.naturalHeight; }") > 300
    )
