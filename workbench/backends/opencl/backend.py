"""The OpenCL backend: its options, and the passes that turn a graph into kernels."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import OpenCLTensor
from workbench.backends.opencl.driver.discovery import choose_device, list_devices
from workbench.backends.opencl.driver.emulation import emulating
from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.execute.device_place import DevicePlace
from workbench.backends.opencl.execute.first_use import stored_vetting
from workbench.backends.opencl.kernels.families import choose_family
from workbench.backends.opencl.passes.bodies import CompileBodies, with_origins
from workbench.backends.opencl.passes.pipeline import lowering_passes
from workbench.backends.opencl.plan import support
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.tools.tuning_cache import TuningCache
from workbench.cache.objects import state_of
from workbench.ir import Graph, InputError, Origin, StoredCall, TensorType, UnsupportedError
from workbench.rewrite import Pass, Trace, run_passes
from workbench.runtime import Backend, DeviceTensor, Executable
from workbench.runtime.host import Host
from workbench.runtime.interpreter import require_runnable
from workbench.runtime.placement import PlacementPass, assign

PRECISIONS = ("f32", "bf16")


class OpenCLBackend(Backend):
    """Runs graphs on one OpenCL device, and on the host what that declines.

    `device` is as for `choose_device`. `target` names a kernel family, and follows the device
    unless given. `kernels` chooses candidates by node name: a candidate's name, or a pair of
    that and its options. With `precision="bf16"`, products multiply in bf16 and sum in f32.
    `emulate` names an Intel GPU, whose kernels then run on `device`.
    """

    name = "opencl"

    def __init__(
        self,
        device: Device | int | str | None = None,
        target: str | None = None,
        kernels: Mapping[str, Any] | None = None,
        precision: str = "f32",
        emulate: str | None = None,
    ) -> None:
        if not isinstance(kernels, Mapping | None):
            raise InputError(f"`kernels` maps node names to kernel names; got {kernels!r:.80}.")
        if precision not in PRECISIONS:
            raise InputError(
                f'`precision` is "f32" or "bf16"; got {precision!r:.80}. `wb.quantize` has the '
                "other types."
            )
        self.precision = precision
        self.device = choose_device(device) if emulate is None else emulating(emulate, device)
        self.family = choose_family(target, self.device)
        self.tuning = TuningCache(self.device, self.family.name)
        self.selector = Selector(self.device, self.family, tuned=self.tuning.lookup)
        self.selector.vetting = stored_vetting(self.device)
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
        options: dict[str, Any] = {"target": self.target, "kernels": self.kernel_choices}
        if self.device.emulates:
            options["emulate"] = self.device.emulates
        return options if self.precision == "f32" else {**options, "precision": self.precision}

    @property
    def why_no_bf16(self) -> str | None:
        """Why `precision="bf16"` is only emulated here; None if the device multiplies in it."""
        return self.family.why_no_bf16(self.device)

    @property
    def cache_key(self) -> Any:
        return state_of(self)

    def declines(self, call: StoredCall) -> str | None:
        return support.declines_parts(self.selector, call)

    def passes(self) -> list[Pass]:
        return self._passes(self.precision)

    def _passes(self, precision: str) -> list[Pass]:
        places = [DevicePlace(self.selector, self.device), Host()]
        return [
            *lowering_passes(self.selector, precision),
            CompileBodies(self.lowered),
            PlacementPass(lambda graph: assign(graph, places)),
        ]

    def compile(self, source: Graph | Trace) -> Executable:
        require_runnable(source.graph if isinstance(source, Trace) else source)
        # A user's candidate may have been edited since the last compile.
        vetting = stored_vetting(self.device)
        self.selector = replace(self.selector, vetting=vetting)
        while True:
            known = len(vetting.set_aside)
            try:
                return super().compile(source)
            except UnsupportedError:
                # A node's last candidate was set aside, so the passes now leave it to the host.
                if len(vetting.set_aside) == known:
                    raise

    def build(self, trace: Trace) -> OpenCLExecutable:
        if self.precision == "bf16" and (reason := self.why_no_bf16):
            warnings.warn(
                f"bf16 is emulated on {self.device}, since {reason}. The results are rounded "
                "as with bf16 hardware, but f32 is faster here.",
                stacklevel=2,
            )
        return OpenCLExecutable(self, trace)

    def lowered(self, body: Graph, owner: Origin) -> Graph:
        """A body of a branch or a loop, after this backend's passes."""
        # This counts as an exact step. The passes of bf16 enter bodies themselves, earlier.
        return run_passes(with_origins(body, owner), self._passes("f32")).graph

    def _tensor(self, declared: TensorType, reserve: tuple[int, int] | None) -> DeviceTensor:
        return OpenCLTensor(declared, self.device, reserve)
