"""What came of trying an edited kernel."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.common.wording import duration

Verdict = Literal[
    "right",
    "wrong",
    "not checked",
    "not built",
    "not launched",
    "out of bounds",
    "crashed",
    "timed out",
]

# Clang writes "file:line:column: error: text", and PoCL "error: file:line:column: text".
_CLANG_ERROR = re.compile(r"^.*?:(\d+):(\d+): (?:fatal )?error: (.*)", re.MULTILINE)
_POCL_ERROR = re.compile(r"^error: .*?:(\d+):(\d+)(?: <Spelling=.*?>)?: (.*)", re.MULTILINE)


class Diagnostic(NamedTuple):
    """A build error. Lines and columns count from 1, in the text that was tried."""

    line: int
    column: int
    message: str


def diagnostics_in(log: str) -> tuple[Diagnostic, ...]:
    """The errors of a compiler's log that name a place."""
    found = _CLANG_ERROR.findall(log) or _POCL_ERROR.findall(log)
    errors = (Diagnostic(int(line), int(column), text.strip()) for line, column, text in found)
    return tuple(dict.fromkeys(errors))


@dataclass(frozen=True, repr=False)
class Attempt:
    """The errors and the times are there only if the edit ran to its end, inside its buffers."""

    version: KernelSource
    verdict: Verdict
    detail: str = ""
    diagnostics: tuple[Diagnostic, ...] = ()
    log: str = ""
    """The compiler's log if the build failed, and otherwise what the kernel printed."""
    reference: str = "the interpreter"
    error: float | None = None
    """The largest difference from `reference`, over the element's size plus the typical one."""
    original_error: float | None = None
    device: str = ""
    """Where the times were taken."""
    seconds: float | None = None
    original_seconds: float | None = None

    @property
    def is_right(self) -> bool:
        return self.verdict == "right"

    @property
    def measurements(self) -> list[str]:
        """The error and the time, each beside the original's."""
        lines = []
        if self.error is not None:
            beside = f"the original's is {self.original_error:.2g}"
            lines.append(f"Error against {self.reference}: {self.error:.2g} ({beside}).")
        if self.seconds is not None and self.original_seconds:
            ratio = self.seconds / self.original_seconds
            beside = f"{ratio:.2f} times the original's {duration(self.original_seconds)}"
            lines.append(f"Time on {self.device}: {duration(self.seconds)}, {beside}.")
        return lines

    def __repr__(self) -> str:
        places = [f"line {each.line}: {each.message}" for each in self.diagnostics]
        heading = f"{self.verdict.capitalize()}. {self.detail}".strip()
        return "\n".join([heading, *places, *self.measurements])
