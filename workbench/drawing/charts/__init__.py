"""A profile's counters as matplotlib charts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.common.files import PathLike, as_path, atomic_write
from workbench.decoding import DecoderProfile
from workbench.drawing.charts import bars, roofline, timeline
from workbench.drawing.charts.sheet import Request, Sheet, house_style
from workbench.ir import FormatError, InputError, suggest
from workbench.runtime import Profile

__all__ = ["CHARTS", "Request", "Sheet", "draw_chart", "draw_layers", "draw_profile", "save_sheet"]

CHARTS: dict[str, Callable[[Request], Sheet]] = {
    "summary": bars.summary,
    "kernels": bars.by_kernel,
    "ops": bars.by_op,
    "scopes": bars.by_scope,
    "timeline": timeline.timeline,
    "roofline": roofline.roofline,
    "memory": timeline.memory,
}


def draw_chart(chart: str, request: Request) -> Sheet:
    if chart not in CHARTS:
        raise InputError(f"There is no chart {chart!r}. {suggest(chart, CHARTS)}")
    for profile in (request.profile, request.baseline or request.profile):
        if not isinstance(profile, Profile):
            raise InputError(f"Charts are of a profile, from `exe.profile`; got {profile!r:.80}.")
    with house_style(request.dark):
        return CHARTS[chart](request)


def draw_profile(profile: Profile, path: PathLike, chart: str, **options: Any) -> None:
    """Write a chart to a file. `options` are the other fields of `Request`."""
    save_sheet(draw_chart(chart, Request(profile, **options)), path)


def draw_layers(profile: DecoderProfile, phase: str, request: Request) -> Sheet:
    with house_style(request.dark):
        return bars.by_layer(request, profile.phases[phase], profile.bandwidth)


def save_sheet(sheet: Sheet, path: PathLike) -> None:
    target = as_path(path)
    ending = target.suffix.lower()
    if ending not in (".svg", ".png"):
        raise FormatError(f"Cannot draw a chart to {target}: its ending must be .svg or .png.")
    picture = sheet.render(ending[1:], scale=2)
    with atomic_write(target) as file:
        file.write(picture)
