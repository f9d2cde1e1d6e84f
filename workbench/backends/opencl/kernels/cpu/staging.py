"""Copies that put an operand in the form that a product reads: padded, widened, centred."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench.backends.opencl.codegen.addressing import offset_macro
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_equal, round_up, varies
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.cpu.tasks import even_shares, task_launch, vector_width
from workbench.backends.opencl.plan.candidates import Site
from workbench.ir import DType

AXES = "ZYX"
_STAGED = {1: DType.f32, 2: DType.i16, 4: DType.u8}  # by the number of them in a word
_MOST_PLANES = {1: 8, 2: 0, 4: 4}  # that are interleaved in registers, likewise


def sign_shift(dtype: DType) -> int:
    """What is added to bytes of this type to make them unsigned."""
    return 128 if dtype is DType.i8 else 0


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
    per_word: int = 1,
) -> tuple[Launch, TensorView]:
    """A channels-last copy of `images`, `pads` into images of zeros with these `extents`.

    The copy is a matrix with a row for each pixel, of f32, or of i32 words that each hold
    `per_word` channels. `zero_point` has one value an image, in any shape.
    """
    count, channels = images.shape[0], images.shape[1] // groups
    pitch = round_up(channels, per_word)
    staged = site.scratch(_STAGED[per_word], (count, *extents, groups * pitch))
    reads, code = {"input": images}, [offset_macro("IMAGE_OFFSET", images, {"image": (0,)})]
    if zero_point is not None:
        reads["zero_point"] = zero_point
        code.append(
            offset_macro("ZERO_POINT_OFFSET", zero_point, {"image": range(zero_point.rank)})
        )
    is_planar = groups == 1 and images.rank > 2 and always_equal(images.strides[-1], 1)
    launch = task_launch(
        "stage",
        site.device,
        even_shares(site.device, count * math.prod(extents[:-1]), staged.size),
        vector_width(site.device),
        {
            "HAS_ZERO_POINT": zero_point is not None,
            "PLANES": is_planar and not varies(channels) and channels <= _MOST_PLANES[per_word],
            "QUADS": staged.dtype is DType.u8,
            "SIGN_SHIFT": sign_shift(images.dtype),
        },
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
    words, word = groups * pitch // per_word, DType.f32 if per_word == 1 else DType.i32
    return launch, TensorView(word, (count * math.prod(extents), words), (words, 1), staged.storage)
