"""Copies that put an operand in the form that a product reads: padded, widened, centred."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench.backends.opencl.addressing import offset_macro
from workbench.backends.opencl.candidates import Site
from workbench.backends.opencl.kernels.cpu.tasks import even_shares, task_launch, vector_width
from workbench.backends.opencl.launch import Launch
from workbench.backends.opencl.sizes import round_up
from workbench.backends.opencl.tensors import TensorView
from workbench.ir import DType

AXES = "ZYX"


def along_axes(name: str, values: Sequence[int], default: int) -> dict[str, int]:
    """The sizes NAME_Z, NAME_Y and NAME_X, with `default` for the axes that are missing."""
    padded = [default] * (len(AXES) - len(values)) + list(values)
    return {f"{name}_{axis}": value for axis, value in zip(AXES, padded, strict=True)}


def stage(
    site: Site,
    images: TensorView,
    extents: Sequence[int] = (),
    pads: Sequence[int] = (),
    groups: int = 1,
    zero_point: TensorView | None = None,
    paired: bool = False,
) -> tuple[Launch, TensorView]:
    """A channels-last copy of `images`, `pads` into images of zeros with these `extents`.

    The copy is a matrix with a row for each pixel, of f32, or if `paired` of i32 words that each
    hold two channels. `zero_point` has one value an image, in any shape.
    """
    count, channels = images.shape[0], images.shape[1] // groups
    pitch = round_up(channels, 2) if paired else channels
    staged = site.scratch(DType.i16 if paired else DType.f32, (count, *extents, groups * pitch))
    reads, code = {"input": images}, [offset_macro("IMAGE_OFFSET", images, {"image": (0,)})]
    if zero_point is not None:
        reads["zero_point"] = zero_point
        code.append(
            offset_macro("ZERO_POINT_OFFSET", zero_point, {"image": range(zero_point.rank)})
        )
    launch = task_launch(
        "stage",
        site.device,
        even_shares(site.device, count * math.prod(extents[:-1]), staged.size),
        vector_width(site.device),
        {"HAS_ZERO_POINT": zero_point is not None},
        reads=reads,
        writes={"staged": staged},
        sizes={
            "IMAGES": count,
            "GROUPS": groups,
            "CHANNELS": channels,
            "PITCH": pitch,
            "STEP_CHANNEL": images.strides[1],
            **along_axes("STEP", images.strides[2:], 0),
            **along_axes("IN", images.shape[2:], 1),
            **along_axes("OUT", extents, 1),
            **along_axes("PAD", pads, 0),
        },
        code=code,
    )
    words = groups * (pitch // 2 if paired else pitch)
    shape = (count * math.prod(extents), words)
    return launch, TensorView(DType.i32 if paired else DType.f32, shape, (words, 1), staged.storage)
