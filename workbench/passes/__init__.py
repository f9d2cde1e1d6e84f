"""The target-independent passes."""

from workbench.passes.library import DEFAULT_PIPELINE, LIBRARY
from workbench.passes.optimizer import optimize

__all__ = ["DEFAULT_PIPELINE", "LIBRARY", "optimize"]
