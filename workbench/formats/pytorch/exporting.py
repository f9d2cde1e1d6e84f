"""A module as an ONNX model, through torch's own exporter."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import logging
import traceback
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from workbench.formats.onnx import read_onnx
from workbench.formats.pytorch.calling import Arguments, evaluating, forward_of, is_models_code
from workbench.formats.pytorch.tracing import traced
from workbench.ir import FormatError, Graph, InputError, UnsupportedError
from workbench.ir.locations import (
    Location,
    described,
    is_inside_torch,
    linked,
    parse_locations,
    users_line,
)

_LONGEST_CAUSE = 500


def read_module(
    module: Any, inputs: Any, shapes: Mapping[str, Any] | None, dynamic_shapes: Any = None
) -> Graph:
    """In `shapes`, a symbol or None makes that axis of an input dynamic."""
    if importlib.util.find_spec("onnxscript") is None:
        raise UnsupportedError("Torch's ONNX exporter needs onnxscript: pip install onnxscript")
    if isinstance(module, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise InputError("An ExportedProgram has its dynamic shapes from `torch.export`.")
        return read_onnx(_exported(module, None, None), shapes)
    if inputs is None:
        raise InputError("A module is exported by running it: give example `inputs=[...]`.")
    arguments, rest = Arguments.of(module, inputs), dict(shapes or {})
    free = torch.export.ShapesCollection()
    for name, tensor in arguments.leaves.items():
        if name in rest and dynamic_shapes is None:
            free[tensor] = _free_axes(name, tuple(rest.pop(name)), tensor)
    if len(free):
        dynamic_shapes = free.dynamic_shapes(module, arguments.args, arguments.kwargs)
    with evaluating(module):
        program = _exported(module, arguments, dynamic_shapes)
        program.model.graph.name = type(module).__name__
        return read_onnx(program, rest or None)


def failure(error: BaseException) -> tuple[str, Location | None]:
    """The first words of the error that began it all, and the model's line that raised it."""
    location = None
    while True:
        frames = (
            described(frame.filename, frame.lineno, frame.name)
            for frame in traceback.extract_tb(error.__traceback__)
            if is_models_code(frame.filename, frame.name)
        )
        location = linked(frames) or location
        if error.__cause__ is None:
            break
        error = error.__cause__
    text = " ".join(str(error).split("\n\n")[0].split())[:_LONGEST_CAUSE].rstrip(".")
    return f"{type(error).__name__}: {text}", location and users_line(location)


def _free_axes(name: str, shape: tuple[Any, ...], example: torch.Tensor) -> dict[int, Any]:
    fixed = ((x, n) for x, n in zip(shape, example.shape, strict=False) if isinstance(x, int))
    if len(shape) != example.ndim or any(x != n for x, n in fixed):
        raise InputError(
            f"`shapes` has {shape} for {name!r}, whose shape is {tuple(example.shape)}."
        )
    free = {axis: x for axis, x in enumerate(shape) if not isinstance(x, int)}
    return {axis: torch.export.Dim.DYNAMIC if x is None else x for axis, x in free.items()}


def _exported(module: Any, arguments: Arguments | None, dynamic_shapes: Any) -> Any:
    args, kwargs = arguments[:2] if arguments else ((), None)
    try:
        with _quietly():
            return torch.onnx.export(
                module,
                args,
                kwargs=kwargs,
                dynamic_shapes=dynamic_shapes,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:  # torch raises many kinds, and the module's own code any
        cause, location = failure(error)
        location = location or _line_of_refused_op(error)
        if arguments and not location:
            location = _line_that_fixes_a_size(module, arguments) if dynamic_shapes else None
            location = location or forward_of(module)
        place = f"\n  {location}" if location else ""
        raise FormatError(
            f"Torch cannot export {type(module).__name__}. {cause}.{place}"
        ) from error


def _line_of_refused_op(error: BaseException | None) -> Location | None:
    """An op with no ONNX form is refused after tracing, by code that holds its FX node."""
    while error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            node = frame.f_locals.get("node")
            if isinstance(node, torch.fx.Node) and node.stack_trace:
                return next(iter(parse_locations(node.stack_trace)), None)
        error = error.__cause__
    return None


def _line_that_fixes_a_size(module: torch.nn.Module, arguments: Arguments) -> Location | None:
    """Torch finds that an axis is not dynamic only at the end, and then names no line."""
    extents = {n for tensor in arguments.leaves.values() for n in tensor.shape}
    reads = (x for x in traced(module, arguments).reads if not isinstance(x.value, bool))
    lines = (x.location for x in reads if x.value in extents)
    return next((line for line in lines if not is_inside_torch(line.file)), None)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs each library that it lacks, and prints whole graphs when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
