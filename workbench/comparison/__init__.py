"""Comparing two models, or two engines, layer by layer."""

from workbench.comparison.comparing import compare
from workbench.comparison.report import Comparison, OutputReport, TensorReport, Unpaired
from workbench.comparison.reproducer import Reproducer

__all__ = ["Comparison", "OutputReport", "Reproducer", "TensorReport", "Unpaired", "compare"]
