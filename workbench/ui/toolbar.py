"""The explorer's top row: its tabs, the choice of graph, and the Run button."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import traitlets

from workbench.ui.view import View


class Toolbar(View):
    """Mirrors the explorer's traits. It passes the user's choices to `choose(trait, value)`."""

    script = "toolbar.js"
    styles = ("toolbar.css",)

    tab = traitlets.Unicode().tag(sync=True)
    stage = traitlets.Unicode().tag(sync=True)
    stages = traitlets.List[str]().tag(sync=True)
    backend = traitlets.Unicode().tag(sync=True)
    backends = traitlets.List[str]().tag(sync=True)
    extents = traitlets.Dict().tag(sync=True)
    has_inputs = traitlets.Bool().tag(sync=True)
    show_inspector = traitlets.Bool().tag(sync=True)
    outcome = traitlets.Unicode(help="One line on the last run.").tag(sync=True)

    def __init__(self, choose: Callable[[str, Any], None], run: Callable[[], object]) -> None:
        super().__init__()
        self._choose, self._run = choose, run

    def on_choose(self, name: str, value: Any) -> None:
        self._choose(name, value)

    def on_run(self) -> None:
        self.start("Running", self._run)
