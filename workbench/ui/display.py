"""What an object shows when it ends a cell."""

from __future__ import annotations

from typing import Any

from IPython import get_ipython
from IPython.display import display

from workbench import analysis
from workbench.comparison import Comparison
from workbench.decoding import DecoderProfile
from workbench.quantization import Quantization
from workbench.rewrite import Trace
from workbench.runtime import Profile
from workbench.ui.comparison_view import ComparisonView
from workbench.ui.diff_view import DiffView
from workbench.ui.explorer import Explorer
from workbench.ui.view import View


def explore(item: Any, inputs: Any = None, **options: Any) -> Explorer | View:
    """The explorer, on the tab that suits `item`; a diff and the like have their own views."""
    if isinstance(item, analysis.Diff):
        return DiffView(item, **options)
    if isinstance(item, DecoderProfile):
        from workbench.ui.decoder_counters import DecoderCounters

        return DecoderCounters(item, **options)
    if isinstance(item, Comparison) and options.get("tab") == "source":
        return Explorer(item.graph, inputs, comparison=item, **options)
    if isinstance(item, Comparison):
        return ComparisonView(item, **options)
    if (recorded := options.pop("profile", None)) is not None:
        from workbench.backends.peers.recorded import load_profile

        item = load_profile(recorded, item)
    if isinstance(item, Trace) and item.steps:
        options.setdefault("tab", "passes")
    return Explorer(item, inputs, **options)


def show(item: Any) -> None:
    if getattr(get_ipython(), "kernel", None) is None:  # a terminal has no widgets
        display({"text/plain": repr(item)}, raw=True)
        return
    widget: View | Explorer
    if isinstance(item, Profile):
        from workbench.ui.counters import Counters

        widget = Counters(item)
    elif isinstance(item, Quantization):
        from workbench.ui.quantization_view import QuantizationView

        widget = QuantizationView(item)
    else:
        widget = explore(item)
    display(widget)
