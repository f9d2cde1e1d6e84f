"""What an engine reports of its kernels and their times, in one form for all engines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

Shape = tuple[int, ...]


class EngineOp(NamedTuple):
    """A node of the engine's optimised graph. A list of them is in the order of execution.

    `mentions` are the names, of the file's nodes or tensors, that the engine associates with it;
    they may be decorated, or made up. `outputs` are the names of its tensors, and `producers` the
    positions of the ops that it reads. A profile file has neither, so there `producers` is None.
    """

    name: str
    op_type: str
    mentions: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    producers: tuple[int, ...] | None = None
    output_shapes: tuple[Shape, ...] = ()
    implementation: str = ""
    lists_all_parts: bool = False  # whether `mentions` goes on to the last node that it fused


class Span(NamedTuple):
    """One execution of the op at position `op`, in seconds from the start of its run."""

    op: int
    start: float
    duration: float
    operands: str = ""
    output_shapes: tuple[Shape, ...] = ()
    device: str = ""


class EngineRun(NamedTuple):
    spans: Sequence[Span]
    seconds: float
