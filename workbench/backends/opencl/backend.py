"""The OpenCL backend: its options, and the passes that turn a graph into kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import OpenCLTensor
from workbench.backends.opencl.driver.discovery import choose_device, list_devices
from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.execute.device_place import DevicePlace
from workbench.backends.opencl.kernels.families import choose_family
from workbench.backends.opencl.passes.bodies import CompileBodies, with_origins
from workbench.backends.opencl.passes.pipeline import lowering_passes
from workbench.backends.opencl.plan import support
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.tools.tuning_cache import TuningCache
from workbench.ir import Graph, InputError, Origin, StoredCall, TensorType
from workbench.rewrite import Pass, Trace, run_passes
from workbench.runtime import Backend, DeviceTensor, Executable
from workbench.runtime.host import Host
from workbench.runtime.interpreter import require_runnable
from workbench.runtime.placement import PlacementPass, assign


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
            *lowering_passes(self.selector),
            CompileBodies(self.lowered),
            PlacementPass(lambda graph: assign(graph, places)),
        ]

    def compile(self, source: Graph | Trace) -> Executable:
        require_runnable(source.graph if isinstance(source, Trace) else source)
        return super().compile(source)

    def build(self, trace: Trace) -> OpenCLExecutable:
        return OpenCLExecutable(self, trace)

    def lowered(self, body: Graph, owner: Origin) -> Graph:
        """A body of a branch or a loop, after this backend's passes."""
        return run_passes(with_origins(body, owner), self.passes()).graph

    def _tensor(self, declared: TensorType, reserve: tuple[int, int] | None) -> DeviceTensor:
        return OpenCLTensor(declared, self.device, reserve)
