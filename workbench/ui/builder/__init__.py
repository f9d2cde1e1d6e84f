"""The graph builder. `draft` holds the graph under edit, and `widget` shows it."""

from workbench.ui.builder.widget import Builder

__all__ = ["Builder"]
