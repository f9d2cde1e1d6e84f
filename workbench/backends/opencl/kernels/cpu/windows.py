"""The sizes that kernels_cl/cpu/window.cl asks for, from a convolution or a pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen.sizes import always_equal
from workbench.backends.opencl.kernels.cpu.staging import AXES, along_axes
from workbench.backends.opencl.kernels.windows import window_axes
from workbench.ir import Op, Types

Extents = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis.

    `pads` stand before the data, and `spacing` is the distance between its pixels.
    """

    inputs: Extents
    outputs: Extents
    taps: Extents
    strides: Extents
    dilations: Extents
    pads: Extents
    pads_after: Extents
    spacing: Extents

    @staticmethod
    def of(axes: Sequence[Any], images: Extents, output: Extents) -> Window:
        """From what `window_axes` gives, and the whole shapes of the input and output."""
        return Window(
            images[2:],
            output[2:],
            tuple(axis.kernel for axis in axes),
            tuple(axis.stride for axis in axes),
            tuple(axis.dilation for axis in axes),
            tuple(axis.before for axis in axes),
            tuple(axis.after for axis in axes),
            (1,) * len(axes),
        )

    @staticmethod
    def of_convolution(
        op: ops.Convolution, images: Extents, filters: Extents, output: Extents
    ) -> Window:
        window = Window.of(window_axes(op, images, filters), images, output)
        return replace(window, spacing=op.data_dilations or window.spacing)

    @property
    def spans(self) -> Extents:
        return tuple((n - 1) * step + 1 for n, step in zip(self.taps, self.dilations, strict=True))

    @property
    def reach(self) -> Extents:
        """The extents of the padded input, as far as any window touches it."""
        axes = zip(self.outputs, self.strides, self.spans, strict=True)
        return tuple((positions - 1) * stride + span for positions, stride, span in axes)

    @property
    def is_spaced(self) -> bool:
        return any(step > 1 for step in self.spacing)

    @property
    def is_padded(self) -> bool:
        """Whether the input is padded or cropped, in this call or any other."""
        return not all(always_equal(pad, 0) for pad in (*self.pads, *self.pads_after))

    def padded(self) -> Window:
        """The same window over a copy of the input that has its padding written out."""
        none = (0,) * len(self.pads)
        return replace(self, inputs=self.reach, pads=none, pads_after=none)

    def transposed(self) -> Window:
        """The window that, with its taps reversed, carries the outputs back to the inputs."""
        before = tuple(span - 1 - pad for span, pad in zip(self.spans, self.pads, strict=True))
        back = replace(self, inputs=self.outputs, outputs=self.inputs, pads=before)
        back = replace(back, strides=self.spacing, spacing=self.strides)
        axes = zip(back.reach, before, back.inputs, back.spacing, strict=True)
        after = tuple(reach - pad - (extent - 1) * step - 1 for reach, pad, extent, step in axes)
        return replace(back, pads_after=after)

    def counted(self, with_padding: bool) -> dict[str, int]:
        """The sizes that say which input positions count towards an average."""
        starts, ends = [0] * len(self.inputs), list(self.inputs)
        if with_padding:
            starts = [-pad for pad in self.pads]
            ends = [extent + pad for extent, pad in zip(ends, self.pads_after, strict=True)]
        return along_axes("COUNT_FROM", starts, 0) | along_axes("COUNT_TO", ends, 1)

    @property
    def sizes(self) -> dict[str, int]:
        return {
            **along_axes("IN", self.inputs, 1),
            **along_axes("OUT", self.outputs, 1),
            **along_axes("TAPS", self.taps, 1),
            **along_axes("STRIDE", self.strides, 1),
            **along_axes("DILATION", self.dilations, 1),
            **along_axes("PAD", self.pads, 0),
            **along_axes("SPACING", self.spacing, 1),
        }


def check_images(op: Op, inputs: Types) -> str | None:
    """Why the kernels cannot slide a window over these operands, if there is a reason."""
    shape = inputs[0].dims
    if shape is None or not 1 <= len(shape) - 2 <= len(AXES):
        return f"it takes 1 to {len(AXES)} spatial axes"
    return None
