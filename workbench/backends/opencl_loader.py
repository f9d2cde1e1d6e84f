"""Loading the OpenCL drivers. It is outside the backend, so that it can run beside its imports."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from importlib import metadata

from workbench.backends.installed import installed_files
from workbench.backends.tbb import load_newest_tbb
from workbench.ir import DeviceError

_INTEL_RUNTIME_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
_lock = threading.Lock()
_loading: threading.Thread | None = None
_process_with_drivers: int | None = None


def start_loading_drivers() -> threading.Thread:
    """The thread that has the loader open each driver, which takes as long as all our imports."""
    global _loading
    check_not_forked()
    with _lock:
        if _loading is None:
            _prepare_drivers()
            import pyopencl  # noqa: F401 (on this thread, which would only wait for it)

            thread = threading.Thread(target=_list_platforms)
            thread.start()
            _loading = thread
        return _loading


def _list_platforms() -> None:
    """pyopencl would hold Python's lock meanwhile. It asks again, and reports any failure."""
    with contextlib.suppress(OSError, AttributeError):
        loader().clGetPlatformIDs(0, None, ctypes.pointer(ctypes.c_uint()))


def loader() -> ctypes.CDLL:
    """The OpenCL library that pyopencl calls."""
    import pyopencl

    # Elsewhere than on Windows, a library also gives the functions of those that it links to.
    return ctypes.CDLL("OpenCL" if sys.platform == "win32" else pyopencl._cl.__file__)


def check_not_forked() -> None:
    """Raise in a child forked after the drivers were loaded, where any launch would hang."""
    global _process_with_drivers
    if _process_with_drivers is None:
        _process_with_drivers = os.getpid()
    elif _process_with_drivers != os.getpid():
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after its parent began to use it. "
            'Start workers with multiprocessing.get_context("spawn").'
        )


@functools.cache
def intel_runtime_library() -> str | None:
    """The path of the CPU runtime that pip installed, whose own `.icd` file names a wrong one."""
    try:
        files = installed_files(metadata.distribution("intel-opencl-rt"), _INTEL_RUNTIME_LIBRARIES)
    except metadata.PackageNotFoundError:
        return None
    return next(map(os.path.realpath, files.values()), None)


def _prepare_drivers() -> None:
    """Set what the loader and the drivers read once, when platforms are first listed."""
    load_newest_tbb()
    library = intel_runtime_library()
    known = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if path]
    if library and library not in known:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*known, library])
    # Unpinned, PoCL's threads often share a core. It pins to the first cores, so all must be ours.
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")
