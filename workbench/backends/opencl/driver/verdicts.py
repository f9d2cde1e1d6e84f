"""Which devices the kernels have been tested on, and the stored verdicts for all others."""

from __future__ import annotations

import json
import platform
from collections.abc import Mapping

from workbench.backends.opencl.codegen.source import source_hash
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.disk_cache import CacheFile, device_key
from workbench.backends.opencl.plan.vetting import KernelCheck

VERSION = 1

# A platform and the start of its driver's version. The tests run on these, on x86-64 CPUs.
_TRIED = (
    ("Intel(R) OpenCL", "2026."),
    ("Portable Computing Language", "3.1"),
    ("Oclgrind", "Oclgrind 21.10"),
)


def is_tried(device: Device) -> bool:
    """Whether the project's own tests have run its kernels on such a device and driver."""
    real = device.real
    is_simulator = real.platform == "Oclgrind"
    is_x86 = real.kind == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    is_listed = any(real.platform == name and real.driver.startswith(v) for name, v in _TRIED)
    return is_listed and (is_x86 or is_simulator)


class StoredVerdicts:
    """One file for each device and driver. A file that is damaged or stale counts as empty."""

    def __init__(self, device: Device) -> None:
        self.file, self._identity = CacheFile("checks", ".json", device), device_key(device)

    def read(self) -> dict[str, KernelCheck]:
        """By a key that the first-use check makes up."""
        try:
            stored = json.loads(self.file.read())
            if (stored["version"], stored["source"]) != (VERSION, source_hash()):
                return {}
            return {key: KernelCheck(**entry) for key, entry in stored["findings"].items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            return {}

    def forget(self) -> None:
        if self.file.read():
            self.file.write(b"{}")

    def add(self, findings: Mapping[str, KernelCheck]) -> None:
        """Keep what other processes have stored meanwhile."""
        entries = {key: each._asdict() for key, each in {**self.read(), **findings}.items()}
        stored = {"version": VERSION, **self._identity, "source": source_hash()}
        self.file.write(json.dumps(stored | {"findings": entries}, indent=1).encode())
