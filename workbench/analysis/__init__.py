"""Questions about graphs, traces and executables: is it right, what changed, and why not."""

from workbench.analysis.checking import CheckError, check_trace
from workbench.analysis.differences import Diff, diff
from workbench.analysis.inputs import valid_inputs
from workbench.analysis.reasons import why_not
from workbench.analysis.summaries import node_errors

__all__ = [
    "CheckError",
    "Diff",
    "check_trace",
    "diff",
    "node_errors",
    "valid_inputs",
    "why_not",
]
