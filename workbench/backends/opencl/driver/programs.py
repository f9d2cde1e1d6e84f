"""Building kernels, many to a program, and keeping the built programs in memory and on disk."""

from __future__ import annotations

import contextlib
import re
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.driver.disk_cache import device_key, processor_flags
from workbench.backends.opencl.driver.pyopencl_private import (
    build_program,
    disable_wrapper_cache,
    new_kernel,
    new_program,
)
from workbench.cache import store
from workbench.cache.keys import key_of
from workbench.common.lru import LruCache
from workbench.ir import DeviceError

_MOST_KERNELS_IN_MEMORY = 1024
_MOST_LOG_CHARACTERS = 1000

_Built = tuple[Any, str]  # a program, and the kernel's name in it

# These start with a line break, which `re` finds far faster than it tries "^" at each character.
_MACRO = re.compile(r"\n[ \t]*#[ \t]*define[ \t]+(\w+)")
_FILE_SCOPE_NAME = re.compile(
    r"\n(?:(?:static|inline|INLINE)\b(?:__attribute__\(\(.*?\)\)|[^(=;])*?(\w+)\((?!\()"
    r"|(?:typedef\b[^;{]*?|\} *)(\w+);"
    r"|(?:__)?constant\b[^=\[]*?(\w+) *[=\[])"
)


class BuildError(DeviceError):
    """A kernel did not build. The line numbers in `log` are those of `kernel.source`."""

    def __init__(self, kernel: KernelSource, log: str) -> None:
        super().__init__(f"The kernel {kernel.entry} did not build:\n{log.strip()}")
        self.kernel, self.log = kernel, log


class ProgramCache:
    """The built programs of one device."""

    def __init__(self, context: cl.Context, device: DeviceInfo) -> None:
        self.built_count = 0
        """How many kernels this process has compiled or loaded from disk."""
        self._context, self._device, self._handle = context, device, context.devices[0]
        self._options = device.build_options.encode()
        self._built: LruCache[KernelSource, _Built] = LruCache(_MOST_KERNELS_IN_MEMORY)
        self._lock = threading.Lock()
        if store.why_unusable():  # pyopencl's own cache lies beside ours, and would print errors
            disable_wrapper_cache()

    def kernels(self, wanted: Sequence[KernelSource]) -> list[cl.Kernel]:
        """A new kernel object for each. Those that are not built yet share one program."""
        keys = [kernel.without_sizes() for kernel in wanted]
        with self._lock:
            found = {key: built for key in keys if (built := self._built.get(key))}
            missing = [key for key in dict.fromkeys(keys) if key not in found]
            for key, built in zip(missing, self._build(missing), strict=True):
                found[key] = self._built.put(key, built)
            self.built_count += len(missing)
            return [new_kernel(*found[key]) for key in keys]

    def _build(self, kernels: Sequence[KernelSource]) -> list[_Built]:
        """A `BuildError` names the first kernel that does not build, and has its own log."""
        if len(kernels) < 2:
            return [self._build_alone(kernel) for kernel in kernels]
        # Starting the compiler costs several times as much as compiling one small kernel.
        parts = [renamed(kernel, f"_{index}") for index, kernel in enumerate(kernels)]
        try:
            program = self._program(KernelSource("".join(x.source for x in parts), ""))
        except BuildError as error:
            log = error.log
        else:
            return [(program, kernel.entry) for kernel in parts]
        built = [self._build_alone(kernel) for kernel in kernels]
        warnings.warn(
            f"{len(kernels)} kernels build one by one, which is slow, but not as one program. Two "
            "may have a helper of one name whose line does not start with INLINE or static. "
            f"The compiler said:\n{log.strip()[:_MOST_LOG_CHARACTERS]}",
            stacklevel=2,
        )
        return built

    def _build_alone(self, kernel: KernelSource) -> _Built:
        program = self._program(kernel)
        if kernel.entry not in program.get_info(cl.program_info.KERNEL_NAMES).split(";"):
            raise BuildError(kernel, f"the source has no kernel named {kernel.entry}")
        return program, kernel.entry

    def _program(self, kernel: KernelSource) -> Any:
        file = self._file_for(kernel.source)
        if file and (binary := file.read()):
            with contextlib.suppress(cl.Error):
                program = new_program(self._context, binary)
                build_program(program, self._options, self._handle)
                return program
        program = new_program(self._context, kernel.source)
        try:
            build_program(program, self._options, self._handle)
        except cl.Error as error:
            log = program.get_build_info(self._handle, cl.program_build_info.LOG)
            raise BuildError(kernel, str(log or error)) from None
        if file:
            [binary] = program.get_info(cl.program_info.BINARIES)
            file.write(binary)
        return program

    def _file_for(self, source: str) -> store.SealedFile | None:
        """None if the driver keeps a cache of its own. It may crash on a damaged binary."""
        if has_src_build_cache(self._handle):
            return None
        device = device_key(self._device), self._handle.platform.version, processor_flags()
        return store.SealedFile("programs", key_of(device, self._options, source))


def renamed(kernel: KernelSource, suffix: str) -> KernelSource:
    """`kernel` with its file-scope names made unique and its macros undone at the end."""
    text = f"\n{kernel.source}"
    macros = dict.fromkeys(_MACRO.findall(text))
    found = ("".join(groups) for groups in _FILE_SCOPE_NAME.findall(text))
    names = [name for name in dict.fromkeys([kernel.entry, *found]) if name not in macros]
    before = "".join(f"#define {name} {name}{suffix}\n" for name in names)
    after = "".join(f"#undef {name}\n" for name in [*names, *macros])
    return KernelSource(f"{before}{kernel.source}\n{after}", kernel.entry + suffix)
