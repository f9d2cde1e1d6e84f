"""A decoder's counters: those of the prompt or of a token, with a chart by layer."""

from __future__ import annotations

from typing import Any

import traitlets

from workbench.decoding import DecoderProfile
from workbench.drawing.charts import CHARTS, Request, Sheet, draw_layers
from workbench.ui.counters import Counters


class DecoderCounters(Counters):
    """`phase` says which of the two profiles the charts are of."""

    chart = traitlets.Enum(("layers", *CHARTS), "layers").tag(sync=True)
    phase = traitlets.Enum(("prompt", "token"), "token").tag(sync=True)

    def __init__(self, profile: DecoderProfile, **traits: Any) -> None:
        self._phases = profile
        super().__init__(profile.token, **traits)
        self.observe(self._turn_to_phase, "phase")
        if self.phase != "token":
            self._turn_to_phase()

    def _turn_to_phase(self, _: Any = None) -> None:
        with self.hold_sync():
            self.profile = self._phases.phases[self.phase].profile
            self.set_trait("window", None)  # it was a part of the other run
            self.show(self.profile)

    def _draw(self, request: Request) -> Sheet:
        if self.chart == "layers":
            return draw_layers(self._phases, self.phase, request)
        return super()._draw(request)
