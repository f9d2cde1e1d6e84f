"""Takes the pictures in docs/images: python -m tests.browser.screenshots minilm.onnx smollm.onnx"""

import sys
import tempfile
from pathlib import Path

from tests.browser.lab import open_lab
from tests.browser.server import ROOT

EXPLORE = """
import workbench as wb
extents = {{"batch_size": 1, "sequence_length": 128}}
explorer = wb.explore(wb.load({model!r}), extents=extents, height=560)
explorer"""
SELECT_A_KERNEL = """
explorer.select(next(n for n in explorer.trace.graph.order if "layer.0/intermediate" in n.scope))"""
CENTRE_THE_SELECTION = """({ graphCanvas: canvas }) => canvas.move((camera) => {
  camera.zoom = 0.9;
  camera.centreOn(canvas.current.x + canvas.current.width / 2, canvas.current.y + 130);
})"""
GO_TO_ATTENTION = """
explorer.stepper.check()
explorer.selected = None
step = next(s for s in explorer.trace.steps if any(n.op.label == "Attention" for n in s.added))
explorer.stepper.step = step.index"""


def save(element, name):
    element.page.mouse.move(0, 0)
    element.page.evaluate("document.activeElement.blur()")
    element.page.wait_for_timeout(2500)
    element.screenshot(path=ROOT / "docs" / "images" / name)


def main(model, decoder):
    options = {"width": 1340, "height": 1500, "scale": 1.5}
    with tempfile.TemporaryDirectory() as folder, open_lab(folder, **options) as notebook:
        output = notebook.run(EXPLORE.format(model=str(Path(model).resolve())))
        output.get_by_role("button", name="Run", exact=True).click()
        output.get_by_role("button", name="Compiled").click()
        notebook.wait_until("explorer.stage == 'compiled' and not explorer.toolbar.busy")
        notebook.run(SELECT_A_KERNEL)
        notebook.box_point(output, "MatMul+Add+Gelu")
        notebook.canvas(output).evaluate(CENTRE_THE_SELECTION)
        save(output.locator(".wb-explorer"), "explorer.png")

        output.get_by_role("tab", name="Passes").click()
        notebook.wait_until("explorer.tab == 'passes'")
        notebook.run(GO_TO_ATTENTION)
        notebook.click_box(output, "+ Attention")
        save(output.locator(".wb-body"), "stepper.png")

        output = notebook.run(
            f"wb.Decoder({str(Path(decoder).resolve())!r}).profile(iterations=30)"
        )
        save(output.locator(".wb-counters"), "decoder.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
