"""The window of a convolution or a pooling, with its dynamic sizes as formulas."""

from __future__ import annotations

from typing import Any

from workbench.backends.opencl.codegen.formulas import formula
from workbench.backends.opencl.codegen.sizes import dynamic, shape_formula, value_of, varies
from workbench.ops.nn.window import WindowAxis


def window_axes(op: Any, data: tuple[int, ...], *filters: tuple[int, ...]) -> list[Any]:
    """As `op.window(data, *filters)`: a `WindowAxis` of integers for each spatial axis."""
    shapes = (data, *filters)
    traced = formula(_window, op, *map(shape_formula, shapes))
    axes = []
    for number, axis in enumerate(op.window(*(tuple(map(value_of, each)) for each in shapes))):
        by_data, by_filters = varies(data[2 + number]), varies(*(x[2 + number] for x in filters))
        # Only automatic padding follows the sizes, and at stride 1 only those of the filters.
        pads_vary = bool(op.auto_pad) and (by_filters or (by_data and axis.stride > 1))
        is_dynamic = {
            "extent": by_data,
            "kernel": by_filters,
            "before": pads_vary,
            "after": pads_vary,
            "positions": by_data or by_filters,
        }
        sizes = {
            n: dynamic(getattr(axis, n), formula(_field, traced, number, n)) for n in is_dynamic
        }
        axes.append(axis._replace(**{n: x if is_dynamic[n] else int(x) for n, x in sizes.items()}))
    return axes


def _window(op: Any, *shapes: tuple[int, ...]) -> Any:
    return op.window(*shapes)


def _field(axes: list[WindowAxis], number: int, name: str) -> Any:
    return getattr(axes[number], name)
