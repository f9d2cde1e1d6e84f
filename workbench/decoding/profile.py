"""Where a decoder's time goes: the prompt and a token apart, layer by layer."""

from __future__ import annotations

from typing import NamedTuple

from workbench.common.wording import amount, duration, plural, table
from workbench.decoding.layers import INPUTS, LOGITS, layers_of
from workbench.decoding.signature import Signature
from workbench.ir.display import Displayable
from workbench.profiling.breakdown import Row, group, peaks_of, row_of
from workbench.runtime import Profile, Timing

_OTHER = "transfers"


class Phase(NamedTuple):
    """One run of the model. `layers` are in the order in which they run."""

    title: str
    profile: Profile
    layers: list[Row]
    tokens: int

    @property
    def latency(self) -> Timing:
        return self.profile.latency

    @property
    def total(self) -> Row:
        return row_of("all", self.profile.counters)


class DecoderProfile(Displayable):
    """`prompt` and `token` are ordinary profiles; `phases` has them by name, with their layers.

    `bandwidth`, in bytes a second, and `flops` are the device's measured peaks, or None on a
    backend that has none.
    """

    def __init__(
        self,
        prompt: Profile,
        token: Profile,
        signature: Signature,
        shape: tuple[int, ...],
        past: int,
    ) -> None:
        self.prompt, self.token = prompt, token
        peaks = peaks_of(prompt.executable)
        self.bandwidth = peaks.bandwidth if peaks else None
        self.flops = peaks.flops if peaks else None
        labels = layers_of(prompt.executable.trace.graph, signature)
        batch, length = shape
        rows = f", in {plural(batch, 'row')}" * (batch > 1)
        self.phases = {
            name: Phase(title + rows, profile, _layers(profile, labels), count)
            for name, title, profile, count in (
                ("prompt", f"A prompt of {plural(length, 'token')}", prompt, batch * length),
                ("token", f"A token after {past:,}", token, batch),
            )
        }

    def __repr__(self) -> str:
        lines = []
        for phase in self.phases.values():
            seconds = phase.latency.median
            rate = f"{phase.tokens / seconds:,.0f} tokens a second"
            header = ["layer", "kernels", "time", "moved", "rate", "of bandwidth", "of arithmetic"]
            rows = [self._cells(row) for row in (*phase.layers, phase.total)]
            lines += [f"{phase.title}: {duration(seconds)}, {rate}", *table(header, rows), ""]
        if self.bandwidth and self.flops:
            peaks = f"{amount(self.bandwidth, 'B/s')} and {amount(self.flops, 'FLOP/s')} in f32"
            lines.append(f"The measured peaks of {self.token.device}: {peaks}.")
        return "\n".join([*lines, "Times are measured; bytes and FLOPs are modelled."])

    def _cells(self, row: Row) -> list[str]:
        seconds = row.time.median
        rates = [count / seconds if seconds else 0.0 for count in (row.bytes, row.flops)]
        shares = zip(rates, (self.bandwidth, self.flops), strict=True)
        return [
            row.label,
            f"{row.calls:,}",
            duration(seconds),
            amount(row.bytes, "B"),
            amount(rates[0], "B/s"),
            *(f"{rate / peak:.0%}" if peak else "" for rate, peak in shares),
        ]


def _layers(profile: Profile, labels: dict[int, str]) -> list[Row]:
    def place(row: Row) -> tuple[int, int]:
        ends = {INPUTS: -1, LOGITS: 1, _OTHER: 2}
        return (ends[row.label], 0) if row.label in ends else (0, int(row.label.split()[1]))

    rows = group(profile.counters, lambda c: _OTHER if c.node is None else labels[c.node])
    return sorted(rows, key=place)
