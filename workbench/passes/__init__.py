"""The target-independent passes."""

from workbench.passes.library import DEFAULT_PIPELINE, LIBRARY
from workbench.passes.optimizer import optimize
from workbench.passes.precision.half import ConvertToF16
from workbench.passes.precision.int8 import QuantizeInt8

__all__ = ["DEFAULT_PIPELINE", "LIBRARY", "ConvertToF16", "QuantizeInt8", "optimize"]
