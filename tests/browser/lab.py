"""Drives notebooks in JupyterLab as a user would."""

import json
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect

from tests.browser.server import HOST, PATIENCE, jupyter_lab, offline_page

PANEL = "window.jupyterapp.shell.currentWidget"
DRAWN = ".wb-canvas[data-boxes]:visible"
KERNEL_IS_READY = """(name) => {
  const panel = window.jupyterapp?.shell.currentWidget;
  const kernel = panel?.sessionContext?.session?.kernel;
  return panel?.context?.path === name && kernel?.connectionStatus === "connected"
    && kernel.status === "idle";
}"""
EVALUATE = f"""async (expression) => {{
  const user_expressions = {{ value: `__import__("json").dumps(${{expression}}).encode().hex()` }};
  const request = {{ code: "", silent: true, user_expressions }};
  const reply = await {PANEL}.sessionContext.session.kernel.requestExecute(request).done;
  return reply.content.user_expressions.value;
}}"""
# In one call: between two, the picture that was found may be hidden by a change of tab.
LOCATE_BOX = """(pictures, [title, nth]) => {
  const find = ({ scene }) => scene.boxes.filter((b) => b.title === title || b.key === title)[nth];
  const canvas = pictures.map((picture) => picture.graphCanvas).find(find);
  if (!canvas) return null;
  const box = find(canvas);
  canvas.element.scrollIntoViewIfNeeded();
  canvas.reveal(box.key);
  // Clear of the minimap and the buttons.
  const at = canvas.clientPoint(box);
  if (!document.elementFromPoint(at.x, at.y)?.matches(".wb-surface")) {
    canvas.move((camera) => camera.centreOn(box.x + box.width / 2, box.y));
  }
  return canvas.clientPoint(box);
}"""


def type_into(field, text):
    """Replace a field's text with real key presses. Playwright's `fill` sends none."""
    field.click()
    field.press("ControlOrMeta+a")
    field.page.keyboard.type(text)


def type_over(field, old, new):
    """Select the last `old` in a field's text, and type `new` in its place."""
    start = field.input_value().rindex(old)
    field.focus()
    field.evaluate("(e, range) => e.setSelectionRange(...range)", [start, start + len(old)])
    field.page.keyboard.type(new)


class Notebook:
    """The notebook in front. `problems` collects our scripts' errors and requests that leave."""

    def __init__(self, page, folder):
        self.page, self.folder, self.problems = page, folder, []
        page.on("pageerror", lambda error: self._note(f"{error.message}\n{error.stack}"))
        page.on("console", lambda line: line.type == "error" and self._note(line.text))
        page.on("request", self._check_request)

    def _note(self, error):
        if "workbench/" in error or "anywidget" in error:
            self.problems.append(error)

    def _check_request(self, request):
        if request.url.startswith("http") and urlsplit(request.url).hostname != HOST:
            self.problems.append(f"A request left the machine: {request.url}")

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def open(self, name):
        """Bring a notebook in `folder` to the front."""
        self.command("docmanager:open", path=name)
        self.page.wait_for_function(KERNEL_IS_READY, arg=name)

    @property
    def cells(self):
        panel = self.page.evaluate(f"{PANEL}.id")
        return self.page.locator(f'[id="{panel}"] .jp-Cell')

    def output(self, index):
        return self.cells.nth(index).locator(".jp-OutputArea").first

    def run_cell(self, index):
        """Run an existing cell, wait for it to end, and return its output."""
        self.page.evaluate(f"(index) => {{ {PANEL}.content.activeCellIndex = index; }}", index)
        self.command("notebook:run-cell")
        outputs = self.page.evaluate(f"(i) => {PANEL}.model.cells.get(i).toJSON().outputs", index)
        for output in outputs or ():
            assert output["output_type"] != "error", "\n".join(output["traceback"])
        return self.output(index)

    def run(self, code):
        """Run `code` in a new last cell."""
        cell = {"cell_type": "code", "source": code, "metadata": {"trusted": True}}
        self.page.evaluate(f"(cell) => {{ {PANEL}.model.sharedModel.addCell(cell); }}", cell)
        return self.run_cell(self.page.evaluate(f"{PANEL}.model.cells.length") - 1)

    def clear(self):
        """Delete the cells that `run` added. The kernel keeps its variables."""
        model = f"{PANEL}.model"
        self.page.evaluate(f"{model}.sharedModel.deleteCellRange(1, {model}.cells.length)")

    def value(self, expression):
        """Evaluate a Python expression in the kernel. Its value comes back through JSON."""
        reply = self.page.evaluate(EVALUATE, expression)
        assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    @contextmanager
    def python_busy(self):
        """Python deals with no message from a widget until the end of the block."""
        signal = self.folder / "go_on"
        signal.unlink(missing_ok=True)
        self.value(f"__import__('tests.browser.busy').browser.busy.hold_until({str(signal)!r})")
        try:
            yield
        finally:
            signal.touch()

    def wait_until(self, expression):
        """Wait for a Python expression to be true: a click takes a moment to reach the kernel."""
        self._poll(lambda: self.value(f"bool({expression})"), expression)

    def _poll(self, attempt, what):
        for _ in range(PATIENCE // 200):
            if found := attempt():
                return found
            self.page.wait_for_timeout(100)
        raise AssertionError(f"Waited in vain for {what}. Problems: {self.problems}")

    def canvas(self, scope):
        """The first graph picture in `scope`, once it is drawn."""
        canvas = scope.locator(DRAWN).first
        # Playwright's own scrolling waits for ever if a change of tab hides this one meanwhile.
        canvas.evaluate("(picture) => picture.scrollIntoViewIfNeeded()")
        return canvas

    def box_titles(self, scope):
        return self.canvas(scope).evaluate("(e) => e.graphCanvas.scene.boxes.map((b) => b.title)")

    def box_point(self, scope, title, nth=0):
        """Bring the box with this title or key into view, and return where it is on the page."""
        pictures = scope.locator(DRAWN)
        point = self._poll(lambda: pictures.evaluate_all(LOCATE_BOX, [title, nth]), repr(title))
        return point["x"], point["y"]

    def click_box(self, scope, title, nth=0, clicks=1):
        self.page.mouse.click(*self.box_point(scope, title, nth), click_count=clicks)

    def set_theme(self, dark):
        self.command("apputils:change-theme", theme=f"JupyterLab {'Dark' if dark else 'Light'}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-light", str(not dark).lower()
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


@contextmanager
def open_lab(folder, **page_options):
    """Start JupyterLab on `folder` with an empty notebook, "scratch.ipynb", in front."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    empty = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel)
    nbformat.write(empty, folder / "scratch.ipynb")
    expect.set_options(timeout=PATIENCE)
    with jupyter_lab(folder) as address, offline_page(**page_options) as page:
        notebook = Notebook(page, folder)
        page.goto(address("scratch.ipynb"))
        page.wait_for_function(KERNEL_IS_READY, arg="scratch.ipynb")
        page.locator("#jupyterlab-splash").wait_for(state="detached")
        page.evaluate("() => window.jupyterapp.shell.collapseLeft()")
        yield notebook
