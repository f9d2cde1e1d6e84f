"""A seeded random walk over the explorer's tabs, by mouse and keys. tests/ui has a longer one."""

import random
from contextlib import nullcontext

from playwright.sync_api import expect

from tests.browser.lab import type_into

SETUP = """\
import workbench as wb
from tests.ui.test_walk import walkers_model
explorer = wb.explore(walkers_model(), tab="passes")
explorer"""
VIEWS = {
    "Graph": "graph",
    "Tree": "tree",
    "Passes": "stepper",
    "Kernels": "lab",
    "Build": "builder",
}
IS_IDLE = "not any(view.busy for view in (explorer.toolbar, *explorer._views.values()))"
LISTED = "[[row.name, row.is_on] for row in explorer.session.state.passes.rows[:5]]"
ROWS_ON_SCREEN = """(rows) =>
  rows.slice(0, 5).map((row) => [row.dataset.pass, row.querySelector("input").checked])"""


class User:
    def __init__(self, notebook):
        self.notebook, self.output = notebook, notebook.run(SETUP)
        self.random, self.keyboard = random.Random(3), notebook.page.keyboard
        self.passes, self.size = notebook.value(LISTED), 1
        self.texts, self.file_name = {}, "model.onnx"
        self.button("Sizes").click()

    def button(self, name):
        return self.output.get_by_role("button", name=name, exact=True)

    def open(self, tab):
        self.output.get_by_role("tab", name=tab).click()
        expect(self.output.get_by_role("tab", name=tab)).to_have_attribute("aria-selected", "true")
        expect(self.output.locator(f".wb-view.wb-{VIEWS[tab]}")).to_be_visible()

    def use_toolbar(self):
        self.size = self.random.randint(2, 30)
        type_into(self.output.get_by_label("n", exact=True), f"{self.size}\n")

    def use_graph(self):
        self.notebook.click_box(self.output.locator(".wb-graph"), "Softmax")

    def use_tree(self):
        self.output.get_by_role("tree", name="Scopes").get_by_text("Softmax").first.click()

    def use_passes(self):
        if self.output.locator(".wb-pipeline").is_hidden():
            self.output.get_by_role("button", name="Passes…").click()
        place = self.random.randrange(5)
        self.passes[place][1] = not self.passes[place][1]
        self.output.locator(".wb-pass").nth(place).get_by_role("checkbox").click()

    def use_kernels(self):
        source, rows = self.output.get_by_label("Kernel source"), self.output.locator(".wb-lab-row")
        key = self.output.locator('.wb-lab-row[aria-selected="true"]').get_attribute("value")
        note = f"// {self.random.randrange(100)}"
        self.texts[key] = source.input_value() + note
        source.press("ControlOrMeta+End")
        self.keyboard.type(note)
        rows.nth(self.random.randrange(rows.count())).click()

    def use_build(self):
        self.file_name = f"part{self.random.randrange(100)}.onnx"
        type_into(self.output.get_by_label("File name"), self.file_name)

    def check(self, tab):
        """Python holds what the user did, and the page shows what Python holds."""
        notebook, output = self.notebook, self.output
        work = "explorer.session.kernel_edits.work"
        notebook.wait_until(
            f"{LISTED} == {self.passes} and explorer.extents['n'] == {self.size} and {IS_IDLE}"
            f" and {{key: w.text for key, w in {work}.items() if w.text}} == {self.texts}"
        )
        expect(output.get_by_label("n", exact=True)).to_have_value(str(self.size))
        expect(output.locator(".wb-error:visible")).to_have_count(0)
        assert output.locator(".wb-pass").evaluate_all(ROWS_ON_SCREEN) == self.passes
        if output.locator(".wb-verdicts:visible .wb-right").count():
            assert notebook.value("all(s.check and s.check.ok for s in explorer.trace.steps)")
        if tab == "Build":
            notebook.wait_until(f"explorer.builder.file_name == {self.file_name!r}")
            expect(output.get_by_label("File name")).to_have_value(self.file_name)


def test_no_walk_loses_work_or_shows_a_stale_answer(notebook):
    user = User(notebook)
    output = user.output
    expect(output.locator(".wb-pass").first).to_be_attached()
    for round in range(2):
        for tab in user.random.sample(list(VIEWS), len(VIEWS)):
            user.open(tab)
            use = getattr(user, f"use_{tab.lower()}")
            with notebook.python_busy() if user.random.random() < 0.6 else nullcontext():
                for action in user.random.sample([use, user.use_toolbar], 2):
                    action()
            user.check(tab)
        user.open("Passes")
        user.button("Check").click()
        user.button("Run").click()
        expect(output.locator(".wb-outcome")).to_contain_text(f"at n = {user.size}")
        expect(output.locator(".wb-stale")).to_be_empty()
        user.check("Passes")
        ran = notebook.value("[p.name for p in explorer.trace.passes if not p.backend]")
        assert ran == [name for name, is_on in user.passes if is_on]
        if round:
            expect(output.locator(".wb-outcome")).to_contain_text("before you changed")
