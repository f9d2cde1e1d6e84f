"""Reverse-mode automatic differentiation. Each op's own rule is its `gradient` method."""

from workbench.autodiff.graphs import SplitGraphs, grad, split_gradient

__all__ = ["SplitGraphs", "grad", "split_gradient"]
