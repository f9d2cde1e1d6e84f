"""The target-independent passes."""

from workbench.passes.half import ConvertToF16
from workbench.passes.int8 import QuantizeInt8
from workbench.passes.library import DEFAULT_PIPELINE, LIBRARY
from workbench.passes.optimizer import optimize

__all__ = ["DEFAULT_PIPELINE", "LIBRARY", "ConvertToF16", "QuantizeInt8", "optimize"]
