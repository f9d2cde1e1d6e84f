"""Building kernels, many to a program, and keeping the built programs in memory and on disk."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs
import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from workbench.backends.opencl.codegen.source import Source
from workbench.ir import DeviceError

_FILE_HEADER = b"graph-workbench program 1\n"
_MOST_KERNELS_IN_MEMORY = 1024
_MOST_BYTES_ON_DISK = 512 << 20

_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
_FILE_SCOPE_NAME = re.compile(
    r"^(?:static|inline|INLINE)\b(?:__attribute__\(\(.*?\)\)|[^(=;])*?(\w+)\((?!\()"
    r"|^(?:typedef\b[^;{]*?|\} *)(\w+);"
    r"|^(?:__)?constant\b[^=\[]*?(\w+) *[=\[]",
    re.MULTILINE,
)


class BuildError(DeviceError):
    """A kernel did not build. The line numbers in `log` are those of `source.text`."""

    def __init__(self, source: Source, log: str) -> None:
        super().__init__(f"The kernel {source.entry} did not build:\n{log.strip()}")
        self.source, self.log = source, log


def cache_folder() -> Path:
    """Where built programs are kept between processes."""
    return platformdirs.user_cache_path("graph-workbench") / "programs"


def build_options(device: cl.Device) -> bytes:
    """Without `CORRECTLY_ROUNDED`, kernels_cl/common/division.cl corrects what the device gives."""
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        return b"-w -cl-fp32-correctly-rounded-divide-sqrt -DCORRECTLY_ROUNDED"
    if device.type & cl.device_type.CPU:  # It divides as IEEE 754 says, even if it does not say so.
        return b"-w -DCORRECTLY_ROUNDED"
    return b"-w"


class ProgramCache:
    """The built programs of one device."""

    def __init__(self, context: cl.Context) -> None:
        self.built_count = 0
        """How many kernels this process has compiled or loaded from disk."""
        self._context = context
        self._device = context.devices[0]
        self._options = build_options(self._device)
        self._built: OrderedDict[Source, tuple[Any, str]] = OrderedDict()
        self._lock = threading.Lock()
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
        except OSError:  # pyopencl's database lies beside it, and would print a traceback
            cl._PYOPENCL_NO_CACHE = True

    def kernels(self, sources: Sequence[Source]) -> list[cl.Kernel]:
        """A new kernel object for each source. Those not yet built share one program."""
        with self._lock:
            missing = [source for source in dict.fromkeys(sources) if source not in self._built]
            if missing:
                self._build(missing)
                self.built_count += len(missing)
            kernels = []
            for source in sources:
                self._built.move_to_end(source)
                kernels.append(_new_kernel(*self._built[source]))
            while len(self._built) > _MOST_KERNELS_IN_MEMORY:
                self._built.popitem(last=False)
            return kernels

    def _build(self, sources: list[Source]) -> None:
        # Starting the compiler costs several times as much as compiling one small kernel.
        if len(sources) > 1:
            renamed = [_renamed(source, f"_{index}") for index, source in enumerate(sources)]
            joined = Source("".join(source.text for source in renamed), "")
            with contextlib.suppress(BuildError):  # Building one by one finds the culprit.
                program = self._program(joined)
                for source, part in zip(sources, renamed, strict=True):
                    self._built[source] = program, part.entry
                return
        for source in sources:
            program = self._program(source)
            if source.entry not in program.get_info(cl.program_info.KERNEL_NAMES).split(";"):
                raise BuildError(source, f"the source has no kernel named {source.entry}")
            self._built[source] = program, source.entry

    def _program(self, source: Source) -> Any:
        # pyopencl's public Program would add a second cache and turn build logs into warnings.
        path = None if has_src_build_cache(self._device) else self._path_of(source)
        binary = _read_binary(path) if path else None
        if binary:
            with contextlib.suppress(cl.Error):
                program = cl._cl._Program(self._context, [self._device], [binary])
                program._build(self._options, [self._device])
                return program
        program = cl._cl._Program(self._context, source.text)
        try:
            program._build(self._options, [self._device])
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            raise BuildError(source, str(log or error)) from None
        if path:
            binaries: Any = program.get_info(cl.program_info.BINARIES)
            _write_binary(path, binaries[0])
        return program

    def _path_of(self, source: Source) -> Path:
        device = self._device
        # A CPU runtime's device name may be the same for two instruction sets; the width is not.
        identity = (device.platform.version, device.name, device.driver_version, self._options)
        key = repr((*identity, device.native_vector_width_float, source.text))
        return cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.bin"


def _renamed(source: Source, suffix: str) -> Source:
    """`source` with its file-scope names made unique and its macros undone at the end."""
    macros = dict.fromkeys(_MACRO.findall(source.text))
    found = ("".join(groups) for groups in _FILE_SCOPE_NAME.findall(source.text))
    names = [name for name in dict.fromkeys([source.entry, *found]) if name not in macros]
    before = "".join(f"#define {name} {name}{suffix}\n" for name in names)
    after = "".join(f"#undef {name}\n" for name in [*names, *macros])
    return Source(f"{before}{source.text}\n{after}", source.entry + suffix)


def _new_kernel(program: Any, entry: str) -> cl.Kernel:
    try:
        return cl.Kernel(program, entry)
    except cl.Error:
        raise
    except Exception:
        # pyopencl keeps a database of call wrappers that we never use; it may be unwritable.
        cl._PYOPENCL_NO_CACHE = True
        return cl.Kernel(program, entry)


def _read_binary(path: Path) -> bytes | None:
    """The stored program, unless it is missing or damaged: a driver may crash on a damaged one."""
    try:
        stored = path.read_bytes().removeprefix(_FILE_HEADER)
    except OSError:
        return None
    digest, binary = stored[:32], stored[32:]
    if hashlib.sha256(binary).digest() != digest:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return binary


def _write_binary(path: Path, binary: bytes) -> None:
    """Store a program whole or not at all. A cache that cannot be written is only slower."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_FILE_HEADER + hashlib.sha256(binary).digest() + binary)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _drop_least_used(path.parent)


def _drop_least_used(folder: Path) -> None:
    entries = sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime, reverse=True)
    total = 0
    for entry in entries:
        total += entry.stat().st_size
        if total > _MOST_BYTES_ON_DISK:
            os.unlink(entry.path)
