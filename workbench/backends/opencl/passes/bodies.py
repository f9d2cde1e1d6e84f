"""Lowering the bodies of branches and loops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from workbench.backends.opencl.plan.light_loops import why_left_to_host
from workbench.ir import Graph, Module, Origin
from workbench.ir.provenance import sources
from workbench.rewrite import Pass
from workbench.runtime.placement import is_control_flow


class CompileBodies(Pass):
    name = "compile_bodies"
    description = "Runs the backend's passes on the bodies of branches and loops."
    enters_bodies = False

    def __init__(self, lowered: Callable[[Graph, Origin], Graph]) -> None:
        self._lowered = lowered

    def run(self, module: Module) -> None:
        for node in module.order:
            if is_control_flow(node.op) and not why_left_to_host(module.call(node.id)):
                compiled = {
                    name: self._lowered(body, node.origin) for name, body in node.op.bodies.items()
                }
                with module.edit("compile_body", self.description) as edit:
                    edit.update(node.id, op=replace(node.op, **compiled), types=node.types)


def with_origins(body: Graph, owner: Origin) -> Graph:
    """Give `owner` as the origin of each unnamed node, such as a part of a recurrent layer."""
    module = Module(body)
    with module.edit("inherit_origins") as edit:
        for node in body.order:
            if all(each.name.endswith(f"_{each.node}") for each in sources([node.origin])):
                edit.update(node.id, origin=owner)
    return module.snapshot()
