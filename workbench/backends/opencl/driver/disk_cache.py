"""The entries of the disk cache that belong to one device, such as its tuning choices and peaks."""

from __future__ import annotations

import contextlib
import functools
import hashlib

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.cache import store


def device_key(device: DeviceInfo) -> dict[str, object]:
    """A CPU runtime may give two instruction sets one name, so the vector width counts too."""
    return {
        "device": str(device),
        "driver": device.driver,
        "compute_units": device.compute_units,
        "vector_width": device.vector_width,
    }


@functools.cache
def processor_flags() -> list[str]:
    """The features of this machine's processor, sorted. Only Linux tells."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return sorted(line.partition(":")[2].split())
    return []


class CacheFile(store.CacheFile):
    """The entry in the folder `kind`, one of `store.KINDS`, for one device and one `key`."""

    def __init__(self, kind: str, suffix: str, device: DeviceInfo, **key: object) -> None:
        digest = hashlib.sha256(repr(device_key(device) | key).encode()).hexdigest()
        super().__init__(kind, f"{digest[:20]}{suffix}")
