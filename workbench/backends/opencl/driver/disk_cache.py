"""What is kept on disk between processes: programs, tuning choices, peaks and probes."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.common.files import atomic_write
from workbench.ir import FormatError


def cache_folder() -> Path:
    return platformdirs.user_cache_path("graph-workbench")


def device_key(device: DeviceInfo) -> dict[str, object]:
    """A CPU runtime may give two instruction sets one name, so the vector width counts too."""
    return {
        "device": str(device),
        "driver": device.driver,
        "compute_units": device.compute_units,
        "vector_width": device.vector_width,
    }


class CacheFile:
    """The entry in the folder `kind` for one device and one `key`.

    No method raises: a cache that cannot be read or written only makes the workbench slower.
    """

    def __init__(self, kind: str, suffix: str, device: DeviceInfo, **key: object) -> None:
        digest = hashlib.sha256(repr(device_key(device) | key).encode()).hexdigest()
        self.path = cache_folder() / kind / f"{digest[:20]}{suffix}"

    def read(self) -> bytes:
        """The content, which is empty if there is no such entry."""
        try:
            content = self.path.read_bytes()
        except OSError:
            return b""
        with contextlib.suppress(OSError):
            os.utime(self.path)  # `write` drops the entries with the oldest times
        return content

    def write(self, content: bytes, most_folder_bytes: int | None = None) -> None:
        """Store `content` whole or not at all, and keep the folder within its bound."""
        with contextlib.suppress(OSError, FormatError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(self.path) as file:
                file.write(content)
            if most_folder_bytes is not None:
                _drop_least_used(self.path.parent, most_folder_bytes)


def _drop_least_used(folder: Path, most_bytes: int) -> None:
    entries = sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime, reverse=True)
    total = 0
    for entry in entries:
        total += entry.stat().st_size
        if total > most_bytes:
            os.unlink(entry.path)
