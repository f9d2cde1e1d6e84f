"""What Intel's GPU compiler makes of a kernel. Its `ocloc` command needs no GPU."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.intel_gpus import GPUS
from workbench.ir import DeviceError, InputError

_DIVIDE_AS_XE_LP = ("rkl", "adl-s", "adl-p", "adl-n", "dg1", "icllp", "lkf", "ehl", "jsl")
_TIME_LIMIT = 120  # seconds
_DUMP_ASSEMBLY = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCurrentDir": "1"}


class IntelBuild(NamedTuple):
    """One kernel, compiled for one generation of GPU."""

    gpu: str
    lanes: int
    """How many work-items a hardware thread runs."""
    live_registers: int | None
    """The compiler's estimate of the most that hold a value at one time, if it gave one."""
    registers: int
    """How many a thread has."""
    spilled_bytes: int
    assembly: str

    @property
    def listing(self) -> str:
        """The labels and instructions of `assembly`, without its declarations and comments."""
        lines = (re.sub(r"\s*//.*", "", line) for line in self.assembly.splitlines())
        return "\n".join(line[:8] + re.sub(" +", " ", line[8:]) for line in lines if line.strip())

    def instruction_count(self, instruction: str = r"[a-z]\w*") -> int:
        """How many instructions there are, or how many of one kind, such as "dpas"."""
        return len(re.findall(rf"^(?:\([^)]*\))?\s+{instruction}\b", self.assembly, re.MULTILINE))

    def __repr__(self) -> str:
        used = "" if self.live_registers is None else f"{self.live_registers} of "
        spills = f"{self.spilled_bytes} bytes spilled" if self.spilled_bytes else "no spills"
        return f"{self.gpu}: SIMD{self.lanes}, {used}{self.registers} registers, {spills}"


def gpus_like(device: DeviceInfo) -> list[str]:
    """Those of `GPUS` that the kernels of `device` are for. Each matrix unit has its own shapes."""
    if device.emulates:
        return [device.emulates]
    return [name for name, gpu in GPUS.items() if device.matrix_lanes in (None, gpu.matrix_lanes)]


def find_ocloc() -> str | None:
    return shutil.which("ocloc")


def build_for(gpu: str, kernel: KernelSource, count_registers: bool = True) -> IntelBuild:
    """Compile a source that holds one kernel. `gpu` is a name that `ocloc -device` takes."""
    if not re.fullmatch(r"\w[\w.-]*", gpu):
        raise InputError(f"{gpu!r} is not the name of a GPU, such as {', '.join(GPUS)}.")
    build = _compile(gpu, kernel, "-dumpRPE")
    if not build.spilled_bytes and (build.live_registers or 0) > build.registers:
        build = build._replace(live_registers=None)  # It was of a wider attempt, since given up.
    if build.live_registers is not None or not count_registers:
        return build
    # An easy kernel goes to a quick register allocator, which does not count.
    counted = _compile(gpu, kernel, "-dumpRPE -nolocalra")
    return build._replace(live_registers=counted.live_registers)


def _compile(gpu: str, kernel: KernelSource, options: str) -> IntelBuild:
    command = find_ocloc()
    if command is None:
        raise DeviceError(
            "Intel's GPU compiler, ocloc, is not installed (Debian: intel-opencl-icd)."
        )
    with tempfile.TemporaryDirectory(prefix="workbench-ocloc-") as name:
        folder = Path(name)
        (folder / "kernel.cl").write_text(kernel.source, encoding="utf-8")
        try:
            done = subprocess.run(
                [
                    command,
                    "compile",
                    "-file",
                    "kernel.cl",
                    "-device",
                    gpu,
                    "-options",
                    _options(gpu),
                ],
                cwd=folder,
                env=os.environ | _DUMP_ASSEMBLY | {"IGC_VISAOptions": options},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise BuildError(kernel, f"ocloc took more than {_TIME_LIMIT} s") from None
        if done.returncode:
            raise BuildError(kernel, done.stdout or done.stderr)
        return _read_dumps(gpu, folder, done.stderr)


def _options(gpu: str) -> str:
    """Those that the GPU would get. They differ only in how it divides."""
    return GPUS.get(gpu, GPUS["tgllp" if gpu in _DIVIDE_AS_XE_LP else "dg2"]).build_options


def _read_dumps(gpu: str, folder: Path, printed: str) -> IntelBuild:
    # The compiler may try several widths, and try again after a spill. It keeps its last attempt.
    attempts = sorted(folder.glob("*_simd*.asm"), key=lambda path: path.stat().st_mtime_ns)
    if not attempts:
        raise DeviceError("This ocloc built the kernel, but wrote no assembly to read.")
    assembly = attempts[-1].read_text(errors="replace")
    return IntelBuild(
        gpu,
        lanes=_last_number(r"_simd(\d+)", attempts[-1].name) or 0,
        live_registers=_last_number(r"max pressure: (\d+)", printed),
        registers=_last_number(r"numGRF=(\d+)", assembly) or 128,
        spilled_bytes=_last_number(r"//\.spill size (\d+)", assembly) or 0,
        assembly=assembly,
    )


def _last_number(pattern: str, text: str) -> int | None:
    found = re.findall(pattern, text)
    return int(found[-1]) if found else None
