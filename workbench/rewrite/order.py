"""The order of a module's nodes, computed once for all the passes that leave it as it is."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from workbench.ir import Module, Node, Step

_known: WeakKeyDictionary[Module, tuple[Step | None, tuple[Node, ...]]] = WeakKeyDictionary()


def node_order(module: Module) -> tuple[Node, ...]:
    """`module.order` as of its last finished step, so not for use inside an edit."""
    last = module.steps[module.position - 1] if module.position else None
    if module not in _known or _known[module][0] is not last:
        _known[module] = last, module.order
    return _known[module][1]
