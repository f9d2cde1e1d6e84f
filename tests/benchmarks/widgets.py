"""Times the widgets in a real JupyterLab, and Netron in the same browser.

    pip install netron
    python -m tests.benchmarks.widgets piper.onnx minilm.onnx

The first model is opened; the second is stepped through.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.browser.lab import open_lab
from tests.browser.server import HOST, free_port

SETUP = "import workbench as wb, workbench.ui as ui\nfrom tests.ui.models import stacked\n"
# From the click to the frame after the one that paints the new pictures.
TIME_A_STEP = """async (root, label) => {
  const canvas = root.querySelector(".wb-canvas").graphCanvas;
  const [scene, began] = [canvas.scene, performance.now()];
  const frame = () => new Promise(requestAnimationFrame);
  root.querySelector(`[aria-label^="${label}"]`).click();
  while (canvas.scene === scene) await frame();
  await frame();
  return performance.now() - began;
}"""


def time_to_picture(notebook, code):
    """Seconds from running a cell to its drawn graph."""
    notebook.clear()
    began = time.perf_counter()
    notebook.canvas(notebook.run(code))
    return time.perf_counter() - began


def time_netron(page, model):
    """Seconds from accepting its consent dialog to its drawn graph."""
    import netron

    port = free_port()
    netron.start(str(model), (HOST, port), browse=False)
    tab = page.context.browser.new_page(viewport=page.viewport_size)
    try:
        tab.goto(f"http://{HOST}:{port}")
        tab.get_by_role("button", name="Accept").click()
        began = time.perf_counter()
        tab.locator("body.default .node").first.wait_for(state="attached", timeout=600_000)
        return time.perf_counter() - began
    finally:
        tab.close()
        netron.stop()


def time_steps(notebook, model):
    notebook.clear()
    output = notebook.run(f"stepper = ui.Stepper(wb.optimize(wb.load({model!r}))); stepper")
    notebook.canvas(output)
    steps = notebook.value("len(stepper.trace.steps)")
    passes = notebook.value("len(stepper.track['passes'])")
    for by, count in (("rewrite", steps - 1), ("pass", passes - 1)):
        notebook.value(f"[setattr(stepper, 'by', {by!r}), setattr(stepper, 'step', 0)]")
        notebook.page.wait_for_timeout(1000)
        times = [output.evaluate(TIME_A_STEP, "Forward") for _ in range(count)]
        median, slowest = statistics.median(times), max(times)
        print(f"a step by {by}: median {median:.0f} ms, slowest {slowest:.0f} ms, of {count}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opened", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("stepped", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--no-netron", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, open_lab(folder) as notebook:
        notebook.run("import workbench as wb")
        ours = time_to_picture(notebook, f"wb.explore(wb.load({arguments.opened!r}))")
        print(f"load and draw, in a new kernel: {ours:.2f} s")
        if not arguments.no_netron:
            theirs = time_netron(notebook.page, arguments.opened)
            print(f"Netron: {theirs:.2f} s, {theirs / ours:.1f} times as long")
        for named in (True, False):
            notebook.run(SETUP + f"large = stacked(5000, named={named})")
            seconds = time_to_picture(notebook, "wb.explore(large)")
            print(f"50,000 ops, {'with' if named else 'without'} scopes: {seconds:.2f} s")
        time_steps(notebook, arguments.stepped)


if __name__ == "__main__":
    main()
