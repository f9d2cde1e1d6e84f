"""The errors that a user's file, argument or device can cause."""

import difflib
from collections.abc import Iterable


class WorkbenchError(Exception):
    """The base of every error that a user's file, argument or device causes."""


class GraphError(WorkbenchError):
    """A graph is malformed, or an op was given operands that it cannot take."""


class UnknownRank(GraphError):
    """The shape of a tensor was needed, but not even its rank is known."""


class FormatError(WorkbenchError):
    """A file cannot be read or written."""


class UnsupportedError(WorkbenchError):
    """The request is valid, but the workbench or the chosen target cannot carry it out."""


class InputError(WorkbenchError):
    """An argument, or an input array, is not what the callee takes."""


class RunError(WorkbenchError):
    """The data made an op fail: an index out of range, or an integer division by zero."""


class DeviceError(WorkbenchError):
    """A device is missing, out of memory or failed to build a kernel."""


class RewriteError(WorkbenchError):
    """A rule or pass raised, looped or broke the graph."""


def require(condition: object, complaint: str) -> None:
    """Reject an op's operands or attributes. The caller adds the op and its input types."""
    if not condition:
        raise GraphError(complaint)


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows a complaint about an unknown name."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    shown = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    return f"Known names: {shown}." if names else "There are none."
