"""The OpenCL backend. docs/devices.md and docs/kernels.md describe it."""

from workbench.backends.opencl import layouts  # noqa: F401 (saved executables hold its op)
from workbench.backends.opencl.backend import OpenCLBackend
from workbench.backends.opencl.candidates import Declined, Priority, Site, kernel
from workbench.backends.opencl.kernels.portable.elementwise import add_expression
from workbench.backends.opencl.launch import Launch

__all__ = ["Declined", "Launch", "OpenCLBackend", "Priority", "Site", "add_expression", "kernel"]
