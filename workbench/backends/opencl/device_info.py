"""The description of a device, which is all that passes, kernels and plans know of it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceInfo:
    """Plain data: write one by hand to plan for hardware that is not there."""

    name: str
    platform: str
    driver: str
    kind: str
    """Either "gpu", "cpu" or "accelerator"."""
    is_intel: bool
    extensions: frozenset[str]
    compute_units: int
    vector_width: int
    """The number of floats in a native vector."""
    max_group_size: int
    sub_group_sizes: tuple[int, ...]
    """Those that a kernel may require. pyopencl cannot ask, but all of Intel's devices have 16."""
    local_memory_bytes: int
    cache_bytes: int
    memory_bytes: int
    max_buffer_bytes: int
    shares_host_memory: bool

    @property
    def has_doubles(self) -> bool:
        """Whether kernels may use `double`."""
        return "cl_khr_fp64" in self.extensions

    @property
    def default_target(self) -> str:
        """The kernel family written for this kind of device."""
        if self.kind != "gpu":
            return "cpu"
        return "intel-gpu" if self.is_intel and "cl_intel_subgroups" in self.extensions else "gpu"

    def why_no_vnni(self, width: int) -> str | None:
        """Why kernels cannot use the CPU's 8-bit dot product on `width` lanes; None if they can."""
        return "only a real device can be tested for 8-bit dot products"

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"
