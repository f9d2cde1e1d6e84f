"""The OpenCL backend, and the names that a user's own kernel needs (docs/kernels.md)."""

from workbench.backends.opencl.backend import OpenCLBackend
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_divides, always_equal, computed, varies
from workbench.backends.opencl.kernels.portable.elementwise import add_expression
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel

__all__ = [
    "Declined",
    "Launch",
    "OpenCLBackend",
    "Priority",
    "Site",
    "add_expression",
    "always_divides",
    "always_equal",
    "computed",
    "kernel",
    "offset_macro",
    "varies",
]
