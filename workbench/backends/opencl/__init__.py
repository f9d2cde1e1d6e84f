"""The OpenCL backend. docs/devices.md and docs/kernels.md describe it."""

from workbench.backends.opencl.backend import OpenCLBackend

__all__ = ["OpenCLBackend"]
