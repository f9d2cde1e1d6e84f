"""Backends, and the registry that other packages join through entry points."""

from __future__ import annotations

import inspect
import pkgutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from workbench.common.collector import collector_paused
from workbench.ir import DType, Graph, InputError, StoredCall, TensorType, suggest
from workbench.rewrite import Pass, PassRecord, Trace, run_passes
from workbench.runtime.defaults import with_defaults_assumed
from workbench.runtime.executable import Executable
from workbench.runtime.tensors import DeviceTensor, HostTensor, checked_reserve

ENTRY_POINT_GROUP = "workbench.backends"

# By import path, so that no backend's libraries load before it is asked for.
_registered: dict[str, type[Backend] | str] = {
    "interpreter": "workbench.runtime.interpreter:Interpreter",
    "opencl": "workbench.backends.opencl:OpenCLBackend",
    "hybrid": "workbench.backends.hybrid:HybridBackend",
    "onnxruntime": "workbench.backends.peers:OnnxRuntimeBackend",
    "openvino": "workbench.backends.peers:OpenVinoBackend",
}
# What a backend can do on another thread while its modules are imported.
_HEAD_STARTS = {"opencl": "workbench.backends.opencl_loader:start_loading_drivers"}


class FollowUp(Pass):
    """A backend's pass that depends on which passes ran before the backend got the graph."""

    def after(self, earlier: Sequence[PassRecord]) -> Pass:
        """The pass to run after these."""
        raise NotImplementedError(f"{type(self).__name__} must define `after`")


class Backend(ABC):
    """Compiles graphs for one device. Any number of backends can be live at once.

    The constructor's first parameter, if it has one, gets the text after the colon in
    "NAME:config".
    """

    name: ClassVar[str]
    is_peer: ClassVar[bool] = False  # a whole engine, which gets a graph without our passes

    @classmethod
    def devices(cls) -> Sequence[Any]:
        """The devices that this kind of backend can use here, best first."""
        return ["host"]

    @property
    def device_name(self) -> str:
        return "host"

    @property
    def options(self) -> dict[str, Any]:
        """JSON-like constructor arguments that a saved executable needs again when loaded."""
        return {}

    @property
    def cache_key(self) -> Any:
        """All that decides what its passes do, for the disk cache. None to run them each time."""
        return None

    def declines(self, call: StoredCall) -> str | None:
        """Why this backend cannot run a node; None if it can."""
        return None

    def passes(self) -> Iterable[Pass]:
        """The backend's own passes, which follow the target-independent ones in the trace."""
        return []

    @abstractmethod
    def build(self, trace: Trace) -> Executable:
        """An executable for `trace.graph`, which has been through `passes` already."""

    def compile(self, source: Graph | Trace) -> Executable:
        began = time.perf_counter()
        earlier = source.passes if isinstance(source, Trace) else ()
        own = [
            each.after(earlier) if isinstance(each, FollowUp) else each for each in self.passes()
        ]
        start = with_defaults_assumed(source)
        if self.cache_key is None:
            trace = run_passes(start, own)
        else:
            from workbench.rewrite.caching import run_passes_cached

            follow_ups = [each for each in own if isinstance(each, FollowUp)]
            trace = run_passes_cached(start, own, (self, follow_ups))
        added = (replace(record, backend=self.name) for record in trace.passes[len(earlier) :])
        trace.passes = (*earlier, *added)
        executable = self.build(trace)
        seconds = time.perf_counter() - began
        executable.compile_seconds = seconds + (source.seconds if isinstance(source, Trace) else 0)
        return executable

    def tensor(
        self,
        dtype: Any,
        shape: Iterable[Any] | None = None,
        reserve: Mapping[int, int] | None = None,
    ) -> DeviceTensor:
        """A tensor of zeros on the device. With no shape, or a symbolic one, it is dynamic.

        `reserve={axis: n}` makes that axis dynamic, with room to grow to `n`. A call that gets
        the tensor as an input, and as the output that extends that input, then appends in place.
        """
        declared = TensorType.of(dtype, shape)
        return self._tensor(
            declared, None if reserve in (None, {}) else checked_reserve(declared, reserve)
        )

    def wrap(self, memory: np.ndarray) -> DeviceTensor:
        """A tensor that lives in the caller's own array."""
        if not (
            isinstance(memory, np.ndarray) and memory.flags.c_contiguous and memory.flags.writeable
        ):
            raise InputError("A tensor can only live in a contiguous, writeable NumPy array.")
        return HostTensor(TensorType(DType.of(memory.dtype), memory.shape), memory)

    def _tensor(self, declared: TensorType, reserve: tuple[int, int] | None) -> DeviceTensor:
        return HostTensor(declared, reserve=reserve)

    def __repr__(self) -> str:
        return f"Backend({self.name!r} on {self.device_name})"


def register_backend(backend: type[Backend]) -> type[Backend]:
    """Make a backend available by its name in this process. Works as a class decorator."""
    _registered[backend.name.lower()] = backend
    return backend


def backend_names() -> list[str]:
    return sorted({*_registered, *_entry_points()})


def backend_class(name: str) -> type[Backend]:
    found = _registered.get(name.lower()) or _entry_points().get(name.lower())
    if found is None:
        raise InputError(f"There is no backend {name!r}. {suggest(name.lower(), backend_names())}")
    return pkgutil.resolve_name(found) if isinstance(found, str) else found


@collector_paused(for_imports=True)
def create_backend(spec: str | Backend, **options: Any) -> Backend:
    """A backend from "NAME" or "NAME:config". Options that are None are left out."""
    options = {key: value for key, value in options.items() if value is not None}
    if isinstance(spec, Backend) and not options:
        return spec
    if not isinstance(spec, str):
        raise InputError(f"`backend` is a name, or a Backend with no other options; got {spec!r}.")
    name, _, config = spec.partition(":")
    if head_start := _HEAD_STARTS.get(name.lower()):
        pkgutil.resolve_name(head_start)()
    kind, arguments = backend_class(name), [config] if config else []
    try:
        inspect.signature(kind).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"The backend {spec!r} cannot take these arguments: {error}.") from None
    return kind(*arguments, **options)


def _entry_points() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow to import

    return {point.name.lower(): point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
