"""One graph over several backends. docs/hybrid.md describes it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ir import (
    Graph,
    InputError,
    Ref,
    StoredCall,
    Terminal,
    UnsupportedError,
    suggest,
)
from workbench.ir.evaluation import Datum
from workbench.ir.finding import all_parts, no_such_node
from workbench.ir.provenance import ancestry
from workbench.passes.specializing import Specialize
from workbench.rewrite import Pass, Trace
from workbench.runtime import Backend, Executable, HostNode, create_backend
from workbench.runtime.executable import Observer
from workbench.runtime.placed_executable import PlacedExecutable, declined_nodes
from workbench.runtime.placement import Assignment, Place, PlacementPass, assign
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import PlacementTargets, Runner


class HybridBackend(Backend):
    """Puts each node on the first of `backends` that supports it, or where `pins` says.

    `backends` is a list of backends, names or (name, options) pairs, or names joined by commas.
    `pins` maps a node's id, or a name as `graph.node` takes it, to the name or position of a
    backend. `device` and `target` go to the OpenCL backend.
    """

    name = "hybrid"

    def __init__(
        self,
        backends: str | Iterable[Any] = "opencl,interpreter",
        pins: Mapping[str | int, str | int] | Iterable[Any] = (),
        device: Any = None,
        target: str | None = None,
    ) -> None:
        specs = backends.split(",") if isinstance(backends, str) else list(backends)
        if not specs:
            raise InputError("The hybrid backend needs at least one backend in `backends`.")
        self.places: list[BackendPlace] = []
        for spec in specs:
            backend = _backend(spec, device, target)
            earlier = sum(place.backend.name == backend.name for place in self.places)
            name = f"{backend.name}#{earlier + 1}" if earlier else backend.name
            self.places.append(BackendPlace(name, backend))
        self.pins = {node: self._place(where) for node, where in dict(pins).items()}

    @property
    def device_name(self) -> str:
        return " + ".join(dict.fromkeys(place.backend.device_name for place in self.places))

    @property
    def options(self) -> dict[str, Any]:
        return {
            "backends": [[place.backend.name, place.backend.options] for place in self.places],
            "pins": [[node, place.name] for node, place in self.pins.items()],
        }

    def declines(self, call: StoredCall) -> str | None:
        reasons = [place.declines(call) for place in self.places]
        return None if None in reasons else reasons[0]

    def passes(self) -> list[Pass]:
        return [Specialize(), PlacementPass(self.assign)]

    def compile(self, source: Graph | Trace) -> Executable:
        graphs = (source.source, source.graph) if isinstance(source, Trace) else (source,)
        nodes = [node for graph in graphs for node in graph.nodes.values()]
        for key in self.pins:
            if not all_parts(nodes, key):
                raise no_such_node(key, nodes, f"`pins` names {key!r}, which is no node.")
        return super().compile(source)

    def build(self, trace: Trace) -> HybridExecutable:
        return HybridExecutable(self, trace, PlacementTargets(self.places), self.assign)

    def assign(self, graph: Graph) -> dict[int, Assignment]:
        """A pin follows its node into whatever the passes made of it."""
        pinned: dict[int, BackendPlace] = {}
        for key, place in self.pins.items():
            for node in all_parts(graph.order, key):
                # Of two pins on one node, the one that names it wins over one that it inherits.
                if node.id not in pinned or key in (node.id, node.name):
                    pinned[node.id] = place
        return assign(graph, self.places, pinned)

    def _place(self, where: str | int) -> BackendPlace:
        for position, place in enumerate(self.places):
            if where in (position, place.name):
                return place
        hint = suggest(str(where), (place.name for place in self.places))
        raise InputError(f"`pins` names the backend {where!r}, which is not in `backends`. {hint}")


def _backend(spec: Any, device: Any, target: str | None) -> Backend:
    name, options = spec if isinstance(spec, list | tuple) else (spec, {})
    if name == "opencl":
        options = {"device": device, "target": target, **options}
    return create_backend(name.strip() if isinstance(name, str) else name, **options)


class BackendPlace(Place):
    def __init__(self, name: str, backend: Backend) -> None:
        self.name, self.backend = name, backend

    def declines(self, call: StoredCall) -> str | None:
        return self.backend.declines(call)

    def prepare(self, stage: Graph, whole: Graph) -> BackendRunner:
        return BackendRunner(stage, self.backend.compile(stage))


class BackendRunner(Runner):
    """A stage that its backend has compiled, with that backend's own passes."""

    def __init__(self, stage: Graph, executable: Executable) -> None:
        self.stage, self.executable = stage, executable
        work = [node for node in stage.order if not isinstance(node.op, Terminal)]
        positions = {node.origin: position for position, node in enumerate(work)}
        # What the backend fused is put down to the last node of the stage that went into it.
        self._outer_ids = {node.id: node.id for node in work}
        for node in executable.trace.graph.order:
            found = (positions[origin] for origin in ancestry([node.origin]) if origin in positions)
            if (last := max(found, default=None)) is not None:
                self._outer_ids.setdefault(node.id, work[last].id)

    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Any]
    ) -> Sequence[Datum]:
        arrays = list(map(np.asarray, inputs))
        if recorder is None:
            return self.executable.run(arrays)
        # A run that reports gives no outputs, so there are two; the clock sees only the second.
        with recorder.paused() as start:
            outputs = self.executable.run(arrays)
            events = [] if recorder.events is None else self.executable.run_timed(arrays)
            if recorder.observer:
                self._observe(arrays, outputs, recorder.observer)
        for event in events:
            node = None if event.node is None else self._outer_ids.get(event.node)
            device = event.device or self.executable.device_name
            recorder.add(event._replace(node=node, start=start + event.start, device=device))
        recorder.advance(max((event.start + event.duration for event in events), default=0.0))
        return outputs

    def _observe(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], observe: Observer
    ) -> None:
        results = {node.inputs[0]: y for node, y in zip(self.stage.results, outputs, strict=True)}

        def if_inner(ref: Ref, array: np.ndarray) -> None:
            if ref.node in self.stage.nodes and ref not in results:
                observe(ref, array)

        with contextlib.suppress(UnsupportedError):  # Another engine shows only its outputs.
            self.executable.run_observed(inputs, if_inner)
        for ref, array in results.items():
            observe(ref, array)


class HybridExecutable(PlacedExecutable):
    @property
    def stages(self) -> list[Executable]:
        """What each backend made of its parts, in running order. Each has a trace of its own."""
        return [each.executable for each in self.placed.runners if isinstance(each, BackendRunner)]

    @property
    def kernels(self) -> list[Any]:
        return [kernel for stage in self.stages for kernel in stage.kernels]

    @property
    def host_nodes(self) -> list[HostNode]:
        """The nodes that the first backend declined, and those that a stage left to its host."""
        return [*self._declined(), *(node for stage in self.stages for node in stage.host_nodes)]

    def release(self) -> None:
        for stage in () if self.released else self.stages:
            stage.release()
        super().release()

    def _declined(self) -> Iterator[HostNode]:
        for part in self.placed.parts:
            yield from declined_nodes(part.graph, part.assignments)
