"""A convolution or a pooling as both GPU families see it: a window over z, y and x."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workbench import ops
from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Code
from workbench.backends.opencl.codegen.sizes import always_equal
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.kernels.windows import window_axes
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import Op, Types, dims

Sliding = ops.Convolution | ops.MaxPool | ops.AvgPool

# With fewer features in a group, tiles of a matrix product would be mostly padding.
LEAST_FEATURES_FOR_A_PRODUCT = 8
VARIABLE_FILTERS = Declined("the filters are not constant, so they cannot be reordered beforehand")


class Axis(NamedTuple):
    """One spatial axis. `spans` lists the axes of the tensors that it stands for."""

    spans: tuple[int, ...] = ()
    inputs: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def reach(self, outputs: int) -> int:
        """How many inputs lie under this many neighbouring outputs."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True)
class Window3D:
    """Pooling counts as a depthwise convolution without filters."""

    op: Sliding
    site: Site
    z: Axis
    y: Axis
    x: Axis

    @staticmethod
    def of(op: Sliding, site: Site) -> Window3D:
        data, *others = site.inputs
        placed: Sequence[Any] = window_axes(op, data.shape, *(each.shape for each in others[:1]))
        axes = [Axis()] * 3
        for number, axis in enumerate(placed, 2):
            inputs, outputs = data.shape[number], site.output.shape[number]
            steps = int(axis.kernel), axis.stride, axis.dilation
            axes.append(Axis((number,), inputs, outputs, *steps, axis.before, axis.after))
        return Window3D(op, site, *axes[-3:])

    @property
    def data(self) -> TensorView:
        return self.site.inputs[0]

    @property
    def filters(self) -> TensorView | None:
        return self.site.inputs[1] if isinstance(self.op, ops.Convolution) else None

    @property
    def axes(self) -> dict[str, Axis]:
        return {"z": self.z, "y": self.y, "x": self.x}

    @property
    def sizes(self) -> dict[str, int]:
        images, features = self.site.output.shape[:2]
        groups = self.op.groups if isinstance(self.op, ops.Convolution) else features
        sizes = {
            "IMAGES": images,
            "FEATURES": features,
            "GROUPS": groups,
            "GROUP_FEATURES": features // groups if self.filters else 1,
            "GROUP_CHANNELS": self.filters.shape[1] if self.filters else 1,
        }
        for name, axis in zip("ZYX", self.axes.values(), strict=True):
            sizes |= {f"IN_{name}": axis.inputs, f"OUT_{name}": axis.outputs}
            sizes[f"BEFORE_{name}"] = axis.before
            if isinstance(self.op, ops.AvgPool):
                before, after = (axis.before, axis.after) if self.op.count_padding else (0, 0)
                sizes[f"COUNTED_FROM_{name}"] = -before
                # Negative padding crops, and what is cropped never counts.
                sizes[f"COUNTED_TO_{name}"] = axis.inputs + (
                    axis.after if axis.after < 0 else after
                )
        return sizes

    @property
    def defines(self) -> dict[str, int]:
        defines: dict[str, int] = {}
        for name, axis in zip("ZYX", self.axes.values(), strict=True):
            defines |= {f"KERNEL_{name}": axis.taps, f"STRIDE_{name}": axis.stride}
            defines[f"DILATION_{name}"] = axis.dilation
        return defines

    @property
    def folding(self) -> dict[str, int | str]:
        """The defines that `gpu/taps.cl` reads."""
        how = "MAXIMUM" if isinstance(self.op, ops.MaxPool) else "SUM"
        terms = summing(self.terms if how == "SUM" else 0)
        return {"HOW": how, "AVERAGE": isinstance(self.op, ops.AvgPool), **terms}

    @property
    def terms(self) -> int:
        """How many elements of the data each output takes in."""
        return self.sizes["GROUP_CHANNELS"] * math.prod(axis.taps for axis in self.axes.values())

    @property
    def bias(self) -> dict[str, TensorView]:
        """The bias, if there is one, under the name that `gpu/bias.cl` reads."""
        return dict(zip(["bias"], self.site.inputs[2:], strict=False))

    @property
    def bias_code(self) -> list[Code]:
        return [offset_macro("BIAS_AT", bias, {"feature": [0]}) for bias in self.bias.values()]

    @property
    def data_code(self) -> Code:
        """`DATA_AT(image, channel, z, y, x)`."""
        return offset_macro("DATA_AT", self.data, {"image": [0], "channel": [1], **self._space})

    @property
    def code(self) -> list[Code]:
        """`DATA_AT`, `BIAS_AT` and `STORE_RESULT(value, image, feature, z, y, x)`."""
        store = self.site.store("STORE_RESULT", {"image": [0], "feature": [1], **self._space})
        return [self.data_code, *self.bias_code, store]

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel depends on the input pixel at the same place alone."""
        return all(
            axis.taps == axis.stride == 1 and always_equal(axis.before, 0) and axis.after == 0
            for axis in self.axes.values()
        )

    def flattened(self) -> Window3D:
        """A pointwise window with all pixels in one line, which tiles without waste."""
        pixels = math.prod(self.data.shape[2:])
        line = Axis(tuple(range(2, self.data.rank)), pixels, pixels)
        return replace(self, z=Axis(), y=Axis(), x=line)

    def not_depthwise(self) -> Declined | None:
        """Why this convolution is better run as a matrix product, if it is."""
        groups, features = self.sizes["GROUPS"], self.sizes["GROUP_FEATURES"]
        if features >= LEAST_FEATURES_FOR_A_PRODUCT:
            return Declined(f"a group has {features} features, enough for a matrix product")
        if groups == 1 and self.sizes["GROUP_CHANNELS"] > 1:
            return Declined("the convolution has no groups")
        return None

    @property
    def _space(self) -> dict[str, tuple[int, ...]]:
        return {name: axis.spans for name, axis in self.axes.items()}


def check_volumes(op: Op, inputs: Types, most_axes: int = 3) -> str | None:
    """Why a window cannot slide over these operands, if there is a reason."""
    if inputs[0].dims is None or inputs[0].rank - 2 > most_axes:
        return f"it takes at most {most_axes} spatial axes"
    if isinstance(op, ops.Convolution) and any(step > 1 for step in op.data_dilations):
        return "it does not dilate the data"
    if isinstance(op, ops.Convolution) and dims.symbols_of((inputs[1].dims or ())[2:]):
        return "the size of the filters changes from call to call"
    return None


def check_planes(op: Op, inputs: Types) -> str | None:
    """As `check_volumes`, for kernels that have no z axis."""
    return check_volumes(op, inputs, most_axes=2)


def filters_code(filters: TensorView) -> Code:
    """`FILTERS_AT(feature, k)`, where k runs over the channels and taps of one filter."""
    return offset_macro("FILTERS_AT", filters, {"feature": [0], "k": range(1, filters.rank)})
