"""The list of passes that the stepper lets the user switch off, reorder and run again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from workbench import passes
from workbench.rewrite import Pass, PassRecord, Trace


@dataclass(frozen=True)
class Entry:
    """`record` is None for a pass that is off. A backend's passes are `fixed`."""

    name: str
    about: str
    definition: Pass | None
    record: PassRecord | None = None
    fixed: bool = False

    def to_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "name": self.name,
            "about": self.about,
            "on": record is not None,
            "fixed": self.fixed,
            "rewrites": record and record.stop - record.start,
            "skipped": record and record.skipped,
        }


def entries_of(trace: Trace, backend_passes: int = 0) -> list[Entry]:
    """The passes that ran, with the rest of the library, switched off, before the backend's."""
    ran = [Entry(p.name, p.description, p.definition, p) for p in trace.passes]
    split = len(ran) - backend_passes
    names = {entry.name for entry in ran}
    unused = (
        Entry(name, p.description, p) for name, p in passes.LIBRARY.items() if name not in names
    )
    return [*ran[:split], *unused, *(replace(entry, fixed=True) for entry in ran[split:])]


def with_outcomes(entries: list[Entry], switched_on: list[bool], trace: Trace) -> list[Entry]:
    """After a run of those that are on. The others keep their places."""
    records = iter(trace.passes)
    pairs = zip(entries, switched_on, strict=True)
    return [replace(entry, record=next(records, None) if on else None) for entry, on in pairs]
