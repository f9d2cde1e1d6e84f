"""The OpenCL backend. docs/devices.md and docs/kernels.md describe it."""

from workbench.backends.opencl.backend import OpenCLBackend
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.kernels.portable.elementwise import add_expression
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel

__all__ = ["Declined", "Launch", "OpenCLBackend", "Priority", "Site", "add_expression", "kernel"]
