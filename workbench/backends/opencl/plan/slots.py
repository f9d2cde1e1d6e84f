"""Buffer assignment: temporaries whose lifetimes do not overlap take turns in one slot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.backends.opencl.codegen.formulas import Bindings, Formula, formula
from workbench.backends.opencl.codegen.sizes import formula_of
from workbench.backends.opencl.codegen.tensors import Storage


class Slots(NamedTuple):
    """Numbered from the largest down, so that different plans fit the same buffers."""

    number_of: dict[Storage, int]
    sizes: list[Any]
    """In bytes. Each is a number, or a formula."""


def assign_slots(uses: Sequence[Sequence[Storage]], bindings: Bindings) -> Slots:
    """Give each storage a slot that nothing else needs between its first and its last use.

    `uses` lists the storages of each launch in order. The result is right for every call, and
    tight for the call of `bindings`.
    """
    last_use = {storage: time for time, used in enumerate(uses) for storage in used}
    slot_of: dict[Storage, int] = {}
    held: list[dict[Any, int]] = []  # for each slot, the formula and value of each size in it
    free: list[int] = []  # the one freed last, and so still in the cache, comes first
    for time, used in enumerate(uses):
        for storage in used:
            if storage not in slot_of:
                size = formula_of(storage.nbytes)
                slot = slot_of[storage] = _take_slot(free, held, size, bindings[size])
                held[slot][size] = int(bindings[size])
        free[:0] = [
            slot_of[storage] for storage in dict.fromkeys(used) if last_use[storage] == time
        ]
    order = sorted(range(len(held)), key=lambda slot: -max(held[slot].values()))
    number = {slot: position for position, slot in enumerate(order)}
    return Slots(
        {storage: number[slot] for storage, slot in slot_of.items()},
        [formula(max, 0, *held[slot]) for slot in order],
    )


def _take_slot(free: list[int], held: list[dict[Any, int]], size: Any, nbytes: int) -> int:
    """The smallest free slot that is large enough, or else the largest, or else a new one."""
    if not free:
        held.append({})
        return len(held) - 1
    # Sizes with one formula grow alike, so keeping them together is tight at other extents too.
    alike = [slot for slot in free if size in held[slot]] if type(size) is Formula else []
    room = {slot: max(held[slot].values()) for slot in alike or free}
    fitting = [slot for slot in room if room[slot] >= nbytes]
    slot = min(fitting, key=room.__getitem__) if fitting else max(room, key=room.__getitem__)
    free.remove(slot)
    return slot
