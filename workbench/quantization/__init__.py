"""Quantizing a model to an error budget. `workbench.quantize` is the way in."""

from workbench.quantization.result import BudgetError, LayerReport, Quantization

__all__ = ["BudgetError", "LayerReport", "Quantization"]
