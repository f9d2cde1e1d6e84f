"""The options that several commands share."""

from __future__ import annotations

import argparse
import re
import zipfile

import numpy as np

from workbench.ir import FormatError
from workbench.ir.files import as_path


def add_shape_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--shape`; `dict(arguments.shape)` is then the `shapes` of `load`."""
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="INPUT=1x3x224x224",
        help="set the shape of one input (repeat for more); x or commas separate extents",
    )


def read_inputs(path: str) -> dict[str, np.ndarray]:
    """The arrays of an .npz file, by name."""
    try:
        with np.load(as_path(path), allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise FormatError(
            f"Cannot read inputs from {path}, which must be an .npz file: {error}"
        ) from None


def _named_shape(text: str) -> tuple[str, tuple[int | str, ...]]:
    name, equals, shape = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form INPUT=1x3x224x224")
    extents = re.split(r",|(?<=\d)x", shape.strip("()[] "))
    parts = [extent.strip() for extent in extents if extent.strip()]
    return name, tuple(int(part) if re.fullmatch(r"-?\d+", part) else part for part in parts)
