"""A graph with one node for each piece of an engine's work, and that engine's times on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.backends.peers.tracing.grouping import group_nodes
from workbench.backends.peers.tracing.layers import Layers
from workbench.backends.peers.tracing.matching import match_ops
from workbench.backends.peers.tracing.reports import EngineOp, EngineRun
from workbench.common.wording import plural
from workbench.ir import Location, Module, Node
from workbench.profiling.costs import modelled_cost
from workbench.rewrite import PassRecord, Trace
from workbench.runtime import Event

_PASS = "engine_kernels"


@dataclass(frozen=True, repr=False)
class PeerKernel:
    """One op of the engine's optimised graph, under the engine's own `name` and `op`.

    `node` is in the executable's `trace.graph`, or None if the kernel could not be traced. A
    kernel that `is_helper`, such as a layout change, shares its node with the one that it serves.
    """

    name: str
    op: str
    node: Node | None
    implementation: str = ""
    is_helper: bool = False
    source = ""  # an engine does not show its code

    @property
    def locations(self) -> tuple[Location, ...]:
        return self.node.locations if self.node else ()

    @property
    def origins(self) -> tuple[str, ...]:
        return self.node.origins if self.node else ()

    def __repr__(self) -> str:
        traced = plural(len(self.origins), "source node") if self.node else "not traced"
        return f"{self.op} kernel {self.name!r} ({traced})"


class KernelGraph:
    """`trace` carries on from the given one, with a step for each group that the engine fused."""

    def __init__(self, given: Trace, ops: Sequence[EngineOp], backend: str) -> None:
        self.layers = Layers(given.graph)
        module = Module(given.graph)
        module.steps, module.position = list(given.steps), len(given.steps)
        module.pass_name = _PASS
        positions = {node.id: position for position, node in enumerate(given.graph.order)}
        matches = sorted(match_ops(self.layers, ops), key=lambda match: match.layers[-1].position)
        members = [[node.id for layer in m.layers for node in layer.nodes] for m in matches]
        claimed = {id for ids in members for id in ids}
        homes: dict[int, int] = {}
        for match, ids in zip(matches, members, strict=True):
            id = group_nodes(module, ids, ops[match.main].op_type, positions, claimed)
            claimed.add(id)
            homes |= dict.fromkeys(match.ops, id)
        description = f"Shows as one node what {backend} runs as one kernel."
        steps = len(given.steps), module.position
        record = PassRecord(
            _PASS, description, *steps, seconds=0.0, backend=backend
        )  # no part of compiling
        self.trace = Trace(given.source, module.snapshot(), module.steps, (*given.passes, record))
        mains = {match.main for match in matches}
        self.kernels = [
            PeerKernel(
                op.name,
                op.op_type,
                self.trace.graph.nodes.get(homes.get(index, -1)),
                op.implementation,
                is_helper=index in homes and index not in mains,
            )
            for index, op in enumerate(ops)
        ]
        self._costs: dict[frozenset[tuple[str, int]], list[tuple[int, int]]] = {}

    def events(self, run: EngineRun, extents: Mapping[str, int]) -> list[Event]:
        """A node's modelled work is put down to its main kernel."""
        if (key := frozenset(extents.items())) not in self._costs:
            self._costs[key] = [self._cost(kernel, extents) for kernel in self.kernels]
        events = []
        for span in run.spans:
            kernel = self.kernels[span.op]
            events.append(
                Event(
                    kernel.name,
                    "transfer" if kernel.op.startswith("Memcpy") else "kernel",
                    kernel.node.id if kernel.node else None,
                    span.start,
                    span.duration,
                    *self._costs[key][span.op],
                    shapes=span.operands or self._operands(kernel, extents),
                    device=span.device,
                    op=kernel.op,
                )
            )
        return events

    def _cost(self, kernel: PeerKernel, extents: Mapping[str, int]) -> tuple[int, int]:
        if kernel.node is None or kernel.is_helper:
            return 0, 0
        return modelled_cost(self.trace.graph, kernel.node, extents) or (0, 0)

    def _operands(self, kernel: PeerKernel, extents: Mapping[str, int]) -> str:
        if kernel.node is None or kernel.is_helper:
            return ""
        types = self.trace.graph.input_types(kernel.node)
        return ", ".join(repr(type.substitute(extents).plain()) for type in types)


def without_kernel_groups(trace: Trace) -> Trace:
    """What the engine was given, from the trace of an executable that it made."""
    if not trace.passes or trace.passes[-1].name != _PASS:
        return trace
    start = trace.passes[-1].start
    graph = trace.graph_at(start) if start else trace.source
    return Trace(trace.source, graph, trace.steps[:start], trace.passes[:-1])
