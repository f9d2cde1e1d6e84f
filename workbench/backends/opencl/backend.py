"""The OpenCL backend: its options, and the passes that turn a graph into kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import OpenCLTensor
from workbench.backends.opencl.driver.discovery import choose_device, list_devices
from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.execute.device_place import DevicePlace
from workbench.backends.opencl.kernels.families import choose_family
from workbench.backends.opencl.passes.fusion import Fusion
from workbench.backends.opencl.plan import support
from workbench.backends.opencl.plan.light_loops import why_left_to_host
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.tools.tuning_cache import TuningCache
from workbench.ir import Graph, InputError, Module, Origin, StoredCall, TensorType
from workbench.ir.provenance import sources
from workbench.passes import LIBRARY
from workbench.passes.control_flow import move_constants_into_bodies
from workbench.passes.specializing import Specialize
from workbench.rewrite import Pass, RulePass, Trace, legalize, run_passes
from workbench.runtime import Backend, DeviceTensor, Executable, HostTensor
from workbench.runtime.host import Host
from workbench.runtime.interpreter import require_runnable
from workbench.runtime.placement import PlacementPass, assign, is_control_flow


class OpenCLBackend(Backend):
    """Runs graphs on one OpenCL device, and on the host what that declines.

    `device` is as for `choose_device`. `target` names a kernel family, and follows the device
    unless given. `kernels` chooses candidates by node name: a candidate's name, or a pair of
    that and its options.
    """

    name = "opencl"

    def __init__(
        self,
        device: Device | int | str | None = None,
        target: str | None = None,
        kernels: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(kernels, Mapping | None):
            raise InputError(f"`kernels` maps node names to kernel names; got {kernels!r:.80}.")
        self.device = choose_device(device)
        self.family = choose_family(target, self.device)
        self.tuning = TuningCache(self.device, self.family.name)
        self.selector = Selector(self.device, self.family, tuned=self.tuning.lookup)
        self.kernel_choices = dict(kernels or {})

    @classmethod
    def devices(cls) -> Sequence[Device]:
        return list_devices()

    @property
    def device_name(self) -> str:
        return str(self.device)

    @property
    def target(self) -> str:
        return self.family.name

    @property
    def options(self) -> dict[str, Any]:
        return {"target": self.target, "kernels": self.kernel_choices}

    def declines(self, call: StoredCall) -> str | None:
        return support.declines_parts(self.selector, call)

    def passes(self) -> list[Pass]:
        places = [DevicePlace(self.selector, self.device), Host()]
        return [
            Specialize(),
            legalize(self._keeps),
            _Tidying(),
            *self.family.before_fusion(self.device),
            Fusion(self.selector),
            *self.family.after_fusion(self.device),
            _BodyCompilation(self.lowered),
            PlacementPass(lambda graph: assign(graph, places)),
        ]

    def compile(self, source: Graph | Trace) -> Executable:
        require_runnable(source.graph if isinstance(source, Trace) else source)
        return super().compile(source)

    def build(self, trace: Trace) -> OpenCLExecutable:
        return OpenCLExecutable(self, trace)

    def lowered(self, body: Graph, owner: Origin) -> Graph:
        """A body of a branch or a loop, after this backend's passes."""
        return run_passes(_with_origins(body, owner), self.passes()).graph

    def _keeps(self, call: StoredCall) -> bool:
        """A fused op stays whole if a kernel takes it."""
        return support.declines(self.selector, call) is None

    def _tensor(self, declared: TensorType, memory: np.ndarray | None) -> DeviceTensor:
        return (
            OpenCLTensor(declared, self.device) if memory is None else HostTensor(declared, memory)
        )


class _Tidying(Pass):
    name = "tidy"
    description = "Folds the constants and the shape arithmetic that legalizing brought out."

    def skip_reason(self, module: Module) -> str | None:
        is_needed = module.steps and module.steps[-1].pass_name == "legalize"
        return None if is_needed else "nothing was legalized"

    def run(self, module: Module) -> None:
        names = ("fold_shapes", "fold_constants", "remove_no_ops", "merge_duplicates")
        # Inside the loop of a recurrent layer, weights can be packed only if they are constants.
        into_bodies = RulePass(self.name, [move_constants_into_bodies])
        for each in (*map(LIBRARY.__getitem__, names), into_bodies):
            each.run(module)
            if module.has_stale_types:
                module.refine_types()


class _BodyCompilation(Pass):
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


def _with_origins(body: Graph, owner: Origin) -> Graph:
    """Nodes that nobody named, such as a recurrent layer's parts, stand for the body's owner."""
    module = Module(body)
    with module.edit("inherit_origins") as edit:
        for node in body.order:
            if all(each.name.endswith(f"_{each.node}") for each in sources([node.origin])):
                edit.update(node.id, origin=owner)
    return module.snapshot()
