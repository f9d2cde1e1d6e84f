"""The explorer's top row: its tabs, the choice of graph, and the Run button."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import traitlets

from workbench.ui.outcomes import cautions, run_outcome, staleness, verdicts_of
from workbench.ui.session import Session
from workbench.ui.view import View

OFFERED_BACKENDS = ("opencl", "interpreter", "onnxruntime", "openvino")


class Toolbar(View):
    """Shows the session and the explorer's traits. Choices go to `choose(trait, value)`."""

    script = "toolbar.js"
    styles = ("verdicts.css", "toolbar.css")

    tab = traitlets.Unicode().tag(sync=True)
    stage = traitlets.Unicode().tag(sync=True)
    stages = traitlets.List[str]().tag(sync=True)
    backend = traitlets.Unicode().tag(sync=True)
    backends = traitlets.List[str](list(OFFERED_BACKENDS)).tag(sync=True)
    extents = traitlets.Dict().tag(sync=True)
    has_inputs = traitlets.Bool().tag(sync=True)
    show_inspector = traitlets.Bool().tag(sync=True)
    outcome = traitlets.Unicode(help="One line on the last run.").tag(sync=True)
    staleness = traitlets.Unicode().tag(sync=True)
    cautions = traitlets.List[str]().tag(sync=True)
    verdicts = traitlets.Dict().tag(sync=True)

    def __init__(
        self, session: Session, choose: Callable[[str, Any], None], run: Callable[[], None]
    ) -> None:
        super().__init__()
        self._session, self._choose, self.on_run = session, choose, run
        session.observe(self._derive, "state")
        self._derive()

    def on_choose(self, name: str, value: Any) -> None:
        self._choose(name, value)

    def on_size(self, name: str, size: int) -> None:
        self._session.set_sizes(self._session.state.own_sizes | {name: size})

    def after_cell(self) -> None:
        self._session.refresh()

    def _derive(self, _: Any = None) -> None:
        session, state = self._session, self._session.state
        trace = state.subject.trace
        with self.hold_sync():
            self.stages, self.extents = list(state.stages), state.extents
            self.backend, self.has_inputs = state.backend, state.inputs is not None
            self.backends = list(dict.fromkeys([*self.backends, state.backend]))
            self.outcome, self.cautions = run_outcome(session), cautions(session)
            self.staleness = staleness(session)
            self.verdicts = verdicts_of(session, trace.steps if trace else ())
