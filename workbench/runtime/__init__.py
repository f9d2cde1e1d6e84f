"""What backends share: their protocol and registry, tensors, counters, and the interpreter."""

from workbench.runtime.backend import (
    Backend,
    backend_class,
    backend_names,
    create_backend,
    register_backend,
)
from workbench.runtime.executable import Executable, HostNode
from workbench.runtime.inputs import prepare_inputs, random_inputs
from workbench.runtime.interpreter import Interpreter
from workbench.runtime.profile import BufferUse, Counter, Event, Profile, Timing
from workbench.runtime.tensors import DeviceTensor, HostTensor

__all__ = [
    "Backend",
    "BufferUse",
    "Counter",
    "DeviceTensor",
    "Event",
    "Executable",
    "HostNode",
    "HostTensor",
    "Interpreter",
    "Profile",
    "Timing",
    "backend_class",
    "backend_names",
    "create_backend",
    "prepare_inputs",
    "random_inputs",
    "register_backend",
]
