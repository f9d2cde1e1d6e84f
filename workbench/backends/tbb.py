"""One copy of oneTBB for the two libraries that each bring their own.

OpenVINO and Intel's OpenCL runtime both ask for `libtbb.so.12`, and a process keeps the first
copy that is loaded. A newer copy serves a library built for an older one, but not the reverse.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import sys
from importlib import metadata
from pathlib import Path

from workbench.backends.installed import installed_files

_LIBRARY = "libtbb.so.12"


@functools.cache
def load_newest_tbb() -> None:
    """Call this before either library loads. If some copy is loaded already, it does nothing."""
    if sys.platform != "linux" or loaded_tbb():
        return
    copies = dict(filter(None, (_copy_in("tbb"), _copy_in("openvino"))))
    if len(copies) > 1:
        with contextlib.suppress(OSError):  # Whoever needs it will fail too, and say why.
            ctypes.CDLL(str(copies[max(copies)]))


def loaded_tbb() -> Path | None:
    """The copy that this process uses, if it has one and the system tells."""
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return None
    found = re.search(rf"/.*/{re.escape(_LIBRARY)}[.\d]*$", maps, re.MULTILINE)
    return Path(found[0]) if found else None


def _copy_in(package: str) -> tuple[tuple[int, ...], Path] | None:
    """The version and the path of the copy that an installed package has."""
    try:
        distribution = metadata.distribution(package)
        files = installed_files(distribution, (_LIBRARY, "tbb.pc"))
        if package == "tbb":
            version = distribution.version
        else:
            version = re.findall(r"Version:(.*)", files["tbb.pc"].read_text())[0]
        return tuple(map(int, re.findall(r"\d+", version))), files[_LIBRARY]
    except (metadata.PackageNotFoundError, LookupError, OSError):
        return None
