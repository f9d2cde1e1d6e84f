"""Displays a widget together with a picture that a saved notebook keeps."""

from __future__ import annotations

import ipywidgets
from IPython.display import Image, display


def display_with_still(widget: ipywidgets.DOMWidget, picture: bytes | None) -> None:
    """The picture is an output of its own, since JupyterLab shows nothing of a dead widget.

    While the widget lives, its style sheet hides the output that follows it.
    """
    if picture:
        widget.add_class("wb-has-still")  # anywidget ignores classes that come after its view
    reference = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    bundle = {"text/plain": repr(widget), "application/vnd.jupyter.widget-view+json": reference}
    display(bundle, raw=True)
    if picture:
        display(Image(picture, format="png"))
