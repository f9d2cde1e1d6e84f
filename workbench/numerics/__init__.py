"""Whether two results agree: the error metric, the tolerances, the verdicts, the f64 reference."""

from workbench.numerics.metric import distance, errors, loss, says_nothing, worst_element
from workbench.numerics.tolerance import (
    ENGINE,
    KERNEL,
    MAX_ERROR,
    ROUNDING,
    Tolerance,
    quantized_types,
    rounding_step,
)
from workbench.numerics.verdict import Agreement, Verdict, Verdicts, agreement

__all__ = [
    "ENGINE",
    "KERNEL",
    "MAX_ERROR",
    "ROUNDING",
    "Agreement",
    "Tolerance",
    "Verdict",
    "Verdicts",
    "agreement",
    "distance",
    "errors",
    "loss",
    "quantized_types",
    "rounding_step",
    "says_nothing",
    "worst_element",
]
