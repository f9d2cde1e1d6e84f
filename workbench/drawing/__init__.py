"""Pictures of graphs and counters, made without a browser."""

from workbench.drawing.export import draw

__all__ = ["draw"]
