"""The options that several commands share."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from workbench.common.files import as_path
from workbench.ir import FormatError

# Where there are no commas. The x of a name such as max_length separates nothing.
_TIMES = re.compile(r"(?<=[\d?A-Z])x|x(?=[-\d?])|(?<=\d)X|[*\N{MULTIPLICATION SIGN}\s]")


def add_shape_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--shape`; `dict(arguments.shape)` is then the `shapes` of `load`."""
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="INPUT=1x3x224x224",
        help="set the shape of one input, or a symbol as in batch=1 (repeat for more); x or commas "
        "separate extents, and a name or ? leaves one open",
    )


def check_output(path: str) -> Path:
    """Before long work, whose result could then not be saved."""
    target = as_path(path)
    if target.is_dir():
        raise FormatError(f"Cannot write {target}: it is a folder.")
    if not target.parent.is_dir():
        raise FormatError(f"Cannot write {target}: its folder does not exist.")
    return target


def _named_shape(text: str) -> tuple[str, tuple[int | str | None, ...]]:
    name, equals, shape = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form INPUT=1x3x224x224")
    shape = shape.strip("()[] ")
    words = shape.split(",") if "," in shape else _TIMES.split(shape)
    return name, tuple(_extent(word.strip()) for word in words if word.strip())


def _extent(word: str) -> int | str | None:
    if word in ("?", "-1", "None"):
        return None
    if word.isdecimal():
        return int(word)
    if not word.isidentifier():
        raise argparse.ArgumentTypeError(f"{word!r} is no extent: give a whole number, a name or ?")
    return word
