"""The description of a device, which is all that passes, kernels and plans know of it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

MATRIX_EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"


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
    """Those that a kernel may require."""
    local_memory_bytes: int
    cache_bytes: int
    memory_bytes: int
    max_buffer_bytes: int
    shares_host_memory: bool
    _: KW_ONLY
    has_dp4a: bool = False
    """Whether Intel's compiler makes one instruction of four byte products added to an int."""
    rounds_division: bool = False
    """Whether it offers correctly rounded division and square roots."""
    emulates: str | None = None
    """The GPU that this describes, if another device runs its kernels. No kernel depends on it."""

    @property
    def has_doubles(self) -> bool:
        """Whether kernels may use `double`."""
        return "cl_khr_fp64" in self.extensions

    @property
    def has_integer_dot_product(self) -> bool:
        """Whether kernels may use the byte dot products of `cl_khr_integer_dot_product`."""
        return "cl_khr_integer_dot_product" in self.extensions

    @property
    def matrix_lanes(self) -> int | None:
        """The sub-group size of Intel's matrix functions (`dpas`); None if it has none.

        The extension defines them for the device's smallest sub-groups only.
        """
        has_them = MATRIX_EXTENSION in self.extensions and self.sub_group_sizes
        return min(self.sub_group_sizes) if has_them else None

    @property
    def build_options(self) -> str:
        """Without `CORRECTLY_ROUNDED`, kernels_cl/common/division.cl corrects what it gives."""
        if self.rounds_division:
            return "-w -cl-fp32-correctly-rounded-divide-sqrt -DCORRECTLY_ROUNDED"
        # A CPU divides as IEEE 754 says, even if it does not say so.
        return "-w -DCORRECTLY_ROUNDED" if self.kind == "cpu" else "-w"

    @property
    def default_target(self) -> str:
        """The kernel family written for this kind of device."""
        if self.kind != "gpu":
            return "cpu"
        return "intel-gpu" if self.is_intel and "cl_intel_subgroups" in self.extensions else "gpu"

    def why_no_instruction(self, name: str, width: int) -> str | None:
        """Why kernels cannot use a CPU's instruction, such as "vnni", on `width` lanes."""
        return "only a real device can be tested for its instructions"

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"
